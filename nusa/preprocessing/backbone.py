"""A frozen backbone with its preprocessing: images in, features out."""

import json
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image, ImageOps

from nusa.io.images import ImageSource, blank_or_noise, check_image, open_image
from nusa.preprocessing.embedder import Embedded
from nusa.support.arrays import Array, State
from nusa.support.devices import NETWORK_LOCK, choose_device
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressCallback
from nusa.support.optional import import_optional

if TYPE_CHECKING:
    from torch import Tensor, nn

TIMM = "timm:"
DEFAULT_BACKBONE, DEFAULT_SIDE = "timm:vit_small_patch14_dinov2.lvd142m", 154
TOGETHER = 64  # images that are decoded before the network takes them


class Backbone:
    """A header and weights, from which the network is built, without a download, on first use."""

    def __init__(self, header: dict[str, Any], weights: State, device: str = "auto") -> None:
        self.header, self._weights, self.device = header, weights, device  # "backbone" is its name
        self._net: nn.Module | None = None

    @classmethod
    def of(cls, net: "nn.Module", header: dict[str, Any], device: str = "auto") -> Self:
        weights = {key: value.cpu().numpy() for key, value in net.state_dict().items()}
        backbone = cls(header, weights, device)
        backbone._net = net
        return backbone

    @classmethod
    def pretrained(cls, name: str, side: int | None = None, device: str = "auto") -> Self:
        """A timm network without its classifier, from the Hugging Face hub or its cache."""
        timm, options = _timm(name), {"img_size": side} if side else {}
        try:
            net = timm.create_model(
                name.removeprefix(TIMM), pretrained=True, num_classes=0, **options
            )
        except Exception as error:  # the hub's client has many kinds
            raise InputError(
                f"The weights of {name} could not be fetched ({str(error).strip()[:200]}). "
                "Check the name and the connection."
            ) from error
        given = timm.data.resolve_model_data_config(net) | {"crop_pct": 1.0, "crop_mode": "squash"}
        given |= {"input_size": (3, side, side)} if side else {}
        return cls.of(net, {"backbone": name, "input": given, "options": options}, device)

    @property
    def is_wideresnet(self) -> bool:
        return ":" not in self.header["backbone"]

    @property
    def net(self) -> "nn.Module":
        import torch

        if self._net is None:
            with torch.device("meta"):  # a header alone must not make us allocate a network
                shapes = {k: tuple(v.shape) for k, v in self._build().state_dict().items()}
            if shapes != {key: array.shape for key, array in self._weights.items()}:
                raise InputError(f"The stored weights do not fit {self.header['backbone']}.")
            net = self._build()
            net.load_state_dict({key: torch.tensor(a) for key, a in self._weights.items()})
            self._net = net
        return self._net

    def weights(self) -> State:
        return self._weights

    def identity(self) -> str:
        return hash_arrays(self._weights, json.dumps(self.header, sort_keys=True))

    def content(self, item: ImageSource) -> bytes:
        if isinstance(item, Path):
            check_image(item)  # so that a bad one does not surface halfway through the work
            return item.read_bytes()
        image = open_image(item)
        return repr(image.size).encode() + image.tobytes()

    def embed(self, items: Sequence[ImageSource], progress: ProgressCallback) -> Embedded:
        """Features (images, width). One batch of images is in memory at a time."""
        with NETWORK_LOCK:
            return self._embed(items, progress)

    def _embed(self, items: Sequence[ImageSource], progress: ProgressCallback) -> Embedded:
        import torch

        device = choose_device(self.device)
        net: Any = self.net.to(device).eval()
        run, size = (net.features, 64) if self.is_wideresnet else (net, 8)
        # Scores read from a researcher's own layer must not move by our rounding.
        dtype = torch.float32 if "own" in self.header else torch.float16
        features, kinds, prepared = [], [], self.prepared(items)
        while taken := list(islice(prepared, size)):
            inputs = [pixels for pixels, _ in taken]
            kinds += [kind for _, kind in taken]
            # Rounding depends on the batch's size, so the last one is filled up.
            batch = torch.stack(inputs + inputs[:1] * (size - len(inputs)))
            with torch.no_grad():
                output = run(batch.to(device))
                if self.header.get("mirror"):
                    output = (output + run(batch.flip(2).to(device))) / 2
            features.append(output[: len(inputs)].to(dtype).cpu().numpy())
            if not np.isfinite(features[-1]).all():
                raise InputError(f"{self.header['backbone']} gave features that are not finite.")
            progress(len(kinds), len(items))
        return Embedded(np.concatenate(features), np.array(kinds, np.uint8))

    def prepared(self, items: Sequence[ImageSource]) -> Iterator[tuple["Tensor", int]]:
        """Each image as the network takes it, and whether it is featureless. On every core."""
        import torch

        transform, side = self._preprocessing(), self._reduced_side()

        def prepare(item: ImageSource) -> tuple["Tensor", int]:
            image = open_image(item, self.header.get("bits"), side)
            return transform(image), blank_or_noise(image)

        for start in range(0, len(items), TOGETHER):
            chunk = items[start : start + TOGETHER]
            threads = torch.get_num_threads() if all(isinstance(i, Path) for i in chunk) else 1
            # Threads that each silence Pillow would leave the filters in disorder.
            with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
                done = list(pool.map(prepare, chunk))
            yield from done

    def _reduced_side(self) -> int | None:
        """None where the network must see just the pixels that it always has."""
        from nusa.preprocessing.wideresnet import SIDE

        if "own" in self.header or self.header.get("crop"):
            return None
        return SIDE if self.is_wideresnet else max(self.header["input"]["input_size"])

    def last_layer(self) -> tuple[Array, Array] | None:
        """The weight and bias that gave the logits, if the network was trained on classes here."""
        if "classes" not in self.header:
            return None
        net: Any = self.net
        layer = net.head if self.is_wideresnet else net.last[0]
        weight = layer.weight.detach().cpu().numpy()
        return weight, 0 * weight[:, 0] if layer.bias is None else layer.bias.detach().cpu().numpy()

    def _preprocessing(self) -> Any:
        if self.is_wideresnet:
            return self._thumbnail
        if "own" in self.header:
            from nusa.preprocessing.user_network import preprocessing

            return preprocessing(self.header["own"])
        return _timm(self.header["backbone"]).data.create_transform(**self.header["input"])

    def _thumbnail(self, image: Image.Image) -> "Tensor":
        import torch

        from nusa.preprocessing.wideresnet import SIDE

        fit = ImageOps.fit if self.header.get("crop") else Image.Image.resize
        return torch.tensor(np.asarray(fit(image, (SIDE, SIDE))))

    def _build(self) -> "nn.Module":
        from nusa.preprocessing.user_network import Penultimate
        from nusa.preprocessing.wideresnet import WideResNet

        name = self.header["backbone"]
        if "own" in self.header:
            return Penultimate(name, len(self.header["classes"]), self.header["own"]["side"])
        if not self.is_wideresnet:
            sides = {k: v for k, v in self.header.get("options", {}).items() if k == "img_size"}
            return _timm(name).create_model(name.removeprefix(TIMM), num_classes=0, **sides)
        return WideResNet(name, len(self.header["classes"]))


def frozen_backbone(name: str | None, device: str) -> Backbone:
    """The backbone that embeds a folder of photos."""
    name = name or DEFAULT_BACKBONE
    if not name.startswith(TIMM):
        raise InputError(
            f"{spell_option('backbone', name)}: photos are embedded by a frozen timm:NAME. To train a "
            "WideResNet on them, use `nusa extract-features`."
        )
    return Backbone.pretrained(name, DEFAULT_SIDE if name == DEFAULT_BACKBONE else None, device)


def weights_beside(features: Path) -> Path:
    return features.with_suffix(".safetensors")


def _timm(name: str) -> Any:
    timm = import_optional("timm", "pretrained", "A timm backbone")
    if ":" in name.removeprefix(TIMM) or not timm.is_model(name.removeprefix(TIMM)):
        raise InputError(f"timm has no network '{name.removeprefix(TIMM)}'. Try resnet18.a1_in1k.")
    return timm
