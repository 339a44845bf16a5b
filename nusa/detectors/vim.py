"""Virtual-logit matching (ViM)."""

import numpy as np
from pydantic import PositiveInt
from scipy.special import logsumexp

from nusa.classifiers.base import Classification
from nusa.classifiers.linear import LinearHead
from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.base import Savable
from nusa.detectors.classifier_based import LastLayerDetector
from nusa.support.arrays import Array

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
        Of the principal subspace. By default as in the authors' code.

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
    stored_attributes = ("origin_", "residual_space_", "alpha_")

    class Parameters(NetworkHyperparameters):
        """The network's hyperparameters, and the dimension of the principal subspace."""

        dimension: PositiveInt | None = None

    def _fit(self, x: Array, y: Array) -> None:
        logits = self.classifier_.classify(x).logits
        weight = self._linear_weight(x, logits)
        bias = logits.mean(axis=0) - weight @ x.mean(axis=0)
        self.origin_ = -np.linalg.pinv(weight) @ bias

        shifted = x - self.origin_
        eigenvalues, eigenvectors = np.linalg.eigh(shifted.T @ shifted)  # in ascending order
        rank = int((eigenvalues > RANK_TOLERANCE * eigenvalues[-1]).sum())
        dimension = self.parameters.dimension or principal_dimension(x.shape[1])
        if dimension >= rank:  # no residual would be left, and α would divide by rounding errors
            dimension = rank // 2
        self.residual_space_ = eigenvectors[:, : x.shape[1] - dimension]
        self.alpha_ = np.array([logits.max(axis=1).mean() / self._residual_length(x).mean()])

    def _score_output(self, x: Array, output: Classification) -> Array:
        return self.alpha_ * self._residual_length(x) - logsumexp(output.logits, axis=1)

    def _linear_weight(self, x: Array, logits: Array) -> Array:
        if isinstance(self.classifier_, LinearHead):
            return self.classifier_.weight
        centred = x - x.mean(axis=0)
        return (np.linalg.pinv(centred.T @ centred, hermitian=True) @ (centred.T @ logits)).T

    def _residual_length(self, x: Array) -> Array:
        return np.linalg.norm((x - self.origin_) @ self.residual_space_, axis=1)
