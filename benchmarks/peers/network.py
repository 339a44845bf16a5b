"""A plain torch loop that extracts the features of a CIFAR ResNet-20."""

import runpy
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

NETWORK_FILE = Path(__file__).parents[2] / "docs/examples/cifar_resnet.py"
NETWORK_NAME = "resnet20"
BACKBONE = f"{NETWORK_FILE}:{NETWORK_NAME}"  # as nusa names it
SIDE = 32
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
BATCH_SIZE = 64
# As in OpenOOD.
PREPROCESSING = transforms.Compose(
    [
        transforms.Resize(SIDE),
        transforms.CenterCrop(SIDE),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
)


def untrained_network() -> nn.Module:
    """Return the network with random weights."""
    return runpy.run_path(str(NETWORK_FILE))[NETWORK_NAME]()


def load_network(checkpoint: str | Path) -> nn.Module:
    """Return the trained network, ready to predict."""
    net = untrained_network()
    weights = torch.load(checkpoint, map_location="cpu")["state_dict"]
    net.load_state_dict({key.removeprefix("module."): value for key, value in weights.items()})
    return net.eval().requires_grad_(False)


@torch.no_grad()
def features_of(net: nn.Module, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the last layer's input for a folder of class folders, and the labels."""
    images = ImageFolder(folder, PREPROCESSING)
    features = []
    with net.linear.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
        for batch, _ in DataLoader(images, batch_size=BATCH_SIZE):
            net(batch)
    return torch.cat(features).numpy(), np.array(images.targets)


def extract_file(checkpoint: str, folder: str, out: str) -> None:
    """Do what `nusa extract-features` does, without its early layers and its ONNX graph."""
    net = load_network(checkpoint)
    arrays = {}
    for split in ("train", "test"):
        arrays[f"{split}_x"], arrays[f"{split}_y"] = features_of(net, Path(folder, split))
    np.savez(out, **arrays)
