"""The fast path of `hbos`: the histograms of all features at once, and only the queries scored."""

import numpy as np

from nusa.detectors.base import Detector
from nusa.detectors.hbos import HBOS
from nusa.support.arrays import Array
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast.path import PerSplitPath


class Histograms(PerSplitPath):
    """The score −Σ log₂(density of the query's bin + alpha), over the features.

    A value more than `tol` bin widths outside the histogram gets the lowest bin's density.
    """

    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether the detector is `hbos`."""
        return isinstance(detector, HBOS)

    def score(self, detector: HBOS, x: Array, queries: Array) -> Array | None:
        """Return the scores, or None if a feature's range is too narrow to be cut into bins."""
        parameters = detector.parameters
        edges = _bin_edges(x, parameters.n_bins)
        widths = np.diff(edges)
        if not (widths > 0).all():
            return None
        log_densities = np.log2(_bin_counts(x, edges) / widths / len(x) + parameters.alpha)
        in_bin = log_densities[np.arange(x.shape[1]), _bin_indices(queries, edges)]
        far_below = edges[:, 0] - queries > widths[:, 0] * parameters.tol
        far_above = queries - edges[:, -1] > widths[:, -1] * parameters.tol
        return -np.where(far_below | far_above, log_densities.min(axis=1), in_bin).sum(axis=1)


def _bin_edges(x: Array, n_bins: int) -> Array:
    """Return the edges (n_features, n_bins + 1) that `np.histogram` gives each feature."""
    lows = x.min(axis=0)
    highs = x.max(axis=0)
    margins = np.where(lows == highs, 0.5, 0)  # a constant feature gets a range of 1
    ranges = zip(lows - margins, highs + margins, strict=True)
    return np.array([np.linspace(low, high, n_bins + 1) for low, high in ranges])


def _inner_edges(edges: Array) -> Array:
    """Return the edges between bins as (n_bins − 1, n_features), contiguous for speed."""
    return np.ascontiguousarray(edges[:, 1:-1].T)


def _bin_counts(x: Array, edges: Array) -> Array:
    """Return the counts (n_features, n_bins). As in `np.histogram`, a bin has its lower edge."""
    at_or_above = [(x >= edge).sum(axis=0, dtype=np.int32) for edge in _inner_edges(edges)]
    cumulative = np.reshape(at_or_above, (-1, x.shape[1]))
    return -np.diff(cumulative, axis=0, prepend=len(x), append=0).T


def _bin_indices(queries: Array, edges: Array) -> Array:
    """Return the bin of each value. As in PyOD's scoring, a bin has its upper edge."""
    indices = np.zeros(queries.shape, np.int32)
    for edge in _inner_edges(edges):
        indices += queries > edge
    return indices
