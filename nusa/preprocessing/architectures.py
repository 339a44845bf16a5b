"""What differs between the kinds of backbone: how each is built, fed and run.

torch is imported inside the methods, so that work on tables does not wait for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from nusa.preprocessing.patches import combine_tokens, mean_colours, record_tokens
from nusa.preprocessing.timm_models import TIMM_PREFIX, import_timm
from nusa.support.arrays import Array, State
from nusa.support.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn

ImageTransform = Callable[[Image.Image], Array]
MAX_PIXEL = 255


class LinearLayer(NamedTuple):
    """The layer that turns a backbone's features into logits."""

    weight: Array  # (classes, features)
    bias: Array

    @classmethod
    def of(cls, layer: "nn.Linear") -> "LinearLayer":
        """Return the weight and the bias of a torch layer."""
        weight = layer.weight.detach().cpu().numpy()
        if layer.bias is None:
            return cls(weight=weight, bias=np.zeros(len(weight), weight.dtype))
        return cls(weight=weight, bias=layer.bias.detach().cpu().numpy())

    def predict(self, x: Array) -> Array:
        """Return the index of the largest logit for each row of features."""
        return (x @ self.weight.T + self.bias).argmax(axis=1)


class NetworkOutput(NamedTuple):
    """What a network gives for one batch. The tensors are on its device."""

    matrices: list["Tensor"]  # the features, then each of the header's "layers"
    has_own_logits: "Tensor | bool" = True  # whether the last layer gives what the network returns


class Architecture(ABC):
    """A kind of network, with the settings in a backbone's header."""

    feature_dtype = "float16"  # the name of a type, in torch and in NumPy

    def __init__(self, header: dict[str, Any]) -> None:
        self.header = header

    @property
    @abstractmethod
    def side(self) -> int:
        """The height and width of the network's input."""

    @abstractmethod
    def build(self) -> "nn.Module":
        """Return the network with untrained weights. Nothing is downloaded."""

    @abstractmethod
    def transform(self) -> ImageTransform:
        """Return the function from an RGB image to the array that `run` takes a batch of."""

    @abstractmethod
    def run(self, net: Any, batch: "Tensor") -> NetworkOutput:
        """Return the features of a batch of transformed images, without the layers."""

    def decode_size(self) -> int | None:
        """Return the `side` for `open_image`, or None if JPEGs must be decoded at full size."""
        return self.side

    def last_layer(self, net: Any, weights: State) -> LinearLayer | None:
        """Return the layer from features to logits, if the network has one."""
        return None

    def layer_root(self, net: Any) -> "nn.Module":
        """Return the module within which the header's "layers" are named."""
        return net

    def run_with_layers(self, net: Any, batch: "Tensor") -> NetworkOutput:
        """Return what `run` does, followed by the pooled output of each of the "layers"."""
        from nusa.preprocessing.layers import record_pooled

        names = self.header.get("layers", {})
        with record_pooled(self.layer_root(net), names) as pooled:
            output = self.run(net, batch)
        layers: list[Any] = [pooled[name][0] for name in names]
        return output._replace(matrices=[*output.matrices, *layers])

    def load(self, weights: State) -> "nn.Module":
        """Return the network with these weights."""
        import torch

        # Compare shapes without allocating, since a damaged header may name a huge network.
        try:
            with torch.device("meta"):
                expected = self.build().state_dict()
        except RuntimeError:  # a RegNet computes its widths with tensors
            expected = self.build().state_dict()
        expected_shapes = {key: tuple(tensor.shape) for key, tensor in expected.items()}
        if {key: array.shape for key, array in weights.items()} != expected_shapes:
            name = self.header["backbone"]
            raise InputError(f"The stored weights do not match the architecture {name}.")
        net = self.build()
        net.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
        return net

    def takes_channels_last(self, device_type: str) -> bool:
        """Return whether to keep channels last in memory, in which a CPU convolves faster."""
        return device_type == "cpu" and self.header.get("channels_last", True)

    def _normalized(self, batch: "Tensor", config: dict[str, Any]) -> "Tensor":
        """Return uint8 pixels as torchvision normalises them by the config's "mean" and "std"."""
        import torch

        mean = torch.tensor(config["mean"], dtype=torch.float32).view(-1, 1, 1)
        std = torch.tensor(config["std"], dtype=torch.float32).view(-1, 1, 1)
        pixels = self._in_best_memory_format(batch.permute(0, 3, 1, 2)).float() / MAX_PIXEL
        return (pixels - mean.to(batch.device)) / std.to(batch.device)

    def _in_best_memory_format(self, images: "Tensor") -> "Tensor":
        import torch

        if self.takes_channels_last(images.device.type):
            return images.contiguous(memory_format=torch.channels_last)
        return images.contiguous()


class WideResNetArchitecture(Architecture):
    """`wrn-D-K`, which `extract-features` trains."""

    @property
    def side(self) -> int:
        """The size of CIFAR-10's images."""
        from nusa.preprocessing.wideresnet import SIDE

        return SIDE

    def build(self) -> "nn.Module":
        """Return an untrained WideResNet."""
        from nusa.preprocessing.wideresnet import WideResNet

        return WideResNet(self.header["backbone"], n_classes=len(self.header["classes"]))

    def transform(self) -> ImageTransform:
        """Return the function from an image to uint8 pixels of shape (32, 32, 3)."""
        size = (self.side, self.side)
        resize = ImageOps.fit if self.header.get("crop") else Image.Image.resize
        return lambda image: np.asarray(resize(image, size))

    def run(self, net: Any, batch: "Tensor") -> NetworkOutput:
        """Return the penultimate features."""
        return NetworkOutput(matrices=[net.features(batch)])

    def run_with_layers(self, net: Any, batch: "Tensor") -> NetworkOutput:
        """Return the features and the layers; with "mirror", averaged over both orientations."""
        output = super().run_with_layers(net, batch)
        if not self.header.get("mirror"):
            return output
        mirrored = super().run_with_layers(net, batch.flip(2))
        pairs = zip(output.matrices, mirrored.matrices, strict=True)
        return NetworkOutput(matrices=[(first + second) / 2 for first, second in pairs])

    def last_layer(self, net: Any, weights: State) -> LinearLayer:
        """Return the classification layer."""
        return LinearLayer.of(net.head)


class PretrainedArchitecture(Architecture):
    """`timm:NAME` with its published weights, and without its classifier."""

    @property
    def side(self) -> int:
        """The input size in the stored data config."""
        return max(self.header["input"]["input_size"])

    def build(self) -> "nn.Module":
        """Return the untrained timm network."""
        name = self.header["backbone"]
        # The header comes from a file, so it must not pass any other option to timm.
        stored_options = self.header.get("options", {})
        options = {key: value for key, value in stored_options.items() if key == "img_size"}
        timm = import_timm(name)
        return timm.create_model(name.removeprefix(TIMM_PREFIX), num_classes=0, **options)

    def transform(self) -> ImageTransform:
        """Return the function from a whole image to uint8 pixels of shape (height, width, 3)."""
        config = self.header["input"]
        _, height, width = config["input_size"]
        interpolation = Image.Resampling[config["interpolation"].upper()]
        return lambda image: np.asarray(image.resize((width, height), interpolation))

    def run(self, net: Any, batch: "Tensor") -> NetworkOutput:
        """Normalise the pixels, and return the network's output."""
        return NetworkOutput(matrices=[net(self._normalized(batch, self.header["input"]))])


class PatchArchitecture(PretrainedArchitecture):
    """A pretrained vision transformer, whose layers are the tokens and colours of its patches."""

    def run_with_layers(self, net: Any, batch: "Tensor") -> NetworkOutput:
        """Return the network's output, and the two layers."""
        with record_tokens(net, self.header["patch_blocks"]) as tokens:
            output = self.run(net, batch)
        colours = mean_colours(batch.float() / MAX_PIXEL)
        return NetworkOutput(matrices=[*output.matrices, combine_tokens(tokens), colours])


class CroppingArchitecture(PretrainedArchitecture):
    """A pretrained network that sees the part of an image that timm's preprocessing takes."""

    def transform(self) -> ImageTransform:
        """Return timm's preprocessing for the stored data config."""
        timm = import_timm(self.header["backbone"])
        to_tensor = timm.data.create_transform(**self.header["input"])
        return lambda image: to_tensor(image).numpy()

    def run(self, net: Any, batch: "Tensor") -> NetworkOutput:
        """Return the network's output."""
        return NetworkOutput(matrices=[net(self._in_best_memory_format(batch))])


class UserArchitecture(Architecture):
    """A user's network, from their own file or from torchvision, timm or transformers.

    Its logits must match those that the user computes, so features are not rounded to 16 bits and
    JPEGs are decoded at full size.
    """

    feature_dtype = "float32"

    @property
    def side(self) -> int:
        """The input size that the user gave."""
        return self.header["own"]["side"]

    def build(self) -> "nn.Module":
        """Return the untrained classifier of torchvision or timm. No other is stored as weights."""
        from nusa.preprocessing.last_layer import PenultimateFeatures, linear_layers
        from nusa.preprocessing.user_network import build_library_classifier

        n_classes = len(self.header["classes"])
        net = build_library_classifier(self.header["backbone"], n_classes, self.side)
        name = self.header.get("last_layer") or list(linear_layers(net))[-1]
        return PenultimateFeatures(net, name)

    def transform(self) -> ImageTransform:
        """Return the function from an image to uint8 pixels of shape (side, side, 3)."""
        from torchvision import transforms

        preprocessing = self.header["own"]
        size = (self.side, self.side)
        interpolation = transforms.InterpolationMode(preprocessing["interpolation"])
        resize = transforms.Resize(preprocessing.get("resize", size), interpolation)
        crop = transforms.CenterCrop(size)
        keeps_size = preprocessing.get("resize", self.side) == self.side

        def to_pixels(image: Image.Image) -> Array:
            return np.asarray(image if keeps_size and image.size == size else crop(resize(image)))

        return to_pixels

    def decode_size(self) -> int | None:
        """Return None, for the full size."""
        return None

    def run(self, net: Any, batch: "Tensor") -> NetworkOutput:
        """Normalise the pixels as torchvision does, and return the input of the last layer."""
        from nusa.preprocessing.last_layer import gives_logits

        features, output = net(self._normalized(batch, self.header["own"]))
        if "last_layer" not in self.header:
            return NetworkOutput(matrices=[features])
        has_own_logits = gives_logits(net.last_layer, features, output)
        return NetworkOutput(matrices=[features], has_own_logits=has_own_logits)

    def last_layer(self, net: Any, weights: State) -> LinearLayer | None:
        """Return the classifier's last linear layer, unless the network serves as an encoder."""
        return LinearLayer.of(net.last_layer) if "classes" in self.header else None

    def layer_root(self, net: Any) -> "nn.Module":
        """Return the network as the user built it."""
        return net.net


class GraphArchitecture(UserArchitecture):
    """A user's network as an ONNX graph, beside which are any last "weight" and "bias"."""

    def load(self, weights: State) -> "nn.Module":
        """Raise `InputError`, since only the graph was stored."""
        raise InputError(f"{self.header['backbone']} is stored as an ONNX graph, not for torch.")

    def last_layer(self, net: Any, weights: State) -> LinearLayer | None:
        """Return the layer that is stored beside the graph."""
        if "classes" not in self.header:
            return None
        return LinearLayer(weight=weights["weight"], bias=weights["bias"])


def architecture_for(header: dict[str, Any]) -> Architecture:
    """Return the architecture that a backbone's header describes."""
    if header.get("graph"):
        return GraphArchitecture(header)
    if "own" in header:
        return UserArchitecture(header)
    if "patch_blocks" in header:
        return PatchArchitecture(header)
    if ":" not in header["backbone"]:
        return WideResNetArchitecture(header)
    config = header["input"]
    sees_whole_image = config.get("crop_mode") == "squash" and config.get("crop_pct") == 1
    return (PretrainedArchitecture if sees_whole_image else CroppingArchitecture)(header)
