"""Bring the stored header of an image backbone up to the current format."""

from typing import Any

# Format 1 did not store its preprocessing: a central crop, and 16-bit grey at its full range.
FORMAT_1_PREPROCESSING = {"crop": True, "bits": 16}


def migrate_backbone_header(header: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Return the current form of a backbone's header from a file of this format."""
    if format_version == 1:
        return header | FORMAT_1_PREPROCESSING
    return header
