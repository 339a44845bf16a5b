"""Scores of the last years, as pytorch-ood computes them from a head's last layer."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.base import Size
from nusa.detectors.on_head import LogitDetector
from nusa.support.arrays import Array, apply_in_batches
from nusa.support.errors import UnsuitableError
from nusa.support.optional import missing_extra


class _Adapted(LogitDetector):
    """Hands pytorch-ood the last layer and its input, in float32 as the library expects."""

    theirs: ClassVar[str]  # the class in pytorch_ood.detector

    def __init__(self, *, seed: int = 0, **parameters: Any) -> None:
        super().__init__(seed=seed, **parameters)
        if find_spec("pytorch_ood"):  # it takes seconds, which are no part of a fit's time
            import_module("pytorch_ood.detector")

    def check_size(self, size: Size) -> None:
        super().check_size(size)
        if find_spec("pytorch_ood") is None:
            raise UnsuitableError(missing_extra("ood", "It"))

    def build(self, cls: Any, layer: Any, options: dict[str, Any]) -> Any:
        return cls(None, layer, **options)

    def _fit(self, x: Array, y: Array) -> None:
        import torch
        from pytorch_ood import detector

        weight, bias = (torch.tensor(a).float() for a in self.head.last_layer())
        self.layer = torch.nn.utils.skip_init(torch.nn.Linear, *weight.shape[::-1])
        self.layer.load_state_dict({"weight": weight, "bias": bias})
        self.layer.requires_grad_(False)
        options = self.parameters.model_dump(exclude=set(NetworkHyperparameters.model_fields))
        self.detector = self.build(getattr(detector, self.theirs), self.layer, options)
        if self.detector.requires_fit:
            form, values = self._input(x)
            getattr(self.detector, f"fit_{form}")(values, torch.tensor(y))

    def _score(self, x: Array) -> Array:
        def score(rows: Array) -> Array:
            form, values = self._input(rows)
            return getattr(self.detector, f"predict_{form}")(values).double().numpy()

        return apply_in_batches(score, x, max(self.layer.weight.numel(), 2048))

    def _input(self, x: Array) -> tuple[str, Any]:
        """What the detector reads, and the name that pytorch-ood's methods have for it."""
        import torch

        features = torch.tensor(self.head.hidden(x)).float()
        if hasattr(self.detector, "predict_logits"):
            return "logits", self.layer(features)
        if hasattr(self.detector, "predict_features"):
            return "features", features
        return "feature_maps", features[:, :, None, None]


class _OfLogits(_Adapted):
    def build(self, cls: Any, layer: Any, options: dict[str, Any]) -> Any:
        return cls(None, **options)


class _OfMaps(_Adapted):
    """The pooled features stand as a map of one pixel, which is how OpenOOD applies these."""

    def build(self, cls: Any, layer: Any, options: dict[str, Any]) -> Any:
        return cls(None, lambda maps: layer(maps.flatten(1)), **options)


class _Percentile(NetworkHyperparameters):
    percentile: float = Field(default=0.65, gt=0, lt=1)


class GEN(_OfLogits):
    source, theirs = "Liu, Lochman and Zach, 2023 (pytorch-ood)", "GEN"

    class Parameters(NetworkHyperparameters):
        gamma: PositiveFloat = 0.1


class KLMatching(_OfLogits):
    source, theirs = "Hendrycks et al., 2022 (pytorch-ood)", "KLMatching"


class OpenMax(_OfLogits):
    source, theirs = "Bendale and Boult, 2016 (pytorch-ood)", "OpenMax"

    class Parameters(NetworkHyperparameters):
        tailsize: PositiveInt = 25
        alpha: PositiveInt = 10


class FDBD(_Adapted):
    source, theirs = "Liu and Qin, 2024 (pytorch-ood)", "fDBD"


class NCI(_Adapted):
    source, theirs = "Liu and Qin, 2025 (pytorch-ood)", "NCI"

    class Parameters(NetworkHyperparameters):
        alpha: NonNegativeFloat = 0.0


class NNGuide(_Adapted):
    source, theirs = "Park, Jung and Teoh, 2023 (pytorch-ood)", "NNGuide"

    class Parameters(NetworkHyperparameters):
        k: PositiveInt = 10


class SHE(_Adapted):
    source, theirs = "Zhang et al., 2023 (pytorch-ood)", "SHE"


class DICE(_Adapted):
    source, theirs = "Sun and Li, 2022 (pytorch-ood)", "DICE"

    class Parameters(NetworkHyperparameters):
        p: float = Field(default=0.9, gt=0, lt=1)

    def build(self, cls: Any, layer: Any, options: dict[str, Any]) -> Any:
        return cls(None, layer.weight, layer.bias, **options)


class ReAct(_OfMaps):
    source, theirs = "Sun, Guo and Li, 2021 (pytorch-ood)", "ReAct"

    class Parameters(_Percentile):
        percentile: float = Field(default=0.9, gt=0, lt=1)


class ASH(_OfMaps):
    source, theirs = "Djurisic et al., 2023 (pytorch-ood)", "ASH"
    Parameters = _Percentile


class Scale(_OfMaps):
    source, theirs = "Xu, Chen, Franchi and Yao, 2024 (pytorch-ood)", "SCALE"
    Parameters = _Percentile
