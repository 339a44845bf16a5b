"""A backbone's weights file, which `extract-features` writes next to the feature file."""

from pathlib import Path

from nusa.persistence.backbone_migrations import migrate_backbone_header
from nusa.persistence.tensor_file import read_tensors, write_tensors
from nusa.preprocessing.backbone import Backbone


def save_backbone(path: Path, backbone: Backbone) -> None:
    """Write the backbone's weights, with the header that describes its preprocessing."""
    write_tensors(path, "backbone", backbone.header, backbone.weights())


def load_backbone(path: Path, device: str = "auto") -> Backbone:
    """Return the backbone in a file that `save_backbone` wrote."""
    header, weights = read_tensors(path, "backbone")
    format_version = header.pop("format")
    header = migrate_backbone_header(header, format_version)
    if format_version == 1 and header.get("source", "").startswith("CIFAR-10"):
        del header["bits"]  # CIFAR-10 has no 16-bit images, so no bit depth was ever assumed
    return Backbone(header, weights, device)
