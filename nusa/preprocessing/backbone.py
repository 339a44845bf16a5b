"""A frozen network that turns images into features, with its preprocessing."""

import json
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from nusa.io.bit_depth import depth_of_brightest_pixel
from nusa.io.images import (
    ImageSource,
    OpenedImage,
    blank_or_noise,
    check_image,
    find_bit_depth,
    read_image,
)
from nusa.preprocessing.architectures import (
    Transform,
    UserArchitecture,
    WideResNetArchitecture,
    architecture_for,
)
from nusa.preprocessing.embedder import FIT_AGAIN, Embedded
from nusa.preprocessing.timm_models import TIMM_PREFIX, download_pretrained
from nusa.support.arrays import Array, State
from nusa.support.devices import NETWORK_LOCK, choose_device
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressCallback, ProgressLogger
from nusa.support.optional import explain_missing_libraries

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

DEFAULT_BACKBONE = "timm:vit_small_patch14_dinov2.lvd142m"
DEFAULT_BACKBONE_IMAGE_SIZE = 154
DECODE_BATCH_SIZE = 64


class LinearLayer(NamedTuple):
    """The layer that turns a backbone's features into logits."""

    weight: Array  # (classes, features)
    bias: Array

    def predict(self, x: Array) -> Array:
        """Return the index of the largest logit for each row of features."""
        return (x @ self.weight.T + self.bias).argmax(axis=1)


class PreparedImage(NamedTuple):
    """An image that is ready for the network."""

    pixels: "Tensor"
    blank_or_noise: int
    problem: str


class Backbone:
    """An `Embedder` of images. The network is built on first use, without a download.

    Parameters
    ----------
    header : dict
        Describes the network and its preprocessing. It is stored in files and hashed by
        `identity`, so its keys cannot be renamed. All but "backbone" are optional.

        - "backbone": the name, as `wrn-D-K`, `timm:NAME` or `torchvision:NAME`.
        - "classes": the class name for each logit, if the network has its last layer.
        - "input", "options": the data config and model options of a pretrained timm network.
        - "own": marks a user's network, and holds its "side", "mean", "std" and "interpolation".
        - "mirror": average the features of each image and its mirror image.
        - "crop": the network sees a central crop and not the whole image.
        - "depth": the bit depth of all 16-bit images; None if there were none in training, so
          that each has its own. With this key, an image that cannot be read whole has a problem.
          Without it, that is a caveat, colour has 16 bits, and grey those of its brightest pixel.
        - "bits": without "depth", the bit depth of all 16-bit images.
    weights : dict of arrays
        The network's `state_dict`.
    device : str
        The torch device, or "auto".
    """

    def __init__(self, header: dict[str, Any], weights: State, device: str = "auto") -> None:
        self.header = header
        self.device = device
        self._architecture = architecture_for(header)
        self._weights = weights
        self._net: nn.Module | None = None

    @classmethod
    def from_network(cls, net: "nn.Module", header: dict[str, Any], device: str = "auto") -> Self:
        """Return the backbone for a network that is already built."""
        weights = {key: value.cpu().numpy() for key, value in net.state_dict().items()}
        backbone = cls(header, weights, device)
        backbone._net = net
        return backbone

    @classmethod
    def pretrained(cls, name: str, image_size: int | None = None, device: str = "auto") -> Self:
        """Return the pretrained network `timm:NAME`, from the Hugging Face hub or its cache."""
        net, header = download_pretrained(name, image_size)
        return cls.from_network(net, header, device)

    @property
    def name(self) -> str:
        """The name that `--backbone` takes."""
        return self.header["backbone"]

    @property
    def is_wideresnet(self) -> bool:
        """Whether this is a WideResNet that `extract-features` trained."""
        return isinstance(self._architecture, WideResNetArchitecture)

    @property
    def is_user_network(self) -> bool:
        """Whether the weights come from a user's checkpoint."""
        return isinstance(self._architecture, UserArchitecture)

    @property
    def net(self) -> "nn.Module":
        """The torch module, with the weights loaded."""
        if self._net is None:
            self._net = self._load_network()
        return self._net

    def weights(self) -> State:
        """Return the network's weights."""
        return self._weights

    def identity(self) -> str:
        """Return a hash of the weights and the header."""
        header = dict(self.header)
        if header.get("depth") is None:  # the fingerprint of 8-bit images does not depend on it
            header.pop("depth", None)
        return hash_arrays(self._weights, json.dumps(header, sort_keys=True))

    def content(self, item: ImageSource) -> bytes:
        """Return the bytes of an image file, or the size and pixels of an image in memory."""
        if isinstance(item, Path):
            check_image(item)  # so that a bad file is reported before the embedding starts
            return item.read_bytes()
        image, problem = self._read(item, side=None)
        return repr(image.size).encode() + image.tobytes() + problem.encode()

    def last_layer(self) -> LinearLayer | None:
        """Return the layer whose outputs are `header["classes"]`, if the network has one."""
        layer = self._architecture.last_layer(self.net)
        if layer is None:
            return None
        weight = layer.weight.detach().cpu().numpy()
        if layer.bias is None:
            return LinearLayer(weight=weight, bias=np.zeros(len(weight), weight.dtype))
        return LinearLayer(weight=weight, bias=layer.bias.detach().cpu().numpy())

    @explain_missing_libraries()
    def embed(self, items: Sequence[ImageSource], progress: ProgressCallback) -> Embedded:
        """Return the features of each image. Only one batch of images is in memory at a time."""
        features = []
        flags: list[int] = []
        problems: list[str] = []
        with NETWORK_LOCK:
            device = choose_device(self.device)
            self.net.to(device).eval()
            images = self.prepare_images(items)
            while batch := list(islice(images, self._architecture.batch_size)):
                features.append(self._embed_batch([image.pixels for image in batch], device))
                flags += [image.blank_or_noise for image in batch]
                problems += [image.problem for image in batch]
                progress(len(flags), len(items))
        embedded = Embedded(x=np.concatenate(features), blank_or_noise=np.array(flags, np.uint8))
        problem_by_row = {row: problem for row, problem in enumerate(problems) if problem}
        if "depth" in self.header:
            return embedded._replace(problems=problem_by_row)
        caveats = {row: f"{problem}. {FIT_AGAIN}" for row, problem in problem_by_row.items()}
        return embedded._replace(caveats=caveats)

    def prepare_images(self, items: Sequence[ImageSource]) -> Iterator[PreparedImage]:
        """Yield each image decoded and transformed. Files are decoded in parallel."""
        import torch

        transform = self._preprocessing()
        # Backbones that crop were fitted on JPEGs decoded at full size, and must keep their scores.
        decode_size = None if self.header.get("crop") else self._architecture.decode_size()

        def prepare(item: ImageSource) -> PreparedImage:
            image, problem = self._read(item, side=decode_size)
            return PreparedImage(
                pixels=transform(image), blank_or_noise=blank_or_noise(image), problem=problem
            )

        for start in range(0, len(items), DECODE_BATCH_SIZE):
            batch = items[start : start + DECODE_BATCH_SIZE]
            all_files = all(isinstance(item, Path) for item in batch)
            n_threads = torch.get_num_threads() if all_files else 1
            # `read_image` changes the global warning filters, which is not thread-safe. This
            # outer context restores them whatever the threads have done.
            with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(n_threads) as pool:
                images = list(pool.map(prepare, batch))
            yield from images

    def _read(self, item: ImageSource, side: int | None) -> OpenedImage:
        if "depth" in self.header:
            return read_image(item, self.header["depth"], side)
        return read_image(item, self.header.get("bits"), side, guess_bits=depth_of_brightest_pixel)

    def _preprocessing(self) -> Transform:
        return self._architecture.transform()

    def _embed_batch(self, images: list["Tensor"], device: "torch.device") -> Array:
        import torch

        architecture = self._architecture
        # Rounding depends on the batch size, so a short batch is padded to the full size.
        padding = [images[0]] * (architecture.batch_size - len(images))
        batch = torch.stack(images + padding)
        with torch.no_grad():
            output = architecture.features(self.net, batch.to(device))
            if self.header.get("mirror"):
                mirrored = batch.flip(2)  # a WideResNet takes (batch, height, width, 3)
                output = (output + architecture.features(self.net, mirrored.to(device))) / 2
        dtype = getattr(torch, architecture.feature_dtype)
        features = output[: len(images)].to(dtype).cpu().numpy()
        if not np.isfinite(features).all():
            raise InputError(f"{self.name} gave features that are not finite.")
        return features

    def _load_network(self) -> "nn.Module":
        import torch

        # Compare shapes without allocating, since a damaged header may name a huge network.
        with torch.device("meta"):
            expected = self._architecture.build().state_dict()
        expected_shapes = {key: tuple(tensor.shape) for key, tensor in expected.items()}
        stored_shapes = {key: array.shape for key, array in self._weights.items()}
        if stored_shapes != expected_shapes:
            raise InputError(f"The stored weights do not match the architecture {self.name}.")
        net = self._architecture.build()
        net.load_state_dict({key: torch.tensor(array) for key, array in self._weights.items()})
        return net


def pretrained_backbone(name: str | None, device: str) -> Backbone:
    """Return the pretrained backbone of this name, or the default one, to embed images with."""
    name = name or DEFAULT_BACKBONE
    if not name.startswith(TIMM_PREFIX):
        raise InputError(
            f"{spell_option('backbone', name)}: images are embedded by a pretrained network, "
            "given as timm:NAME. To train a WideResNet on them, use `nusa extract-features`."
        )
    image_size = DEFAULT_BACKBONE_IMAGE_SIZE if name == DEFAULT_BACKBONE else None
    return Backbone.pretrained(name, image_size, device)


def choose_bit_depth(train_images: Sequence[ImageSource], logger: ProgressLogger) -> int | None:
    """Return the "depth" for a backbone's header, and tell the user of it."""
    depth = find_bit_depth(train_images)
    if depth:
        logger.warning(
            f"All 16-bit images are read as {depth} bits, from 0 for black to {2**depth - 1:,} for "
            "white. For another range, convert them to 8 bits first."
        )
    return depth


def weights_path_for(features: Path) -> Path:
    """Return the path of the weights file that belongs to a feature file."""
    return features.with_suffix(".safetensors")
