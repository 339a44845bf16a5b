"""Virtual-logit matching (ViM)."""

from typing import ClassVar

import numpy as np
from pydantic import PositiveInt
from scipy.special import logsumexp

from nusa.classifiers.base import Classification
from nusa.classifiers.linear import LinearHead
from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.base import Savable, Size, require_fewer_dimensions
from nusa.detectors.classifier_based import LastLayerDetector
from nusa.support.arrays import Array, float64_batches
from nusa.support.disclosure import Disclosure
from nusa.support.moments import column_means, scatter

# From the authors' code: the principal subspace's dimension, by the least number of features.
PRINCIPAL_DIMENSIONS = {2048: 1000, 768: 512}
RANK_TOLERANCE = 1e-12  # relative to the largest eigenvalue


def principal_dimension(n_features: int) -> int:
    """Return the dimension of the principal subspace that the authors' code uses."""
    for min_features, dimension in PRINCIPAL_DIMENSIONS.items():
        if n_features >= min_features:
            return dimension
    return n_features // 2


class ViM(LastLayerDetector, Savable):
    """Virtual-logit matching. The score is α ‖residual‖ − log Σ exp(logits).

    The residual is the part of x − origin that lies outside the principal subspace of the training
    samples. The origin is −W⁺b, for the classifier's weight W and bias b.

    Departure: the paper's network is not linear. For it, W and b are a least-squares fit of its
    logits on the features.

    Parameters
    ----------
    dimension : int, optional
        Of the principal subspace. By default as in the authors' code; OpenOOD takes 256. If the
        training samples span no more dimensions than this, half of those that they span are taken.

    Attributes
    ----------
    origin_ : ndarray of shape (n_features,)
        −W⁺b.
    residual_space_ : ndarray of shape (n_features, n_features − dimension)
        An orthonormal basis of the complement of the principal subspace.
    alpha_ : ndarray of shape (1,)
        The training samples' mean largest logit, divided by their mean ‖residual‖.
    """

    source = "Wang, Li, Feng and Zhang, 2022"
    tuning_grid: ClassVar = {"dimension": (256, 1000)}
    stored_attributes = ("origin_", "residual_space_", "alpha_")
    disclosure = Disclosure(
        "summaries",
        "The principal subspace of the samples. With more features than samples, that also shows "
        "the samples' span.",
    )

    class Parameters(NetworkHyperparameters):
        """The network's hyperparameters, and the dimension of the principal subspace."""

        dimension: PositiveInt | None = None

    def check_size(self, size: Size) -> None:
        """Also refuse a dimension that leaves no residual."""
        super().check_size(size)
        require_fewer_dimensions(self.parameters.dimension, size.columns)

    def _fit(self, x: Array, y: Array) -> None:
        weight, bias = self._linear_layer(x)
        self.origin_ = -np.linalg.pinv(weight) @ bias

        eigenvalues, eigenvectors = np.linalg.eigh(scatter(x, self.origin_))  # in ascending order
        rank = int((eigenvalues > RANK_TOLERANCE * eigenvalues[-1]).sum())
        dimension = self.parameters.dimension or principal_dimension(x.shape[1])
        if dimension >= rank:  # no residual would be left, and α would divide by rounding errors
            dimension = rank // 2
        self.residual_space_ = np.ascontiguousarray(eigenvectors[:, : x.shape[1] - dimension])

        sum_of_largest_logits = 0.0
        sum_of_residuals = 0.0
        for _, batch in float64_batches(x, values_per_row=len(bias)):
            sum_of_largest_logits += self.classifier_.classify(batch).logits.max(axis=1).sum()
            sum_of_residuals += self._residual_length(batch).sum()
        self.alpha_ = np.array([sum_of_largest_logits / sum_of_residuals])

    def _score_output(self, x: Array, output: Classification) -> Array:
        return self.alpha_ * self._residual_length(x) - logsumexp(output.logits, axis=1)

    def _linear_layer(self, x: Array) -> tuple[Array, Array]:
        """Return W and b: the backbone's, or a least-squares fit to the network's logits."""
        if isinstance(self.classifier_, LinearHead):
            return self.classifier_.last_layer()
        logits = self.classifier_.classify(x).logits
        mean = column_means(x)
        centred = x - mean
        weight = (np.linalg.pinv(centred.T @ centred, hermitian=True) @ (centred.T @ logits)).T
        return weight, logits.mean(axis=0) - weight @ mean

    def _residual_length(self, x: Array) -> Array:
        return np.linalg.norm((x - self.origin_) @ self.residual_space_, axis=1)
