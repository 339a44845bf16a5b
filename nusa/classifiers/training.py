"""What decides a trained network: its hyperparameters, rows and seed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nusa.support.arrays import Array
from nusa.support.config import Hyperparameters

T = TypeVar("T")  # an array or a tensor
PAPER_WIDTH = 32


class Weights(NamedTuple, Generic[T]):
    """One net's weights, or with a leading axis, a stack's."""

    w1: T  # (hidden, inputs)
    b1: T  # (hidden,)
    w2: T  # (classes, hidden)
    b2: T  # (classes,)


class NetworkHyperparameters(Hyperparameters):
    """The size of the network and how Adam runs. The defaults are the paper's."""

    hidden: PositiveInt | Literal["auto", "classes"] = "auto"
    learning_rate: PositiveFloat = 0.01
    decay: Literal["none", "cosine"] = "none"
    batch_size: PositiveInt = 25
    epochs: PositiveInt = 10
    min_steps: NonNegativeInt = 2000  # small data gets more epochs

    def width(self, n_classes: int) -> int:
        """The number of hidden units."""
        if self.hidden == "auto":  # the paper's width cannot tell many classes apart
            return max(PAPER_WIDTH, 2 * n_classes)
        return n_classes if self.hidden == "classes" else self.hidden

    def resolved(self, n_classes: int, embeddings: bool) -> Self:
        if self.hidden == "auto" and self.width(n_classes) == PAPER_WIDTH:
            return self.model_copy(update={"hidden": PAPER_WIDTH})
        return self

    def for_training(self) -> "NuSAHyperparameters":
        """How the network is trained: at λ = 0, unless these parameters have a `strength`."""
        given = self.model_dump(include=set(NuSAHyperparameters.model_fields))
        return NuSAHyperparameters.model_validate({"strength": 0, **given})


class NuSAHyperparameters(NetworkHyperparameters):
    """A schedule and the NuSA term of the loss."""

    strength: NonNegativeFloat = 0.1  # λ
    # Algorithm 1 needs known rows to have a high ratio; Eq. 8 as printed lowers it.
    sign: Literal["algorithm", "printed"] = "algorithm"

    @property
    def ratio_weight(self) -> float:
        """The factor on Σ ratio in the loss."""
        return -self.strength if self.sign == "algorithm" else self.strength


@dataclass(frozen=True)
class Training:
    """All that decides a trained net. Every trainer takes its random choices from here."""

    x: Array  # (rows, inputs), float64
    y: Array  # (rows,), 0..k-1
    hyperparameters: NuSAHyperparameters
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.x) / self.hyperparameters.batch_size)

    @property
    def epochs(self) -> int:
        return max(
            self.hyperparameters.epochs,
            math.ceil(self.hyperparameters.min_steps / self.steps_per_epoch),
        )

    def start(self) -> Weights[Array]:
        """Initial weights, distributed as those of `torch.nn.Linear`."""
        rng = np.random.default_rng([self.seed, 0])
        inputs, classes = self.x.shape[1], int(self.y.max()) + 1
        hidden = self.hyperparameters.width(classes)
        return Weights(
            rng.uniform(-1, 1, (hidden, inputs)) / inputs**0.5,
            rng.uniform(-1, 1, hidden) / inputs**0.5,
            rng.uniform(-1, 1, (classes, hidden)) / hidden**0.5,
            rng.uniform(-1, 1, classes) / hidden**0.5,
        )

    def epoch_plans(self) -> Iterator[tuple[Array, Array]]:
        """For each epoch, the order of the rows and the learning rate of each step."""
        rng = np.random.default_rng([self.seed, 1])
        steps = self.steps_per_epoch
        for epoch in range(self.epochs):
            done = (epoch + np.arange(steps) / steps) / self.epochs
            cosine = self.hyperparameters.decay == "cosine"
            factor = (1 + np.cos(np.pi * done)) / 2 if cosine else np.ones(steps)
            yield rng.permutation(len(self.x)), self.hyperparameters.learning_rate * factor
