"""Virtual-logit matching."""

import numpy as np
from pydantic import PositiveInt
from scipy.special import logsumexp

from nusa.classifiers.linear import LinearHead
from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.on_head import LogitDetector, SavedWithHead
from nusa.support.arrays import Array


def principal_dimension(n_columns: int) -> int:
    """The size of the principal subspace in the authors' code."""
    return 1000 if n_columns >= 2048 else 512 if n_columns >= 768 else n_columns // 2


class ViM(LogitDetector, SavedWithHead):
    """α ‖residual‖ − log Σ exp(logit), with the residual outside the principal subspace.

    α brings the mean residual of the training rows to their mean largest logit. The subspace is
    that of the features that feed the head. Departure: the source's origin −W⁺b needs a linear
    classifier, so for the plain net W and b are
    the least-squares fit of the net's logits on those features.
    """

    source = "Wang, Li, Feng and Zhang, 2022"
    fitted = ("origin", "residual_space", "alpha")

    class Parameters(NetworkHyperparameters):
        dimension: PositiveInt | None = None  # of the principal subspace

    def _fit(self, x: Array, y: Array) -> None:
        logits, mean = self.head.logits(x), x.mean(0)
        centred = x - mean
        if isinstance(self.head, LinearHead):
            linear = self.head.weight
        else:
            linear = (np.linalg.pinv(centred.T @ centred, hermitian=True) @ (centred.T @ logits)).T
        self.origin = -np.linalg.pinv(linear) @ (logits.mean(0) - linear @ mean)
        shifted = x - self.origin
        moments, directions = np.linalg.eigh(shifted.T @ shifted)
        # The training rows must leave a residual, or α is a division by rounding errors.
        rank = int((moments > 1e-12 * moments[-1]).sum())
        dimension = self.parameters.dimension or principal_dimension(x.shape[1])
        if dimension >= rank:
            dimension = rank // 2
        self.residual_space = directions[:, : x.shape[1] - dimension]
        self.alpha = np.array([logits.max(1).mean() / self._residual(x).mean()])

    def _score(self, x: Array) -> Array:
        return self.alpha * self._residual(x) - logsumexp(self.head.logits(x), axis=1)

    def _residual(self, x: Array) -> Array:
        return np.linalg.norm((x - self.origin) @ self.residual_space, axis=1)
