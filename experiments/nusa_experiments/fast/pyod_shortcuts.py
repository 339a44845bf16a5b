"""pca and hbos without the scores of the training rows, which PyOD's `fit` computes."""

import numpy as np
from sklearn import decomposition, preprocessing

from nusa.arrays import Array, in_blocks
from nusa.detectors.base import Detector
from nusa.detectors.hbos import HBOS
from nusa.detectors.pca import PCA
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

        return in_blocks(score, scaler.transform(queries), 4 * d)


class Histograms(PerSplitPath):
    def serves(self, detector: Detector, context: Context) -> bool:
        return isinstance(detector, HBOS)

    def score(self, detector: HBOS, x: Array, queries: Array) -> Array:
        given, scores = detector.parameters, np.empty(queries.shape)
        for column, (known, new) in enumerate(zip(x.T.copy(), queries.T.copy(), strict=True)):
            density, edges = np.histogram(known, given.n_bins, density=True)
            heights = np.log2(density + given.alpha)
            own = heights[np.searchsorted(edges[1:-1], new)]
            below = edges[0] - new > (edges[1] - edges[0]) * given.tol
            above = new - edges[-1] > (edges[-1] - edges[-2]) * given.tol
            scores[:, column] = np.where(below | above, heights.min(), own)
        return -scores.sum(1)
