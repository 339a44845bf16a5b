"""A user's scikit-learn classifier as the classifier step of the pipeline."""

from typing import Any, Self

import numpy as np

from nusa.classifiers.base import Classification, Classifier
from nusa.support.arrays import Array


class EstimatorClassifier(Classifier[Classification]):
    """Wraps any object with `fit(x, y)` and `predict(x)`.

    Parameters
    ----------
    estimator : estimator
        It is fitted in place.
    use_decision_function : bool, default=False
        Take its `decision_function` as the logits. By default they are the logarithms of its
        `predict_proba`, or NaN if it has none.
    """

    def __init__(self, estimator: Any, use_decision_function: bool = False) -> None:
        self.estimator = estimator
        self.use_decision_function = use_decision_function

    def fit(self, x: Array, y: Array) -> Self:
        """Fit the estimator."""
        self.estimator.fit(x, y)
        return self

    def forward(self, x: Array) -> Classification:
        """Return the estimator's classes and logits."""
        return Classification(
            predicted=np.asarray(self.estimator.predict(x)), logits=self.logits(x)
        )

    def logits(self, x: Any) -> Array:
        """Return the estimator's logits, of shape (n_samples, n_classes)."""
        if self.use_decision_function:
            decisions = np.asarray(self.estimator.decision_function(x), np.float64)
            if decisions.ndim == 1:  # for two classes it is the difference of their logits
                return np.column_stack([-decisions / 2, decisions / 2])
            return decisions
        if not hasattr(self.estimator, "predict_proba"):
            return np.full((len(x), 1), np.nan)
        with np.errstate(divide="ignore"):  # a probability of 0 is a logit of −∞
            return np.log(self.estimator.predict_proba(x))
