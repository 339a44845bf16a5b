"""The fast path of `pca`: PyOD's score by one matrix product, and for the queries only."""

import numpy as np
from sklearn import decomposition, preprocessing

from nusa.detectors.base import Detector
from nusa.detectors.pca import PCA
from nusa.support.arrays import Array, apply_in_batches
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast.path import PerSplitPath

# With more features than this, scikit-learn would choose a full SVD, however many the samples.
MAX_AUTO_SOLVER_FEATURES = 1000
# PyOD ignores components below this fraction of the largest variance, times the features.
VARIANCE_TOLERANCE = 16 * np.finfo(np.float64).eps


class PrincipalComponents(PerSplitPath):
    """The score Σₖ ‖x − vₖ‖ / (explained variance ratio of vₖ), over the unit eigenvectors vₖ."""

    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether the detector is `pca`."""
        return isinstance(detector, PCA)

    def score(self, detector: PCA, x: Array, queries: Array) -> Array | None:
        """Return the scores, or None if no component has any variance."""
        n_samples, n_features = x.shape
        n_components = detector.parameters.n_components
        use_covariance = n_components is None and n_samples > n_features > MAX_AUTO_SOLVER_FEATURES
        scaler = preprocessing.StandardScaler()
        pca = decomposition.PCA(
            n_components,
            svd_solver="covariance_eigh" if use_covariance else "auto",
            random_state=detector.seed,
        )
        variances = pca.fit(scaler.fit_transform(x)).explained_variance_
        usable = variances > VARIANCE_TOLERANCE * n_features * variances.max()
        if not usable.any():
            return None
        components = pca.components_[usable]
        weights = 1 / pca.explained_variance_ratio_[usable]

        def score_batch(batch: Array) -> Array:
            squared_distances = (batch**2).sum(axis=1, keepdims=True) + 1 - 2 * batch @ components.T
            return np.sqrt(squared_distances.clip(min=0)) @ weights

        values_per_query = 4 * n_features  # for the temporary arrays
        return apply_in_batches(score_batch, scaler.transform(queries), values_per_query)
