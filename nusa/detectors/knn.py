"""k nearest neighbours."""

from typing import Self

from pydantic import PositiveInt

from nusa.arrays import Array
from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Savable
from nusa.neighbours import nearest
from nusa.parameters import Frozen


class KNN(Adapter, Savable):
    """The distance to the kth nearest training row. Restored, it scores without PyOD."""

    source = "Ramaswamy, Rastogi and Shim, 2000 (PyOD)"
    path = "knn.KNN"
    stochastic = False
    fitted = ("rows",)

    class Parameters(Frozen):
        n_neighbors: PositiveInt = 5

    def fit(self, x: Array, y: Array) -> Self:
        self.rows = x
        return super().fit(x, y)

    def outlier_score(self, x: Array) -> Array:
        if self.estimator is not None:
            return super().outlier_score(x)
        return nearest(x, self.rows, self.parameters.n_neighbors)[0][:, -1]
