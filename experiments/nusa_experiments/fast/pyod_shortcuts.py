"""pca and hbos without the scores of the training rows, which PyOD's `fit` computes."""

import numpy as np
from sklearn import decomposition, preprocessing

from nusa.detectors.base import Detector
from nusa.detectors.hbos import HBOS
from nusa.detectors.pca import PCA
from nusa.support.arrays import Array, apply_in_batches
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast.path import PerSplitPath

WIDE = 1000  # columns above which scikit-learn would take a full SVD, however many the rows


class PrincipalComponents(PerSplitPath):
    """With the distances to the eigenvectors' tips as one matrix product."""

    def serves(self, detector: Detector, context: Context) -> bool:
        return isinstance(detector, PCA)

    def score(self, detector: PCA, x: Array, queries: Array) -> Array | None:
        (n, d), count = x.shape, detector.parameters.n_components
        solver = "covariance_eigh" if count is None and n > d > WIDE else "auto"
        scaler = preprocessing.StandardScaler()
        fitted = decomposition.PCA(count, svd_solver=solver, random_state=detector.seed)
        variance = fitted.fit(scaler.fit_transform(x)).explained_variance_
        usable = variance > 16 * d * np.finfo(np.float64).eps * variance.max()  # as in PyOD
        if not usable.any():
            return None
        tips, weights = fitted.components_[usable], 1 / fitted.explained_variance_ratio_[usable]

        def score(rows: Array) -> Array:
            squared = (rows**2).sum(1, keepdims=True) + 1 - 2 * rows @ tips.T
            return np.sqrt(squared.clip(0)) @ weights

        return apply_in_batches(score, scaler.transform(queries), 4 * d)


class Histograms(PerSplitPath):
    def serves(self, detector: Detector, context: Context) -> bool:
        return isinstance(detector, HBOS)

    def score(self, detector: HBOS, x: Array, queries: Array) -> Array | None:
        given, columns = detector.parameters, np.arange(x.shape[1])
        low, high = x.min(0), x.max(0)
        spans = zip(low - (low == high) / 2, high + (low == high) / 2, strict=True)
        edges = np.array([np.linspace(*span, given.n_bins + 1) for span in spans])
        widths = np.diff(edges)
        if not (widths > 0).all():
            return None
        heights = np.log2(_counts(x, edges) / widths / len(x) + given.alpha)
        own = np.zeros(queries.shape, np.int32)
        for edge in edges.T[1:-1].copy():
            own += queries > edge
        below = edges[:, 0] - queries > widths[:, 0] * given.tol
        above = queries - edges[:, -1] > widths[:, -1] * given.tol
        return -np.where(below | above, heights.min(1), heights[columns, own]).sum(1)


def _counts(x: Array, edges: Array) -> Array:
    """(columns, bins): `np.histogram` of all columns at once."""
    reaching = [(x >= edge).sum(0, dtype=np.int32) for edge in edges.T[1:-1].copy()]
    return -np.diff(np.reshape(reaching, (-1, x.shape[1])), axis=0, prepend=len(x), append=0).T
