"""The calibration step: raw outlier scores to decisions at a chosen false-alarm rate."""
