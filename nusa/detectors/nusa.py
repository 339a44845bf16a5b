"""NuSA, and the same score on a network trained without the NuSA term."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat

from nusa.arrays import Array
from nusa.detectors.network import NetworkDetector
from nusa.errors import InputError
from nusa.projection import row_space_ratio
from nusa.training import Recipe, Schedule


class PlainParameters(Schedule):
    layer_weights: tuple[NonNegativeFloat, NonNegativeFloat] = (1.0, 1.0)  # in the score only


class NuSAParameters(PlainParameters, Recipe):
    pass


class Plain(NetworkDetector):
    """Layers − Σ ratio for a net trained on cross-entropy alone.

    With the same seed it has NuSA's start and batch order.
    """

    source = "NuSA's network and score at λ = 0"
    Parameters: ClassVar[type[Schedule]] = PlainParameters

    def check_size(self, n_columns: int, n_classes: int) -> None:
        dimensions = self.null_space_dimensions(n_columns, n_classes)
        if not any(d and w for d, w in zip(dimensions, self.parameters.layer_weights, strict=True)):
            raise InputError(
                f"No scored layer of the {n_columns}→{self.recipe.width(n_classes)}→{n_classes} "
                "network has a null space, so every row would get the same score. In the "
                f"parameters of nusa, set hidden below {n_columns} or above {n_classes}; "
                "or choose another method."
            )

    def outlier_score(self, x: Array) -> Array:
        inputs, hidden, _ = self.activations(x)
        first = row_space_ratio(torch.tensor(self.w1), inputs)
        second = row_space_ratio(torch.tensor(self.w2), hidden)
        weights = self.parameters.layer_weights
        return (weights[0] * (1 - first) + weights[1] * (1 - second)).numpy()


class NuSA(Plain):
    """Layers − Σ ‖P(W) x‖ / ‖x‖ for a net trained on cross-entropy − λ Σ ratio.

    The sign follows Algorithm 1, where a low ratio is an outlier, and not Eq. 8 as printed.
    """

    source = "Cook, Zare and Gader, 2020"
    Parameters = NuSAParameters
