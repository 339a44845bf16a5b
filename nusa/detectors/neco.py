"""Neural-collapse-based OOD detection (NECO)."""

from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.base import Size, require_fewer_dimensions
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array, normalize_rows
from nusa.support.moments import column_means, principal_axes, scatter

DEFAULT_DIMENSION = 100  # in the authors' code
CONSTANT_TOLERANCE = 1e-12  # a standard deviation below this share of the mean is rounding


class NECO(LogitDetector):
    """How little of the standardized features z lies in their principal subspace.

    With P the projection on the first principal components of z in training::

        score(x) = −‖P z‖ / ‖z‖

    Parameters
    ----------
    dimension : int, optional
        The number of components. By default 100, as in the authors' code, but at most half the
        number of features.
    times_max_logit : bool, default=False
        Multiply the score by the largest logit, as the authors do for transformers.
    """

    source = "Ben Ammar et al., 2024"
    tuning_grid: ClassVar = {"dimension": (10, 20, 50, 100, 200, 500)}

    class Parameters(NetworkHyperparameters):
        """The parameters of `NECO`."""

        dimension: PositiveInt | None = None
        times_max_logit: bool = False

    def check_size(self, size: Size) -> None:
        """Also refuse a subspace that is the whole space."""
        super().check_size(size)
        require_fewer_dimensions(self.parameters.dimension, size.columns)

    def setup(self, features: Array, labels: Array) -> None:
        """Find the features' means and standard deviations, and the principal components."""
        n_samples, n_features = features.shape
        require_fewer_dimensions(self.parameters.dimension, n_features)
        dimension = self.parameters.dimension or min(DEFAULT_DIMENSION, n_features // 2)
        self.mean_ = column_means(features)
        covariance = scatter(features, self.mean_) / n_samples
        std = np.sqrt(covariance.diagonal())
        self.std_ = np.where(std > CONSTANT_TOLERANCE * np.abs(self.mean_), std, 1)
        _, axes = principal_axes(covariance / np.outer(self.std_, self.std_))
        self.components_ = axes[:, :dimension]

    def score(self, features: Array, logits: Array) -> Array:
        """Return minus the share of the length that lies in the principal subspace."""
        directions = normalize_rows((features - self.mean_) / self.std_)
        share = np.linalg.norm(directions @ self.components_, axis=1)
        return -share * logits.max(axis=1) if self.parameters.times_max_logit else -share
