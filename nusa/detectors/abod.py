"""Angle-based outlier detection."""

import numpy as np
from pydantic import Field

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import CheckedDetector, Detector, Size, require_rows
from nusa.support.arrays import Array, apply_in_batches, duplicate_ids, first_occurrences
from nusa.support.config import Hyperparameters
from nusa.support.neighbours import nearest


def angle_scores(queries: Array, rows: Array, neighbours: Array) -> Array:
    """The score of each query, given the indices (queries, k) of its neighbours among the rows."""
    first, second = np.triu_indices(k := neighbours.shape[1], 1)

    def variance(block: Array) -> Array:
        arms = rows[neighbours[block]].astype(np.float64) - queries[block, None]
        products = arms @ arms.mT  # (queries, k, k)
        lengths = np.einsum("qkk->qk", products)
        return (products[:, first, second] / lengths[:, first] / lengths[:, second]).var(1)

    return -apply_in_batches(variance, np.arange(len(queries)), 8 * k * rows.shape[1])


class ABOD(CheckedDetector):
    """Minus the variance of ⟨a, b⟩ / (‖a‖² ‖b‖²) over pairs of neighbours.

    Departure: the neighbours are distinct rows at a distance above zero. With duplicate rows
    PyOD gives 0 or NaN.
    """

    source = "Kriegel, Schubert and Zimek, 2008 (as PyOD)"
    stochastic = False

    class Parameters(Hyperparameters):
        n_neighbors: int = Field(default=5, ge=3)

    def check_size(self, size: Size) -> None:
        require_rows(size, self.parameters.n_neighbors)

    def _fit(self, x: Array, y: Array) -> None:
        self.rows = x[first_occurrences(x)]
        self.check_size(Size(len(self.rows), x.shape[1], 1))

    def _score(self, x: Array) -> Array:
        distances, found = nearest(x, self.rows, self.parameters.n_neighbors + 1)
        return angle_scores(x, self.rows, np.where(distances[:, :1], found[:, :-1], found[:, 1:]))

    def reference(self) -> Detector:
        return _PyOD(**self.parameters.model_dump())


class _PyOD(Adapter):
    path = "abod.ABOD"
    Parameters = ABOD.Parameters

    def _fit(self, x: Array, y: Array) -> None:
        distinct = first_occurrences(x)
        self.rows = x[distinct]
        super()._fit(self.rows, y[distinct])

    def _score(self, x: Array) -> Array:
        number = duplicate_ids(np.concatenate([self.rows, x]))
        coincides = np.isin(number[len(self.rows) :], number[: len(self.rows)])
        scores = np.empty(len(x))
        # PyOD passes over a neighbour that equals the query, so such a query gets one more.
        for extra, chosen in enumerate([~coincides, coincides]):
            if chosen.any():
                k = self.parameters.n_neighbors + extra
                self.estimator.n_neighbors = min(k, len(self.rows))
                scores[chosen] = super()._score(x[chosen])
        return scores
