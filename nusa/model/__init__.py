"""Encoder, head, detector and calibration together: fitting, the file, predictions."""
