"""A sample's offsets from its nearest landmarks: what no nearby training data explains."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nusa.support.arrays import Array, apply_in_batches, batch_slices
from nusa.support.distances import squared_distances
from nusa.support.state import StoresArrays

N_NEIGHBOURS = 5
N_RADIUS_NEIGHBOURS = 10
CACHE_FACTOR = 8  # batches this much smaller than usual stay in the CPU's cache
MIN_ROWS_FOR_FLOAT32 = 16
MAX_FLOAT32_LENGTH = 1e18  # whose square still fits
N_EXTRA_ROUNDINGS = 4  # in a product, besides one for each feature
# These are shares of the landmarks' total variance.
DISTANCE_OFFSET = 1e-6  # keeps the logarithm of a squared distance finite
RADIUS_OFFSET = 1e-4
JITTER = 1e-8  # so that no two landmarks are equally near, which would let rounding choose


class Neighbourhood(NamedTuple):
    """How some samples lie among their nearest landmarks."""

    indices: Array  # (n_samples, N_NEIGHBOURS): those landmarks, the nearest first
    squared_distances: Array  # (n_samples, N_NEIGHBOURS)
    squared_residual: Array  # (n_samples,): the squared distance to their mean


class LandmarkNeighbours(StoresArrays):
    """A nearest-neighbour search among landmarks, and three score components from it.

    Attributes
    ----------
    points_ : ndarray of shape (n_landmarks, n_features)
        The landmarks.
    variance_ : ndarray of shape (1,)
        Their total variance, which is the unit of the offsets.
    log_radius_ : ndarray of shape (n_landmarks,)
        The log mean squared distance from each to the ten nearest.
    leave_one_out_ : Neighbourhood
        Of the training samples that `fit` was given. It is not saved.
    """

    stored_attributes = ("points_", "variance_", "log_radius_")

    def fit(self, points: Array, x: Array, own_landmark: Array, rng: np.random.Generator) -> Self:
        """Learn from the landmarks `points`, and from the training samples `x`.

        `own_landmark` is each sample's landmark to leave out, or −1.
        """
        self.variance_ = np.array([x.var(axis=0).sum() or 1.0])
        jitter = np.sqrt(JITTER * self.variance_ / points.shape[1])
        self.points_ = points + jitter * rng.normal(size=points.shape)
        radii = apply_in_batches(self._squared_radii, self.points_, len(points))
        self.log_radius_ = np.log(radii + RADIUS_OFFSET * self.variance_)

        self.leave_one_out_ = self.search(x, own_landmark)
        return self

    @property
    def n_neighbours(self) -> int:
        """`N_NEIGHBOURS`, or fewer if leaving a landmark out would not leave as many."""
        return min(N_NEIGHBOURS, max(len(self.points_) - 1, 1))

    def search(self, x: Array, left_out: Array | None = None) -> Neighbourhood:
        """Return the neighbourhood of each sample, without any `left_out` landmark.

        Many samples are first searched in float32, which is twice as fast. Those for which its
        rounding could have hidden a neighbour are searched again, so the result is the same.
        """
        if len(x) < MIN_ROWS_FOR_FLOAT32:
            return self._search(x, left_out, np.float64)[0]
        with np.errstate(over="ignore", invalid="ignore"):
            found, runner_up = self._search(x, left_out, np.float32)
            farthest = found.squared_distances[:, -1]
            # A landmark as near as the farthest neighbour is at most this long.
            length = np.linalg.norm(x, axis=1) + np.sqrt(farthest)
            rounding = (x.shape[1] + N_EXTRA_ROUNDINGS) * np.finfo(np.float32).eps * length**2
            needed = 0.5 * (np.einsum("nd,nd->n", x, x) - farthest) - rounding
            is_certain = (runner_up < needed) & (length < MAX_FLOAT32_LENGTH)
        if not is_certain.all():
            rows = np.flatnonzero(~is_certain)
            own = None if left_out is None else left_out[rows]
            exact, _ = self._search(x[rows], own, np.float64)
            for array, correction in zip(found, exact, strict=True):
                array[rows] = correction
        return found

    def _search(self, x: Array, left_out: Array | None, dtype: type) -> tuple[Neighbourhood, Array]:
        """Return the neighbourhoods, and the nearness of the next landmark after them."""
        n_landmarks, n_features = self.points_.shape
        indices = np.empty((len(x), self.n_neighbours), np.intp)
        squared = np.empty(indices.shape)
        squared_residual = np.empty(len(x))
        runner_up = np.empty(len(x))
        with_ones = np.ones((len(x), n_features + 1), dtype)
        with_ones[:, :-1] = x
        for batch in batch_slices(len(x), CACHE_FACTOR * n_landmarks):
            nearness = with_ones[batch] @ self._nearness_weights[dtype]
            rows = np.arange(len(nearness))
            if left_out is not None:
                own = left_out[batch]
                nearness[rows[own >= 0], own[own >= 0]] = -np.inf
            for nearest in indices[batch].T:  # for so few, this is quicker than a partition
                nearest[:] = nearness.argmax(axis=1)
                nearness[rows, nearest] = -np.inf
            runner_up[batch] = nearness.max(axis=1)
            offsets = self.points_.take(indices[batch].T, axis=0)
            offsets -= x[batch]
            squared[batch] = np.einsum("knd,knd->nk", offsets, offsets)
            residual = offsets.sum(axis=0) / self.n_neighbours
            squared_residual[batch] = np.einsum("nd,nd->n", residual, residual)
        order = np.arange(len(x))[:, None], squared.argsort(axis=1, kind="stable")
        return Neighbourhood(indices[order], squared[order], squared_residual), runner_up

    def components(self, neighbourhood: Neighbourhood) -> Array:
        """Return the logarithms of three distances for each sample.

        1. The squared distance to the nearest landmark.
        2. The squared distance to the mean of the neighbours. Offsets along the data cancel in that
           mean, so what remains is mostly the sample's part in their local null space.
        3. The mean squared distance to the neighbours, over theirs to their own, as in LOF.
        """
        indices, squared, squared_residual = neighbourhood
        offset = DISTANCE_OFFSET * self.variance_
        log_radius = np.log(squared.mean(axis=1) + RADIUS_OFFSET * self.variance_)
        return np.column_stack(
            [
                np.log(squared[:, 0] + offset),
                np.log(squared_residual + offset),
                log_radius - self.log_radius_[indices].mean(axis=1),
            ]
        )

    @cached_property
    def _nearness_weights(self) -> dict[type, Array]:
        """W in both precisions, where (x, 1) W = x · p − ‖p‖² / 2 is largest at the nearest p."""
        weights = np.vstack([self.points_.T, -0.5 * (self.points_**2).sum(axis=1)])
        return {dtype: np.ascontiguousarray(weights, dtype) for dtype in (np.float32, np.float64)}

    def _squared_radii(self, points: Array) -> Array:
        n_nearest = min(N_RADIUS_NEIGHBOURS + 1, len(self.points_))  # each is its own nearest
        squared = np.partition(squared_distances(points, self.points_), n_nearest - 1)
        return squared[:, :n_nearest].clip(min=0).mean(axis=1)
