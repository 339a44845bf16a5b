"""Local outlier factor (LOF)."""

import numpy as np
from pydantic import PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Detector, Savable, Size, require_samples
from nusa.support.arrays import Array, first_occurrences
from nusa.support.config import Hyperparameters
from nusa.support.disclosure import Disclosure
from nusa.support.neighbours import nearest, nearest_others

EPSILON = 1e-10  # keeps a density finite; scikit-learn adds the same


def reach_density(distances: Array, neighbours: Array, k_distances: Array) -> Array:
    """Return the local reachability density of each query.

    `distances` and `neighbours` (n_queries, k) give its nearest training samples, and
    `k_distances` (n_train,) each training sample's distance to its own k-th neighbour.
    """
    reach_distances = np.maximum(distances, k_distances[neighbours])
    return 1 / (reach_distances.mean(axis=1) + EPSILON)


def outlier_factor(
    distances: Array, neighbours: Array, k_distances: Array, densities: Array
) -> Array:
    """Return each query's local outlier factor, given the training samples' `densities`."""
    query_densities = reach_density(distances, neighbours, k_distances)
    return densities[neighbours].mean(axis=1) / query_densities


class LOF(Savable):
    """Local outlier factor: how much denser a sample's neighbours lie than the sample itself.

    Source: Breunig, Kriegel, Ng and Sander (2000), for new samples, as PyOD scores them. With
    means over the k nearest training samples o of x, and dₖ(o) the distance from o to its own k-th
    neighbour::

        density(x) = 1 / mean[max(‖x − o‖, dₖ(o))]
        score(x) = mean[density(o)] / density(x)

    Departure: duplicate training samples count once. Otherwise one with more than k duplicates
    would have an infinite density.

    Parameters
    ----------
    n_neighbors : int, default=20
        k. It is lowered if there are too few distinct samples.

    Attributes
    ----------
    train_samples_ : array of shape (n_distinct, n_features)
        The distinct training samples.
    k_distances_ : array of shape (n_distinct,)
        dₖ of each.
    densities_ : array of shape (n_distinct,)
        The local reachability density of each.
    """

    source = "Breunig, Kriegel, Ng and Sander, 2000 (as PyOD)"
    stochastic = False
    revision = 2
    stored_attributes = ("train_samples_", "k_distances_", "densities_")
    disclosure = Disclosure("samples", "The training samples, as encoded features.")

    class Parameters(Hyperparameters):
        """The parameters of `LOF`."""

        n_neighbors: PositiveInt = 20

    @property
    def k(self) -> int:
        """The number of neighbours in use."""
        return min(self.parameters.n_neighbors, len(self.train_samples_) - 1)

    def check_size(self, size: Size) -> None:
        """Require two samples, so that each has a neighbour."""
        require_samples(size, 1)

    def _fit(self, x: Array, y: Array) -> None:
        self.train_samples_ = x[first_occurrences(x)]
        self.check_size(Size(rows=len(self.train_samples_), columns=x.shape[1], classes=1))
        distances, neighbours = nearest_others(self.train_samples_, self.k)
        self.k_distances_ = distances[:, -1]
        self.densities_ = reach_density(distances, neighbours, self.k_distances_)

    def _score(self, x: Array) -> Array:
        distances, neighbours = nearest(x, self.train_samples_, self.k)
        return outlier_factor(distances, neighbours, self.k_distances_, self.densities_)

    def reference(self) -> Detector:
        """Return an unfitted detector that computes the same scores with PyOD."""
        return _ReferenceLOF(**self.parameters.model_dump())


class _ReferenceLOF(Adapter):
    """PyOD's LOF, fitted on the distinct samples."""

    pyod_class = "lof.LOF"
    Parameters = LOF.Parameters

    def _fit(self, x: Array, y: Array) -> None:
        distinct = first_occurrences(x)
        super()._fit(x[distinct], y[distinct])
