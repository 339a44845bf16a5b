"""One-class support vector machine."""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Savable
from nusa.support.arrays import Array, apply_in_batches
from nusa.support.config import Hyperparameters
from nusa.support.disclosure import Disclosure


class OCSVM(Adapter, Savable):
    """One-class support vector machine with an RBF kernel.

    Source: Schölkopf et al. (2001), fitted by PyOD. With support vectors xᵢ::

        score(x) = offset − Σᵢ αᵢ exp(−γ ‖x − xᵢ‖²)

    The αᵢ sum to ν · n_samples, so the scores grow with the number of training samples. A saved
    detector scores without PyOD.

    Parameters
    ----------
    nu : float, default=0.5
        ν, an upper bound on the share of training samples with a positive score.
    gamma : float or "auto", default="auto"
        γ. "auto" means 1 / n_features.

    Attributes
    ----------
    support_vectors_ : array of shape (n_support, n_features)
        The support vectors xᵢ.
    dual_coef_ : array of shape (n_support,)
        The dual coefficients αᵢ.
    offset_ : array of shape (1,)
        The constant term.
    """

    source = "Schölkopf et al., 2001 (PyOD)"
    pyod_class = "ocsvm.OCSVM"
    stochastic = False
    comparable_across_folds = False
    sample_size_exponent = 1
    stored_attributes = ("support_vectors_", "dual_coef_", "offset_")
    disclosure = Disclosure(
        "samples",
        "The support vectors: training samples, as encoded features.",
    )

    class Parameters(Hyperparameters):
        """The parameters of `OCSVM`."""

        nu: float = Field(default=0.5, gt=0, lt=1)
        gamma: PositiveFloat | Literal["auto"] = "auto"

    def gamma(self, n_columns: int) -> float:
        """Return γ for data with this many columns."""
        return 1 / n_columns if self.parameters.gamma == "auto" else self.parameters.gamma

    def _fit(self, x: Array, y: Array) -> None:
        super()._fit(x, y)
        self.support_vectors_ = self.estimator_.support_vectors_
        self.dual_coef_ = self.estimator_.dual_coef_[0]
        self.offset_ = -self.estimator_.intercept_

    def _score(self, x: Array) -> Array:
        if self.estimator_ is None:  # loaded from a file
            return self._score_from_support_vectors(x)
        return super()._score(x)

    def _score_from_support_vectors(self, x: Array) -> Array:
        from sklearn.metrics.pairwise import rbf_kernel

        gamma = self.gamma(x.shape[1])
        # rbf_kernel gets distances from a matrix product, which is inexact far from the origin.
        centre = self.support_vectors_.mean(axis=0)
        centred_support = self.support_vectors_ - centre

        def kernel_sum(batch: Array) -> Array:
            return rbf_kernel(batch - centre, centred_support, gamma=gamma) @ self.dual_coef_

        return self.offset_ - apply_in_batches(
            kernel_sum, x, values_per_row=len(self.support_vectors_)
        )

    def classical_threshold(self, false_alarm_rate: float) -> float:
        """Return the score that a share `false_alarm_rate` of the training samples exceed."""
        return float(np.quantile(self.estimator_.decision_scores_, 1 - false_alarm_rate))
