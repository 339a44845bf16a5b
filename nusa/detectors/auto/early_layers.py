"""The score term for images whose colours and textures are unlike those of the known classes."""

from typing import Self

import numpy as np

from nusa.detectors.auto.layer_term import Layers, LayerTerm, TermSamples, take_rows
from nusa.detectors.nusa_kernel import MIN_COMPONENT_STD
from nusa.support.arrays import LARGE_CELLS, Array, balanced_subset, is_varying, softplus
from nusa.support.disclosure import Disclosure
from nusa.support.errors import UnsuitableError

# A gentle hinge helps to rank all samples. A steep one flags those far beyond the known ones.
HINGE_STARTS = np.array([0.5, 3.0])
HINGE_WEIGHTS = np.array([0.375, 1.0])
HINGE_WEIGHTS_WITHOUT_LAST_LAYER = np.array([0.0, 1.0])
SOFTPLUS_BETA = 2.0
STEEPNESS_AT_ZERO = 3.0
TAIL_SLOPE = 0.25  # so that a far value stays far
MAX_COLUMNS = 8192  # whose covariance takes 0.5 GB


class EarlyLayers(LayerTerm):
    """Adds 0.375 · softplus(2 (z − 0.5)) + softplus(2 (z − 3)) to the score.

    1. Join the pooled outputs of a network's early layers.
    2. Divide each column by its standard deviation, and map each value u to arcsinh(3 u) + u / 4.
       That spreads out the values near zero, where a channel hardly responds. A constant column
       is left out.
    3. Take the squared Mahalanobis distance d to the training mean. With n samples of p columns,
       each variance is raised by the share p / n, so that few samples suffice.
    4. z is log(1 + d), standardized by its leave-one-out values on the training samples.

    Without the backbone's last layer the first hinge is left out. There it lowered the AUROC of
    unknown classes from the same data set.

    Attributes
    ----------
    scale_, centre_ : ndarray of shape (n_columns,)
        One over each column's standard deviation, and the mean after step 2.
    whitening_ : ndarray of shape (n_columns, n_columns)
        d is the squared length of a centred sample times this.
    mean_, std_ : ndarray of shape (1,)
        For step 4.
    hinge_weights_ : ndarray of shape (2,)
        The factor of each softplus.
    """

    stored_attributes = ("scale_", "centre_", "whitening_", "mean_", "std_", "hinge_weights_")
    disclosure = Disclosure("summaries", "The mean and the covariance of the early layers.")

    scale_: Array
    centre_: Array
    whitening_: Array
    mean_: Array
    std_: Array
    hinge_weights_: Array

    @staticmethod
    def applies_to(samples: TermSamples) -> bool:
        """Return whether the samples are not texts."""
        return samples.kind != "text"

    def fit(self, samples: TermSamples) -> Self:
        """Find the mean and the covariance of all the layers."""
        self.widths_ = {name: layer.shape[1] for name, layer in samples.layers.items()}
        n_columns = sum(self.widths_.values())
        if n_columns > MAX_COLUMNS:
            raise UnsuitableError(
                f"The early layers have {n_columns:,} columns, and it reads at most "
                f"{MAX_COLUMNS:,}. Store fewer layers."
            )
        has_last_layer = samples.last_layer is not None
        self.hinge_weights_ = HINGE_WEIGHTS if has_last_layer else HINGE_WEIGHTS_WITHOUT_LAST_LAYER
        layers = samples.layers
        if len(samples.y) * n_columns > LARGE_CELLS:
            rows = balanced_subset(samples.y, LARGE_CELLS // n_columns, samples.seed)
            layers = take_rows(layers, rows)
        self._fit(self._joined(layers))
        return self

    def score(self, layers: Layers, predicted: Array) -> Array:
        """Return the term of each sample of a batch."""
        centred = self._compressed(self._joined(layers)) - self.centre_
        z = (np.log1p(self._squared_lengths(centred)) - self.mean_) / self.std_
        return softplus(SOFTPLUS_BETA * (z[:, None] - HINGE_STARTS)) @ self.hinge_weights_

    def _fit(self, x: Array) -> None:
        from scipy.linalg import cholesky, solve_triangular  # slow to import

        n_samples, n_columns = x.shape
        varies = is_varying(x)
        self.scale_ = varies / np.where(varies, x.std(axis=0), 1.0)
        compressed = self._compressed(x)
        self.centre_ = compressed.mean(axis=0)
        centred = compressed - self.centre_

        covariance = centred.T @ centred / n_samples
        variances = np.where(varies, covariance.diagonal(), 1.0)
        factor = cholesky(covariance + np.diag(variances * n_columns / n_samples))
        self.whitening_ = solve_triangular(factor, np.eye(n_columns))

        # Without a sample, the mean moves away from it by this ratio, and the covariance loses a
        # term of rank one, which the Sherman-Morrison formula undoes.
        ratio = n_samples / (n_samples - 1)
        distances = self._squared_lengths(centred)
        leave_one_out = np.log1p(ratio**2 * distances / (1 - ratio * distances / n_samples))
        self.mean_ = np.array([leave_one_out.mean()])
        self.std_ = np.array([max(leave_one_out.std(), MIN_COMPONENT_STD)])

    def _joined(self, layers: Layers) -> Array:
        return np.hstack([layers[name] for name in self.widths_], dtype=np.float64)

    def _compressed(self, x: Array) -> Array:
        scaled = x * self.scale_
        return np.arcsinh(STEEPNESS_AT_ZERO * scaled) + TAIL_SLOPE * scaled

    def _squared_lengths(self, centred: Array) -> Array:
        whitened = centred @ self.whitening_
        return np.einsum("ij,ij->i", whitened, whitened)
