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
        It is fitted in place. Without `predict_proba` its logits and confidence are NaN.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, x: Array, y: Array) -> Self:
        """Fit the estimator."""
        self.estimator.fit(x, y)
        return self

    def forward(self, x: Array) -> Classification:
        """Return the estimator's classes, with the logarithms of its probabilities as logits."""
        predicted = np.asarray(self.estimator.predict(x))
        if not hasattr(self.estimator, "predict_proba"):
            return Classification(predicted=predicted, logits=np.full((len(x), 1), np.nan))
        with np.errstate(divide="ignore"):  # a probability of 0 is a logit of −∞
            logits = np.log(self.estimator.predict_proba(x))
        return Classification(predicted=predicted, logits=logits)
