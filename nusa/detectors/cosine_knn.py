"""Nearest-neighbour distance between L2-normalized samples."""

from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from nusa.detectors.base import Savable
from nusa.support.arrays import Array, is_large, normalize_rows
from nusa.support.config import Hyperparameters
from nusa.support.disclosure import Disclosure
from nusa.support.neighbours import nearest

SAMPLES_PER_NEIGHBOUR = 100  # of a class
MAX_DEFAULT_NEIGHBOURS = 50


class CosineKNN(Savable):
    """The distance to the k-th nearest training sample, after L2 normalization.

    Source: Sun, Ming, Zhu and Li (2022). With z = x / ‖x‖, and zₖ the k-th nearest normalized
    training sample::

        score(x) = ‖z − zₖ‖

    Departure: the paper takes k = 50 for CIFAR-10's 5,000 samples a class. Our default keeps that
    proportion, since a fixed k would reach past a small class. With `n_neighbors=50` this is
    OpenOOD's KNN.

    Parameters
    ----------
    n_neighbors : int or None, default=None
        k. None means 1% of the mean class size, between 1 and 50.

    Attributes
    ----------
    train_samples_ : array of shape (n_samples, n_features)
        The normalized training samples. Very large ones are not copied, but normalized in use.
    k_ : array of shape (1,)
        The k in use, at most the number of training samples.
    """

    source = "Sun, Ming, Zhu and Li, 2022"
    stochastic = False
    fits_in_batches = True
    tuning_grid: ClassVar = {"n_neighbors": (50, 100, 200, 500, 1000)}
    stored_attributes = ("train_samples_", "k_")
    disclosure = Disclosure("samples", "The training samples, as encoded features at length one.")

    class Parameters(Hyperparameters):
        """The parameters of `CosineKNN`."""

        n_neighbors: PositiveInt | None = None

    def _fit(self, x: Array, y: Array) -> None:
        k = self.parameters.n_neighbors or _default_neighbours(y)
        self.train_samples_ = x if is_large(x) else normalize_rows(x)
        self.k_ = np.array([min(k, len(x))])

    def _score(self, x: Array) -> Array:
        samples = self.train_samples_
        transform = normalize_rows if is_large(samples) else None
        distances, _ = nearest(normalize_rows(x), samples, self.k_.item(), transform=transform)
        return distances[:, -1]


def _default_neighbours(y: Array) -> int:
    mean_class_size = len(y) / (y.max() + 1)
    k = round(mean_class_size / SAMPLES_PER_NEIGHBOUR)
    return min(max(k, 1), MAX_DEFAULT_NEIGHBOURS)
