"""Outlier detectors, one file per method."""
