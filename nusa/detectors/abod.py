"""Angle-based outlier detection."""

import numpy as np
from pydantic import Field

from nusa.arrays import Array, first_occurrences, identical_rows
from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Size, require_rows
from nusa.parameters import MethodParameters


class ABOD(Adapter):
    """Minus the variance of ⟨a, b⟩ / (‖a‖² ‖b‖²) over pairs of neighbours.

    Departure: the neighbours are distinct rows at a distance above zero. With duplicate rows
    PyOD gives 0 or NaN.
    """

    source = "Kriegel, Schubert and Zimek, 2008 (PyOD)"
    path = "abod.ABOD"
    stochastic = False

    class Parameters(MethodParameters):
        n_neighbors: int = Field(default=5, ge=3)

    def check_size(self, size: Size) -> None:
        require_rows(size, self.parameters.n_neighbors)

    def _fit(self, x: Array, y: Array) -> None:
        distinct = first_occurrences(x)
        self.rows = x[distinct]
        super()._fit(self.rows, y[distinct])

    def _score(self, x: Array) -> Array:
        number = identical_rows(np.concatenate([self.rows, x]))
        coincides = np.isin(number[len(self.rows) :], number[: len(self.rows)])
        scores = np.empty(len(x))
        # PyOD passes over a neighbour that equals the query, so such a query gets one more.
        for extra, chosen in enumerate([~coincides, coincides]):
            if chosen.any():
                k = self.parameters.n_neighbors + extra
                self.estimator.n_neighbors = min(k, len(self.rows))
                scores[chosen] = super()._score(x[chosen])
        return scores
