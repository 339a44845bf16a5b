"""The calibration step: raw outlier scores to p-values and flags, at a chosen false-alarm rate."""
