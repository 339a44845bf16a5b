"""From checkpoints to a paper's table of OOD detection results. Start with `run.run_benchmark`."""
