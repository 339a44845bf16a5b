"""A model in use: explanations of its outliers, and the review of a batch of samples."""
