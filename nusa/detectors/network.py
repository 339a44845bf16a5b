"""The base of the methods that score with the paper's network."""

from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from nusa.arrays import Array
from nusa.detectors.base import Savable
from nusa.network import Weights, forward
from nusa.projection import null_space_dimension
from nusa.training import Recipe, Schedule, Training, train


class NetworkDetector(Savable):
    """Trains the network, at λ = 0 unless its parameters have a `strength`.

    Fitting is `training`, a trainer, then `adopt`, so that another trainer can stand in.
    """

    Parameters: ClassVar[type[Schedule]] = Schedule
    fitted: ClassVar[tuple[str, ...]] = Weights._fields
    w1: Array
    b1: Array
    w2: Array
    b2: Array

    @property
    def recipe(self) -> Recipe:
        given = self.parameters.model_dump(include=set(Recipe.model_fields))
        return Recipe.model_validate({"strength": 0, **given})

    def null_space_dimensions(self, n_columns: int, n_classes: int) -> tuple[int, int]:
        """The dimension of each layer's null space on data of this size."""
        hidden = self.recipe.width(n_classes)
        return null_space_dimension(hidden, n_columns), null_space_dimension(n_classes, hidden)

    def check_size(self, n_columns: int, n_classes: int) -> None:
        """Raise `InputError` if the score would say nothing on data of this size."""

    def training(self, x: Array, y: Array) -> Training:
        """The training that these rows call for."""
        self.check_size(x.shape[1], int(y.max()) + 1)
        return Training(np.ascontiguousarray(x, np.float64), y, self.recipe, self.seed)

    def adopt(self, weights: Weights[Array], x: Array, y: Array) -> None:
        """Take the trained weights, and fit whatever else the score needs."""
        self.w1, self.b1, self.w2, self.b2 = weights

    def fit(
        self, x: Array, y: Array, trainer: Callable[[Training], Weights[Array]] = train
    ) -> Self:
        self.adopt(trainer(self.training(x, y)), x, y)
        return self

    def activations(self, x: Array) -> tuple[Tensor, Tensor, Tensor]:
        """The first layer's input, the second's, and the logits."""
        inputs = torch.tensor(x, dtype=torch.float64)
        net = Weights(*map(torch.tensor, (self.w1, self.b1, self.w2, self.b2)))
        return inputs, *forward(net, inputs)

    def logits(self, x: Array) -> Array:
        return self.activations(x)[2].numpy()

    def predict(self, x: Array) -> Array:
        return self.logits(x).argmax(1)
