"""The detectors of `nusa-auto`, and the terms that it adds to their scores."""
