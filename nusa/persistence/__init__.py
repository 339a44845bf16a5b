"""Model and weights files, and their migrations from earlier formats."""
