"""The schema and the encoders: from tables, text and images to numbers."""
