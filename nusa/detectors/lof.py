"""Local outlier factor."""

import numpy as np
from pydantic import PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Detector, Savable, Size, require_rows
from nusa.support.arrays import Array, first_occurrences
from nusa.support.config import Hyperparameters
from nusa.support.neighbours import nearest, nearest_others


def reach_density(distances: Array, neighbours: Array, k_distances: Array) -> Array:
    """One over the mean reach distance to the neighbours (rows, k)."""
    return 1 / (np.maximum(distances, k_distances[neighbours]).mean(1) + 1e-10)


def outlier_factor(
    distances: Array, neighbours: Array, k_distances: Array, densities: Array
) -> Array:
    """The neighbours' mean density over the row's own."""
    return densities[neighbours].mean(1) / reach_density(distances, neighbours, k_distances)


class LOF(Savable):
    """The outlier factor in novelty mode.

    Departure: repeated rows count once. Otherwise a row with over k copies has no end of density.
    """

    source = "Breunig, Kriegel, Ng and Sander, 2000 (as PyOD)"
    stochastic = False
    revision = 2
    fitted = ("rows", "k_distances", "densities")

    class Parameters(Hyperparameters):
        n_neighbors: PositiveInt = 20

    @property
    def k(self) -> int:
        return min(self.parameters.n_neighbors, len(self.rows) - 1)

    def check_size(self, size: Size) -> None:
        require_rows(size, 1)

    def _fit(self, x: Array, y: Array) -> None:
        self.rows = x[first_occurrences(x)]
        self.check_size(Size(len(self.rows), x.shape[1], 1))
        found = nearest_others(self.rows, self.k)
        self.k_distances = found[0][:, -1]
        self.densities = reach_density(*found, self.k_distances)

    def _score(self, x: Array) -> Array:
        return outlier_factor(*nearest(x, self.rows, self.k), self.k_distances, self.densities)

    def reference(self) -> Detector:
        return _PyOD(**self.parameters.model_dump())


class _PyOD(Adapter):
    path = "lof.LOF"
    Parameters = LOF.Parameters

    def _fit(self, x: Array, y: Array) -> None:
        distinct = first_occurrences(x)
        super()._fit(x[distinct], y[distinct])
