"""The classifier step of the pipeline: encoded samples in, known classes out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from nusa.support.arrays import Array, State
from nusa.support.state import StoresArrays


@dataclass(frozen=True)
class Classification:
    """A classifier's answer for some samples.

    A classifier's `forward` returns a subclass with its intermediate results too, so that a
    detector can read them without computing them again.

    Attributes
    ----------
    predicted : ndarray of shape (n_samples,)
        The index of the likeliest class, from 0 to n_classes − 1.
    logits : ndarray of shape (n_samples, n_classes)
        Their softmax is the probability of each class. NaN if the classifier gives none.
    """

    predicted: Array
    logits: Array

    @property
    def confidence(self) -> Array:
        """The probability of the likeliest class."""
        shifted = self.logits - self.logits.max(axis=1, keepdims=True)
        return 1 / np.exp(shifted).sum(axis=1)

    def select(self, rows: Array) -> "Classification":
        """Return the answer for the samples at these indices, or where this mask is true."""
        return Classification(predicted=self.predicted[rows], logits=self.logits[rows])

    def without_intermediates(self) -> "Classification":
        """Return the classes and logits alone, which take far less memory."""
        return Classification(predicted=self.predicted, logits=self.logits)

    @staticmethod
    def concatenate(batches: Sequence["Classification"]) -> "Classification":
        """Return the answers for consecutive batches as one."""
        return Classification(
            predicted=np.concatenate([batch.predicted for batch in batches]),
            logits=np.concatenate([batch.logits for batch in batches]),
        )


OutputT = TypeVar("OutputT", bound=Classification, covariant=True)


class Classifier(StoresArrays, ABC, Generic[OutputT]):
    """Base class of the classifiers. Samples are float64, and labels are 0 to n_classes − 1."""

    @abstractmethod
    def fit(self, x: Array, y: Array) -> Self:
        """Learn from samples of the known classes."""

    @abstractmethod
    def forward(self, x: Array) -> OutputT:
        """Return the classes, the logits and the intermediate results for one of `batches`."""

    def batches(self, n_samples: int) -> list[slice]:
        """Return the slices of samples that `forward` can take without using much memory."""
        return [slice(0, n_samples)]

    def classify(self, x: Array) -> Classification:
        """Return the classes and logits of any number of samples."""
        batches = [self.forward(x[rows]).without_intermediates() for rows in self.batches(len(x))]
        return Classification.concatenate(batches)

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Return a fitted classifier. It needs only its arrays, so `__init__` is skipped."""
        classifier = cls.__new__(cls)
        classifier.restore(state)
        return classifier


@dataclass(frozen=True)
class LayeredOutput(Classification):
    """A classification with `hidden`, the input of the last layer."""

    hidden: Array


class LayeredClassifier(Classifier[LayeredOutput]):
    """A classifier that ends in a linear layer: logits = hidden(x) Wᵀ + b."""

    @abstractmethod
    def hidden(self, x: Array) -> Array:
        """Return the input of the last layer."""

    @abstractmethod
    def last_layer(self) -> tuple[Array, Array]:
        """Return the last layer's weight W, of shape (n_classes, n_hidden), and its bias b."""

    def forward(self, x: Array) -> LayeredOutput:
        """Return the classes, the logits and the input of the last layer."""
        hidden = self.hidden(x)
        weight, bias = self.last_layer()
        logits = hidden @ weight.T + bias
        return LayeredOutput(predicted=logits.argmax(axis=1), logits=logits, hidden=hidden)
