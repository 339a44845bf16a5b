"""A backbone's weights file, which `extract-features` writes next to the feature file."""

from pathlib import Path

from nusa.persistence.migrations import migrate_backbone
from nusa.persistence.tensor_file import read_tensors, write_tensors
from nusa.preprocessing.backbone import Backbone


def save_backbone(path: Path, backbone: Backbone) -> None:
    """Write the backbone's weights, with the header that describes its preprocessing."""
    write_tensors(path, "backbone", backbone.header, backbone.weights())


def load_backbone(path: Path, device: str = "auto") -> Backbone:
    """Return the backbone in a file that `save_backbone` wrote, in this or an earlier release."""
    header, weights = migrate_backbone(read_tensors(path, "backbone"))
    return Backbone(header, weights, device)


def weights_path_for(features: Path) -> Path:
    """Return the path of the weights file that belongs to a feature file or folder."""
    if features.suffix.lower() == ".npz":
        return features.with_suffix(".safetensors")
    return features / "weights.safetensors"
