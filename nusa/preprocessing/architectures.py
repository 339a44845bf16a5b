"""What differs between the kinds of backbone: how each is built, fed and run.

torch is imported inside the methods, so that work on tables does not wait for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from nusa.preprocessing.timm_models import TIMM_PREFIX, import_timm

if TYPE_CHECKING:
    from torch import Tensor, nn

Transform = Callable[[Image.Image], "Tensor"]


class Architecture(ABC):
    """A kind of network, with the settings in a backbone's header."""

    batch_size = 8
    feature_dtype = "float16"  # the name of a torch type

    def __init__(self, header: dict[str, Any]) -> None:
        self.header = header

    @abstractmethod
    def build(self) -> "nn.Module":
        """Return the network with untrained weights. Nothing is downloaded."""

    @abstractmethod
    def transform(self) -> Transform:
        """Return the function from an RGB image to the network's input."""

    @abstractmethod
    def decode_size(self) -> int | None:
        """Return the `side` for `open_image`, or None if JPEGs must be decoded at full size."""

    def features(self, net: Any, batch: "Tensor") -> "Tensor":
        """Return the features that `net` gives for a batch of transformed images."""
        return net(batch)

    def last_layer(self, net: Any) -> "nn.Linear | None":
        """Return the layer from features to logits, if the network has one."""
        return None


class WideResNetArchitecture(Architecture):
    """`wrn-D-K`, which `extract-features` trains."""

    batch_size = 64

    def build(self) -> "nn.Module":
        """Return an untrained WideResNet."""
        from nusa.preprocessing.wideresnet import WideResNet

        return WideResNet(self.header["backbone"], n_classes=len(self.header["classes"]))

    def transform(self) -> Transform:
        """Return the function from an image to uint8 pixels of shape (32, 32, 3)."""
        import torch

        from nusa.preprocessing.wideresnet import SIDE

        resize = ImageOps.fit if self.header.get("crop") else Image.Image.resize
        return lambda image: torch.tensor(np.asarray(resize(image, (SIDE, SIDE))))

    def decode_size(self) -> int | None:
        """Return the network's input size."""
        from nusa.preprocessing.wideresnet import SIDE

        return SIDE

    def features(self, net: Any, batch: "Tensor") -> "Tensor":
        """Return the penultimate features."""
        return net.features(batch)

    def last_layer(self, net: Any) -> "nn.Linear":
        """Return the classification layer."""
        return net.head


class PretrainedArchitecture(Architecture):
    """`timm:NAME` with its published weights, and without its classifier."""

    def build(self) -> "nn.Module":
        """Return the untrained timm network."""
        name = self.header["backbone"]
        # The header comes from a file, so it must not pass any other option to timm.
        stored_options = self.header.get("options", {})
        options = {key: value for key, value in stored_options.items() if key == "img_size"}
        timm = import_timm(name)
        return timm.create_model(name.removeprefix(TIMM_PREFIX), num_classes=0, **options)

    def transform(self) -> Transform:
        """Return timm's preprocessing for the stored data config."""
        timm = import_timm(self.header["backbone"])
        return timm.data.create_transform(**self.header["input"])

    def decode_size(self) -> int | None:
        """Return the network's input size."""
        return max(self.header["input"]["input_size"])


class UserArchitecture(Architecture):
    """A torchvision or timm classifier with the user's checkpoint.

    Its logits must match those that the user computes, so features are not rounded to 16 bits and
    JPEGs are decoded at full size.
    """

    feature_dtype = "float32"

    def build(self) -> "nn.Module":
        """Return the untrained classifier, wrapped to give its penultimate features."""
        from nusa.preprocessing.user_network import PenultimateFeatures

        return PenultimateFeatures(
            self.header["backbone"],
            n_classes=len(self.header["classes"]),
            image_size=self.header["own"]["side"],
        )

    def transform(self) -> Transform:
        """Return the resizing and normalisation that the user gave."""
        from nusa.preprocessing.user_network import make_transform

        return make_transform(self.header["own"])

    def decode_size(self) -> int | None:
        """Return None, for the full size."""
        return None

    def last_layer(self, net: Any) -> "nn.Linear":
        """Return the classifier's last linear layer."""
        return net.last_layer


def architecture_for(header: dict[str, Any]) -> Architecture:
    """Return the architecture that a backbone's header describes."""
    if "own" in header:
        return UserArchitecture(header)
    if ":" in header["backbone"]:
        return PretrainedArchitecture(header)
    return WideResNetArchitecture(header)
