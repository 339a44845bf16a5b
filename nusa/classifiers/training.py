"""The hyperparameters of the paper's network, and the random draws that its trainers share."""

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
MIN_UNITS_PER_CLASS = 2  # the paper's width cannot tell many classes apart

# With the seed, these select two independent random streams.
WEIGHTS_STREAM = 0
SHUFFLE_STREAM = 1


class Weights(NamedTuple, Generic[T]):
    """The weights and biases of a network. With a leading axis, those of several networks."""

    w1: T  # (n_hidden, n_features)
    b1: T  # (n_hidden,)
    w2: T  # (n_classes, n_hidden)
    b2: T  # (n_classes,)


class NetworkHyperparameters(Hyperparameters):
    """The size of the network and the settings of Adam. The defaults are the paper's.

    Attributes
    ----------
    hidden : int, "auto" or "classes"
        The number of hidden units. "auto" is 32, or twice the number of classes if that is more.
        "classes" is the number of classes.
    learning_rate : float
        Adam's learning rate.
    decay : "none" or "cosine"
        Whether the learning rate falls to zero along a cosine.
    batch_size : int
        The number of samples in a step.
    epochs : int
        The number of passes over the training samples.
    min_steps : int
        A small data set gets as many more epochs as it needs to reach this number of steps.
    """

    hidden: PositiveInt | Literal["auto", "classes"] = "auto"
    learning_rate: PositiveFloat = 0.01
    decay: Literal["none", "cosine"] = "none"
    batch_size: PositiveInt = 25
    epochs: PositiveInt = 10
    min_steps: NonNegativeInt = 2000

    def width(self, n_classes: int) -> int:
        """Return the number of hidden units."""
        if self.hidden == "auto":
            return max(PAPER_WIDTH, MIN_UNITS_PER_CLASS * n_classes)
        if self.hidden == "classes":
            return n_classes
        return self.hidden

    def resolved(self, n_classes: int, embeddings: bool) -> Self:
        """Return a copy with a number for `hidden="auto"`, if every class split gets the same."""
        if self.hidden == "auto" and self.width(n_classes) == PAPER_WIDTH:
            return self.model_copy(update={"hidden": PAPER_WIDTH})
        return self

    def for_training(self) -> "NuSAHyperparameters":
        """Return only what affects training, with λ = 0 for a method that has no `strength`."""
        given = self.model_dump(include=set(NuSAHyperparameters.model_fields))
        return NuSAHyperparameters.model_validate({"strength": 0, **given})


class NuSAHyperparameters(NetworkHyperparameters):
    """The network's hyperparameters, and those of the NuSA term in its loss (Eq. 8).

    Attributes
    ----------
    strength : float
        λ, the weight of the NuSA term.
    sign : "algorithm" or "printed"
        "algorithm" subtracts the term, which gives known samples the high ratio that the paper's
        Algorithm 1 expects. "printed" adds it, as Eq. 8 is printed, which lowers their ratio.
    """

    strength: NonNegativeFloat = 0.1
    sign: Literal["algorithm", "printed"] = "algorithm"

    @property
    def ratio_weight(self) -> float:
        """The factor on the sum of the layers' ratios in the loss: −λ or λ."""
        return -self.strength if self.sign == "algorithm" else self.strength


class Epoch(NamedTuple):
    """One pass over the training samples."""

    order: Array  # a permutation of the samples, to be cut into batches
    learning_rates: Array  # one for each step
    steps_before: int  # in earlier epochs


@dataclass(frozen=True)
class Training:
    """All that determines a trained network. Every trainer takes its random draws from here."""

    x: Array  # (n_samples, n_features), float64
    y: Array  # labels from 0 to n_classes − 1
    hyperparameters: NuSAHyperparameters
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches, of which the last may be short."""
        return math.ceil(len(self.x) / self.hyperparameters.batch_size)

    @property
    def n_epochs(self) -> int:
        """The number of epochs, raised if needed to reach `min_steps`."""
        needed = math.ceil(self.hyperparameters.min_steps / self.steps_per_epoch)
        return max(self.hyperparameters.epochs, needed)

    def initial_weights(self) -> Weights[Array]:
        """Return weights drawn as by `torch.nn.Linear`: uniform within ±1 / √(layer's inputs)."""
        rng = np.random.default_rng([self.seed, WEIGHTS_STREAM])
        n_features = self.x.shape[1]
        n_classes = int(self.y.max()) + 1
        n_hidden = self.hyperparameters.width(n_classes)
        return Weights(
            w1=rng.uniform(-1, 1, (n_hidden, n_features)) / n_features**0.5,
            b1=rng.uniform(-1, 1, n_hidden) / n_features**0.5,
            w2=rng.uniform(-1, 1, (n_classes, n_hidden)) / n_hidden**0.5,
            b2=rng.uniform(-1, 1, n_classes) / n_hidden**0.5,
        )

    def epochs(self) -> Iterator[Epoch]:
        """Yield the order of the samples and the learning rates for each epoch."""
        rng = np.random.default_rng([self.seed, SHUFFLE_STREAM])
        for number in range(self.n_epochs):
            yield Epoch(
                order=rng.permutation(len(self.x)),
                learning_rates=self.hyperparameters.learning_rate * self._decay_factors(number),
                steps_before=number * self.steps_per_epoch,
            )

    def _decay_factors(self, epoch: int) -> Array:
        """Return the factor on the learning rate for each step of an epoch."""
        n_steps = self.steps_per_epoch
        if self.hyperparameters.decay == "none":
            return np.ones(n_steps)
        progress = (epoch + np.arange(n_steps) / n_steps) / self.n_epochs
        return (1 + np.cos(np.pi * progress)) / 2
