"""The study: data in, splits, runner, store and report."""
