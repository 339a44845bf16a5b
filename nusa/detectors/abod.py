"""Angle-based outlier detection (ABOD)."""

import numpy as np
from pydantic import Field

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import BuiltInDetector, Detector, Size, require_samples
from nusa.support.arrays import Array, apply_in_batches, duplicate_ids, first_occurrences
from nusa.support.config import Hyperparameters
from nusa.support.neighbours import nearest

COPIES_PER_NEIGHBOUR = 8  # a generous allowance for temporary arrays, which sizes the batches


def angle_scores(queries: Array, train_x: Array, neighbours: Array) -> Array:
    """Return the ABOD score of each query, given its neighbours' indices in `train_x` (n, k)."""
    k = neighbours.shape[1]
    a, b = np.triu_indices(k, 1)  # all pairs of neighbours

    def angle_variance(batch: Array) -> Array:
        offsets = train_x[neighbours[batch]].astype(np.float64) - queries[batch, None]
        products = offsets @ offsets.mT  # (queries, k, k)
        squared_norms = np.einsum("qkk->qk", products)
        weighted_cosines = products[:, a, b] / squared_norms[:, a] / squared_norms[:, b]
        return weighted_cosines.var(axis=1)

    values_per_query = COPIES_PER_NEIGHBOUR * k * train_x.shape[1]
    return -apply_in_batches(angle_variance, np.arange(len(queries)), values_per_query)


class ABOD(BuiltInDetector):
    """Angle-based outlier detection: an outlier sees all its neighbours in one direction.

    Source: Kriegel, Schubert and Zimek (2008), in the fast form that PyOD has. With a and b the
    offsets from x to two of its nearest training samples::

        score(x) = −Var[⟨a, b⟩ / (‖a‖² ‖b‖²)]      over all pairs of neighbours

    Departure: duplicate training samples count once, and one that equals x is no neighbour of x.
    With duplicates PyOD gives 0 or NaN.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, at least 3.

    Attributes
    ----------
    train_samples_ : array of shape (n_distinct, n_features)
        The distinct training samples.
    """

    source = "Kriegel, Schubert and Zimek, 2008 (as PyOD)"
    stochastic = False

    class Parameters(Hyperparameters):
        """The parameters of `ABOD`."""

        n_neighbors: int = Field(default=5, ge=3)

    def check_size(self, size: Size) -> None:
        """Require more samples than neighbours, since one may equal the query."""
        require_samples(size, self.parameters.n_neighbors)

    def _fit(self, x: Array, y: Array) -> None:
        self.train_samples_ = x[first_occurrences(x)]
        self.check_size(Size(rows=len(self.train_samples_), columns=x.shape[1], classes=1))

    def _score(self, x: Array) -> Array:
        distances, candidates = nearest(x, self.train_samples_, self.parameters.n_neighbors + 1)
        equals_nearest = distances[:, :1] == 0
        neighbours = np.where(equals_nearest, candidates[:, 1:], candidates[:, :-1])
        return angle_scores(x, self.train_samples_, neighbours)

    def reference(self) -> Detector:
        """Return an unfitted detector that computes the same scores with PyOD."""
        return _ReferenceABOD(**self.parameters.model_dump())


class _ReferenceABOD(Adapter):
    """PyOD's ABOD, with our treatment of duplicates."""

    pyod_class = "abod.ABOD"
    Parameters = ABOD.Parameters

    def _fit(self, x: Array, y: Array) -> None:
        distinct = first_occurrences(x)
        self.train_samples_ = x[distinct]
        super()._fit(self.train_samples_, y[distinct])

    def _score(self, x: Array) -> Array:
        n_train = len(self.train_samples_)
        ids = duplicate_ids(np.concatenate([self.train_samples_, x]))
        in_train = np.isin(ids[n_train:], ids[:n_train])
        k = self.parameters.n_neighbors
        scores = np.empty(len(x))
        if not in_train.all():
            scores[~in_train] = self._score_with_neighbours(x[~in_train], k)
        if in_train.any():
            # PyOD skips a neighbour that equals the query, so such a query needs one more.
            scores[in_train] = self._score_with_neighbours(x[in_train], k + 1)
        return scores

    def _score_with_neighbours(self, x: Array, k: int) -> Array:
        self.estimator_.n_neighbors = min(k, len(self.train_samples_))
        return super()._score(x)
