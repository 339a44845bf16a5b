"""One-class support vector machine."""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Savable
from nusa.support.arrays import Array, apply_in_batches
from nusa.support.config import Hyperparameters


class OCSVM(Adapter, Savable):
    """offset − Σ αᵢ exp(−γ ‖x − xᵢ‖²). Restored, it scores without PyOD.

    The classical threshold is the percentile of the training scores that the rate asks for.
    """

    source = "Schölkopf et al., 2001 (PyOD)"
    path = "ocsvm.OCSVM"
    stochastic = False
    steady, growth = False, 1
    fitted = ("support", "coefficients", "offset")

    class Parameters(Hyperparameters):
        nu: float = Field(default=0.5, gt=0, lt=1)
        gamma: PositiveFloat | Literal["auto"] = "auto"  # auto: 1 / columns

    def gamma(self, n_columns: int) -> float:
        return 1 / n_columns if self.parameters.gamma == "auto" else self.parameters.gamma

    def _fit(self, x: Array, y: Array) -> None:
        super()._fit(x, y)
        self.support = self.estimator.support_vectors_
        self.coefficients = self.estimator.dual_coef_[0]
        self.offset = -self.estimator.intercept_

    def _score(self, x: Array) -> Array:
        if self.estimator is not None:
            return super()._score(x)
        from sklearn.metrics.pairwise import rbf_kernel

        centre, gamma = self.support.mean(0), self.gamma(x.shape[1])
        support = self.support - centre  # the kernel's matrix product is inexact far from zero

        def expansion(rows: Array) -> Array:
            return rbf_kernel(rows - centre, support, gamma) @ self.coefficients

        return self.offset - apply_in_batches(expansion, x, len(support))

    def classical_threshold(self, false_alarm_rate: float) -> float:
        return float(np.quantile(self.estimator.decision_scores_, 1 - false_alarm_rate))
