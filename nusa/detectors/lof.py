"""Local outlier factor."""

from typing import Self

import numpy as np
from pydantic import PositiveInt

from nusa.arrays import Array, State
from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Savable
from nusa.neighbours import nearest
from nusa.parameters import Frozen


def reach_density(distances: Array, neighbours: Array, k_distances: Array) -> Array:
    """One over the mean reach distance to the neighbours (rows, k)."""
    return 1 / (np.maximum(distances, k_distances[neighbours]).mean(1) + 1e-10)


def outlier_factor(
    distances: Array, neighbours: Array, k_distances: Array, densities: Array
) -> Array:
    """The neighbours' mean density over the row's own."""
    return densities[neighbours].mean(1) / reach_density(distances, neighbours, k_distances)


class LOF(Adapter, Savable):
    """The outlier factor in novelty mode. Restored, it scores without PyOD."""

    source = "Breunig, Kriegel, Ng and Sander, 2000 (PyOD)"
    path = "lof.LOF"
    stochastic = False
    fitted = ("rows", "k_distances", "densities")
    k_distances: Array
    densities: Array

    class Parameters(Frozen):
        n_neighbors: PositiveInt = 20

    @property
    def k(self) -> int:
        return min(self.parameters.n_neighbors, len(self.rows) - 1)

    def fit(self, x: Array, y: Array) -> Self:
        self.rows = x
        return super().fit(x, y)

    def state(self) -> State:
        if self.estimator is not None:  # scikit-learn keeps these two private
            found = nearest(self.rows, self.rows, self.k, skip=np.arange(len(self.rows)))
            self.k_distances = found[0][:, -1]
            self.densities = reach_density(*found, self.k_distances)
        return super().state()

    def outlier_score(self, x: Array) -> Array:
        if self.estimator is not None:
            return super().outlier_score(x)
        return outlier_factor(*nearest(x, self.rows, self.k), self.k_distances, self.densities)
