"""Explain a prediction, and review a batch of them."""
