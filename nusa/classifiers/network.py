"""The paper's network: inputs → sigmoid layer → logits."""

from typing import Self

import numpy as np

from nusa.classifiers.base import LayeredClassifier
from nusa.classifiers.training import NuSAHyperparameters, Training, Weights
from nusa.support.arrays import Array, State
from nusa.support.disclosure import Disclosure


class NetworkHead(LayeredClassifier):
    """A network with one hidden layer, trained by Adam on cross-entropy and the NuSA term.

    Parameters
    ----------
    hyperparameters : NuSAHyperparameters
        The width, the training schedule and the strength λ of the NuSA term.
    seed : int
        Decides the initial weights and the order of the batches.
    compiled : bool, default=True
        Train with the compiled trainer. Otherwise use torch's autograd, which is the slower
        reference that the compiled trainer is tested against.

    Attributes
    ----------
    weights_ : Weights
        The weights and biases of both layers.
    """

    weights_: Weights[Array]

    disclosure = Disclosure(
        "summaries",
        "The weights of a small network that was trained on the samples.",
    )

    def __init__(
        self, hyperparameters: NuSAHyperparameters, seed: int, compiled: bool = True
    ) -> None:
        self.hyperparameters = hyperparameters
        self.seed = seed
        self.compiled = compiled

    def training(self, x: Array, y: Array) -> Training:
        """Return all that a trainer needs to train this network on these samples."""
        return Training(np.ascontiguousarray(x, np.float64), y, self.hyperparameters, self.seed)

    def fit(self, x: Array, y: Array) -> Self:
        """Train the network. Autograd takes over if a layer loses rank in the compiled trainer."""
        from nusa.classifiers.compiled_trainer import train_compiled

        training = self.training(x, y)
        weights = train_compiled(training) if self.compiled else None
        if weights is None:
            from nusa.classifiers.autograd_trainer import train

            weights = train(training)
        self.weights_ = weights
        return self

    def hidden(self, x: Array) -> Array:
        """Return the activations of the hidden layer."""
        from scipy.special import expit

        return expit(x @ self.weights_.w1.T + self.weights_.b1)

    def last_layer(self) -> tuple[Array, Array]:
        """Return the weight and the bias of the second layer."""
        return self.weights_.w2, self.weights_.b2

    def state(self) -> State:
        """Return the weights and biases by name."""
        return self.weights_._asdict()

    def restore(self, state: State) -> None:
        """Take the arrays that `state()` returned, in place of fitting."""
        self.weights_ = Weights(**state)
