"""NuSA, and the same score on a network that is trained without the NuSA term."""

from typing import ClassVar

from pydantic import NonNegativeFloat

from nusa.classifiers.base import LayeredOutput
from nusa.classifiers.training import NetworkHyperparameters, NuSAHyperparameters
from nusa.detectors.base import Size
from nusa.detectors.classifier_based import NullSpaceDetector
from nusa.support.arrays import Array
from nusa.support.errors import UnsuitableError


class PlainParameters(NetworkHyperparameters):
    """The network's hyperparameters, and one for the score.

    Parameters
    ----------
    layer_weights : tuple of two floats
        The weight of each layer in the score. They do not affect training.
    """

    layer_weights: tuple[NonNegativeFloat, NonNegativeFloat] = (1.0, 1.0)


class NuSAParameters(PlainParameters, NuSAHyperparameters):
    """Those of `Plain`, and the strength and sign of the NuSA term in the loss."""


class Plain(NullSpaceDetector):
    """NuSA's score, on a network that is trained on cross-entropy alone.

    With the same seed it has the same initial weights and batch order as `NuSA`, so the two differ
    only by the NuSA term in the loss.
    """

    source = "NuSA's network and score at λ = 0"
    Parameters: ClassVar[type[NetworkHyperparameters]] = PlainParameters

    def check_size(self, size: Size) -> None:
        """Refuse a network in which no scored layer has a null space."""
        super().check_size(size)
        layers = zip(self.null_space_dimensions(size), self.parameters.layer_weights, strict=True)
        if not any(dimension > 0 and weight > 0 for dimension, weight in layers):
            raise UnsuitableError(
                f"No scored layer of the {size.columns}→{self.parameters.width(size.classes)}→"
                f"{size.classes} network has a null space, so every sample would get the same "
                f"score. Set the parameter hidden below {size.columns} or above {size.classes}."
            )

    def _score_output(self, x: Array, output: LayeredOutput) -> Array:
        import torch

        from nusa.classifiers.projection import row_space_ratio

        network = self.classifier_.weights_
        first_ratio = row_space_ratio(torch.tensor(network.w1), torch.tensor(x))
        second_ratio = row_space_ratio(torch.tensor(network.w2), torch.tensor(output.hidden))
        first_weight, second_weight = self.parameters.layer_weights
        return (first_weight * (1 - first_ratio) + second_weight * (1 - second_ratio)).numpy()


class NuSA(Plain):
    """Null space analysis. The score is Σ over layers of (1 − ratio).

    For a layer with weight W and input x, the ratio ‖P(W) x‖ / ‖x‖ (Eq. 4) is the share of x that
    lies in the row space of W. The rest, in the null space, cannot affect the layer's output. The
    network is trained on cross-entropy − λ Σ ratio, so that known samples have a high ratio.

    Departure: the sign of that term follows Algorithm 1, where a low ratio marks an outlier, and
    not Eq. 8 as printed.
    """

    source = "Cook, Zare and Gader, 2020"
    Parameters = NuSAParameters
