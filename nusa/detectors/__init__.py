"""The detector step: an outlier score for each sample. A method is one file."""
