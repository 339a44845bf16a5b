"""Quicker ways to the answers of the detectors. Everything works without this package."""
