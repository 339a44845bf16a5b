"""The paper's network: inputs → sigmoid layer → logits."""

from typing import Self

import numpy as np

from nusa.classifiers.base import LayeredHead
from nusa.classifiers.training import NuSAHyperparameters, Training, Weights
from nusa.support.arrays import Array, State


class NetworkHead(LayeredHead):
    """Two heads with the same hyperparameters, seed and rows are the same network."""

    weights: Weights[Array]

    def __init__(self, hyperparameters: NuSAHyperparameters, seed: int, quick: bool = True) -> None:
        self.hyperparameters, self.seed, self.quick = hyperparameters, seed, quick

    def training(self, x: Array, y: Array) -> Training:
        """The training that these rows call for."""
        return Training(np.ascontiguousarray(x, np.float64), y, self.hyperparameters, self.seed)

    def fit(self, x: Array, y: Array) -> Self:
        """By the compiled kernel; with autograd if not `quick`, or if the weights degenerate."""
        from nusa.classifiers.compiled_trainer import train_compiled

        weights = train_compiled(self.training(x, y)) if self.quick else None
        if weights is None:
            from nusa.classifiers.autograd_trainer import train

            weights = train(self.training(x, y))
        self.weights = weights
        return self

    def hidden(self, x: Array) -> Array:
        from scipy.special import expit

        return expit(x @ self.weights.w1.T + self.weights.b1)

    def last_layer(self) -> tuple[Array, Array]:
        return self.weights.w2, self.weights.b2

    def state(self) -> State:
        return self.weights._asdict()

    def restore(self, state: State) -> None:
        self.weights = Weights(*(state[name] for name in Weights._fields))
