"""What to run: settings, methods and splits, and what a run folder says of them."""
