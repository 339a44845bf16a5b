"""Tables, arrays and images as batches. Nothing here learns from the data."""
