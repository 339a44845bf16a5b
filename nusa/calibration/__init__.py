"""Raw scores to decisions at a chosen false-alarm rate."""
