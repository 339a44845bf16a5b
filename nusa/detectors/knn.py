"""k nearest neighbours."""

from pydantic import PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Detector, Savable, Size, require_rows
from nusa.support.arrays import Array
from nusa.support.config import Hyperparameters
from nusa.support.neighbours import nearest


class KNN(Savable):
    """The distance to the kth nearest training row."""

    source = "Ramaswamy, Rastogi and Shim, 2000 (as PyOD)"
    stochastic = False
    fitted = ("rows",)

    class Parameters(Hyperparameters):
        n_neighbors: PositiveInt = 5

    def check_size(self, size: Size) -> None:
        require_rows(size, self.parameters.n_neighbors)

    def _fit(self, x: Array, y: Array) -> None:
        self.rows = x.copy()

    def _score(self, x: Array) -> Array:
        return nearest(x, self.rows, self.parameters.n_neighbors)[0][:, -1]

    def reference(self) -> Detector:
        return _PyOD(**self.parameters.model_dump())


class _PyOD(Adapter):
    path = "knn.KNN"
    Parameters = KNN.Parameters
