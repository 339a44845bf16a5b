"""Train one network on Eq. 8."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from nusa.arrays import Array
from nusa.network import Weights, forward
from nusa.parameters import Frozen
from nusa.projection import row_space_ratio


class Schedule(Frozen):
    """The size of the network and how Adam runs. The defaults are the paper's."""

    hidden: PositiveInt | Literal["classes"] = 32
    learning_rate: PositiveFloat = 0.01
    decay: Literal["none", "cosine"] = "none"
    batch_size: PositiveInt = 25
    epochs: PositiveInt = 10
    min_steps: NonNegativeInt = 2000  # small data gets more epochs

    def width(self, n_classes: int) -> int:
        """The number of hidden units."""
        return n_classes if self.hidden == "classes" else self.hidden


class Recipe(Schedule):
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
    recipe: Recipe
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.x) / self.recipe.batch_size)

    @property
    def epochs(self) -> int:
        return max(self.recipe.epochs, math.ceil(self.recipe.min_steps / self.steps_per_epoch))

    def start(self) -> Weights[Array]:
        """Initial weights, distributed as those of `torch.nn.Linear`."""
        rng = np.random.default_rng([self.seed, 0])
        inputs, classes = self.x.shape[1], int(self.y.max()) + 1
        hidden = self.recipe.width(classes)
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
            cosine = self.recipe.decay == "cosine"
            factor = (1 + np.cos(np.pi * done)) / 2 if cosine else np.ones(steps)
            yield rng.permutation(len(self.x)), self.recipe.learning_rate * factor


def nusa_loss(net: Weights[Tensor], x: Tensor, y: Tensor, ratio_weight: float) -> Tensor:
    """Eq. 8, averaged over the batch."""
    hidden, logits = forward(net, x)
    loss = cross_entropy(logits, y)
    if ratio_weight:
        ratios = row_space_ratio(net.w1, x) + row_space_ratio(net.w2, hidden)
        loss = loss + ratio_weight * ratios.mean()
    return loss


@torch.enable_grad()
def train(training: Training) -> Weights[Array]:
    """Adam with autograd. In float64, so that rounding does not steer the result."""
    net = Weights(*(torch.tensor(w, requires_grad=True) for w in training.start()))
    x, y = torch.tensor(training.x), torch.tensor(training.y, dtype=torch.int64)
    optimizer = torch.optim.Adam(net)
    for order, rates in training.epoch_plans():
        batches = torch.from_numpy(order).split(training.recipe.batch_size)
        for rows, rate in zip(batches, rates.tolist(), strict=True):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            nusa_loss(net, x[rows], y[rows], training.recipe.ratio_weight).backward()
            optimizer.step()
    return Weights(*(w.detach().numpy() for w in net))
