"""The classifier step: encoded samples to known classes."""
