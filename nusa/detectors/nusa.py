"""NuSA, and the same score on a network trained without the NuSA term."""

from typing import ClassVar

from pydantic import NonNegativeFloat

from nusa.classifiers.training import NetworkHyperparameters, NuSAHyperparameters
from nusa.detectors.base import Size
from nusa.detectors.on_head import NullSpaceDetector
from nusa.support.arrays import Array
from nusa.support.errors import UnsuitableError


class PlainParameters(NetworkHyperparameters):
    layer_weights: tuple[NonNegativeFloat, NonNegativeFloat] = (1.0, 1.0)  # in the score only


class NuSAParameters(PlainParameters, NuSAHyperparameters):
    pass


class Plain(NullSpaceDetector):
    """Layers − Σ ratio for a net trained on cross-entropy alone.

    With the same seed it has NuSA's start and batch order.
    """

    source = "NuSA's network and score at λ = 0"
    Parameters: ClassVar[type[NetworkHyperparameters]] = PlainParameters

    def check_size(self, size: Size) -> None:
        super().check_size(size)
        dimensions = self.null_space_dimensions(size)
        if not any(d and w for d, w in zip(dimensions, self.parameters.layer_weights, strict=True)):
            raise UnsuitableError(
                f"No scored layer of the {size.columns}→{self.parameters.width(size.classes)}→"
                f"{size.classes} network has a null space, so every row would get the same score. "
                f"Set the parameter hidden below {size.columns} or above {size.classes}."
            )

    def _score(self, x: Array) -> Array:
        import torch

        from nusa.classifiers.projection import row_space_ratio

        net, weights = self.head.weights, self.parameters.layer_weights
        first = row_space_ratio(torch.tensor(net.w1), torch.tensor(x))
        second = row_space_ratio(torch.tensor(net.w2), torch.tensor(self.head.hidden(x)))
        return (weights[0] * (1 - first) + weights[1] * (1 - second)).numpy()


class NuSA(Plain):
    """Layers − Σ ‖P(W) x‖ / ‖x‖ for a net trained on cross-entropy − λ Σ ratio.

    The sign follows Algorithm 1, where a low ratio is an outlier, and not Eq. 8 as printed.
    """

    source = "Cook, Zare and Gader, 2020"
    Parameters = NuSAParameters
