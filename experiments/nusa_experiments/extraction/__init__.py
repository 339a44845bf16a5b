"""`extract-features`: split labelled images, train or load a backbone, and embed the images."""
