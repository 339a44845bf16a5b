"""A backbone's weights file, which `extract-features` writes beside the features."""

from pathlib import Path

from nusa.persistence.tensor_file import read_tensors, write_tensors
from nusa.preprocessing.backbone import FORMAT_1_PREPROCESSING, Backbone


def save_backbone(path: Path, backbone: Backbone) -> None:
    """Write the backbone's weights, with the header that describes its preprocessing."""
    write_tensors(path, "backbone", backbone.header, backbone.weights())


def load_backbone(path: Path, device: str = "auto") -> Backbone:
    """Return the backbone in a file that `save_backbone` wrote."""
    header, weights = read_tensors(path, "backbone")
    if header.pop("format") == 1:
        header |= FORMAT_1_PREPROCESSING
        if header.get("source", "").startswith("CIFAR-10"):  # which has no deep images
            del header["bits"]
    return Backbone(header, weights, device)
