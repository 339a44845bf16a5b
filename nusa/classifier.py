"""NuSA as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nusa.arrays import Array
from nusa.calibration import Calibration
from nusa.detectors.nusa import NuSA
from nusa.errors import InputError
from nusa.scaling import Scaler


class NuSAClassifier(ClassifierMixin, BaseEstimator):
    """The paper's network. `predict` gives known classes; `predict_open` may also refuse a row.

    The parameters are those of the method `nusa`. Columns are standardised unless `standardize`
    is false, because large inputs saturate the sigmoid without any error.
    """

    def __init__(
        self,
        *,
        hidden: int = 32,
        strength: float = 0.1,
        learning_rate: float = 0.01,
        batch_size: int = 25,
        epochs: int = 10,
        min_steps: int = 2000,
        standardize: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.hidden = hidden
        self.strength = strength
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.epochs = epochs
        self.min_steps = min_steps
        self.standardize = standardize
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on known rows. An earlier calibration is dropped."""
        x, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("NuSA needs two or more classes, and the labels hold one class.")
        parameters = self.get_params()
        seed = int(check_random_state(parameters.pop("random_state")).randint(2**31 - 1))
        self.scaler_ = Scaler.fit(x, "standard" if parameters.pop("standardize") else "none")
        self.detector_ = NuSA(seed=seed, **parameters).fit(self.scaler_(x), labels)
        self.calibration_: Calibration | None = None
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest known class of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: ArrayLike) -> Array:
        """The softmax over the known classes."""
        x = self._scaled(X)
        return softmax(self.detector_.logits(x), axis=1)

    def outlier_score(self, X: ArrayLike) -> Array:
        """Layers − Σ ratio; higher is more outlying."""
        x = self._scaled(X)
        return self.detector_.outlier_score(x)

    def calibrate(self, X: ArrayLike, false_alarm_rate: float = 0.05) -> Self:
        """Set the threshold from known rows that `fit` did not see."""
        self.calibration_ = Calibration(self.outlier_score(X), false_alarm_rate)
        return self

    def predict_open(self, X: ArrayLike, outlier: Any = None) -> Array:
        """Algorithm 1: an object array of known classes, with `outlier` for the rows refused."""
        scores = self.outlier_score(X)
        if self.calibration_ is None:
            raise InputError("Call calibrate, with known rows that fit did not see, first.")
        if outlier in self.classes_.tolist():
            raise InputError(f"{outlier!r} is a known class, so it cannot also mark outliers.")
        labels = self.predict(X).astype(object)
        labels[scores > self.calibration_.threshold] = outlier
        return labels

    def _scaled(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return self.scaler_(validate_data(self, X, dtype=np.float64, reset=False))
