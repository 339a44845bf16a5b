"""A frozen backbone with its preprocessing: images in, features out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from nusa.arrays import Array, State
from nusa.errors import InputError
from nusa_experiments.backbones.wideresnet import SIDE, WideResNet
from nusa_experiments.data.photos import Source, open_image, thumbnail
from nusa_experiments.extras import optional
from nusa_experiments.feedback import Progress

TIMM = "timm:"


@dataclass
class Backbone:
    """A network, and a header from which `restored` builds it again without a download."""

    net: nn.Module
    header: dict[str, Any]  # "backbone" is its name

    @classmethod
    def pretrained(cls, name: str) -> Self:
        """A timm network without its classifier, from the Hugging Face hub or its cache."""
        timm = _timm(name)
        try:
            net = timm.create_model(name.removeprefix(TIMM), pretrained=True, num_classes=0)
        except Exception as error:  # the hub's client has many kinds
            raise InputError(
                f"The weights of {name} could not be fetched ({str(error).strip()[:200]}). "
                "Check the name and the connection, or pass --weights from an earlier extraction."
            ) from error
        return cls(net, {"backbone": name, "input": timm.data.resolve_model_data_config(net)})

    @classmethod
    def restored(cls, header: dict[str, Any], weights: State) -> Self:
        name = header["backbone"]
        with torch.device("meta"):  # a header alone must not make us allocate a network
            shapes = {k: tuple(v.shape) for k, v in _build(header).state_dict().items()}
        if shapes != {key: array.shape for key, array in weights.items()}:
            raise InputError(f"The stored weights do not fit the backbone {name}.")
        net = _build(header)
        net.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
        return cls(net, header)

    def weights(self) -> State:
        return {key: value.cpu().numpy() for key, value in self.net.state_dict().items()}

    @torch.no_grad()
    def embed(self, sources: Sequence[Source], device: torch.device, progress: Progress) -> Array:
        """float16 features (images, width). One batch of images is in memory at a time."""
        net = self.net.to(device).eval()
        prepare: Callable[[Source], Tensor]
        if isinstance(net, WideResNet):
            run, size = net.features, 64
            prepare = lambda source: torch.tensor(thumbnail(source, SIDE))  # noqa: E731
        else:
            run, size = net.forward, 8
            transform = _timm(self.header["backbone"]).data.create_transform(**self.header["input"])
            prepare = lambda source: transform(open_image(source))  # noqa: E731
        features = []
        for start in range(0, len(sources), size):
            images = [prepare(source) for source in sources[start : start + size]]
            # Rounding depends on the batch's size, so the last one is filled up.
            batch = torch.stack(images + images[:1] * (size - len(images)))
            features.append(run(batch.to(device))[: len(images)].half().cpu().numpy())
            if not np.isfinite(features[-1]).all():
                raise InputError(f"{self.header['backbone']} gave features that are not finite.")
            progress(start + len(images), len(sources))
        return np.concatenate(features)


def _timm(name: str) -> Any:
    timm = optional("timm", "pretrained", "A timm backbone")
    if ":" in name.removeprefix(TIMM) or not timm.is_model(name.removeprefix(TIMM)):
        raise InputError(f"timm has no network '{name.removeprefix(TIMM)}'. Try resnet18.a1_in1k.")
    return timm


def _build(header: dict[str, Any]) -> nn.Module:
    name = header["backbone"]
    if name.startswith(TIMM):
        return _timm(name).create_model(name.removeprefix(TIMM), num_classes=0)
    return WideResNet(name, len(header["classes"]))
