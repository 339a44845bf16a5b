"""Base class of the open-set classifiers with scikit-learn's interface."""

import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from nusa.api.reading import read_dataset
from nusa.calibration.calibrator import ConformalCalibrator
from nusa.classifiers.base import Classification
from nusa.data.batch import Batch
from nusa.data.dataset import Dataset
from nusa.detectors.base import Detector, LearnsFromOutliers
from nusa.fitting import ModelConfig
from nusa.io.frames import (
    check_labels,
    column_names,
    is_frame,
    records_to_frame,
    to_dense,
)
from nusa.io.libraries import to_pandas
from nusa.io.options import DataOptions
from nusa.pipeline import OpenSetPipeline
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger
from nusa.support.optional import explain_missing_libraries

SEED_LIMIT = 2**31


class _LoggerWithoutHints(ProgressLogger):
    """Logs what became of a frame's columns, without naming options that a classifier lacks."""

    def warning(self, message: str) -> None:
        DEFAULT_LOGGER.warning(re.sub(r" (Pass )?[a-z_]+=.*", "", message))


class MethodSettings(NamedTuple):
    """What a classifier's own parameters mean for the pipeline."""

    method: str
    parameters: dict[str, Any]
    scale: str


class BaseOpenSetClassifier(ClassifierMixin, BaseEstimator, ABC):
    """An `OpenSetPipeline` behind scikit-learn's interface and input validation."""

    random_state: int | np.random.RandomState | None

    @explain_missing_libraries()
    def fit(self, X: Any, y: Any) -> Self:
        """Train on samples of the known classes. An earlier calibration is dropped.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A data frame may have categories and missing values.
        y : array-like of shape (n_samples,)
            The labels.

        Returns
        -------
        self
        """
        method, parameters, scale = self._settings()
        settings = {"method": method, "parameters": parameters, "seed": self._seed()}
        config = ModelConfig.checked(settings, type(self).__name__)
        data, class_indices = self._read_training_data(X, y, scale)
        detector = config.new_detector(data.classes.values)
        if isinstance(detector, LearnsFromOutliers):
            raise InputError(f"{method} learns from outliers, so only nusa.Model takes it.")
        self.pipeline_ = OpenSetPipeline(
            schema=data.schema,
            classifier=self._pipeline_classifier(detector, data),
            detector=detector,
            scale=data.scale,
        )
        self.pipeline_.fit(Batch(data.parts["train"].x), class_indices)
        self._fit_estimator(X, data, class_indices)
        return self

    def calibrate(self, X: Any, false_alarm_rate: float = 0.05, per_class: bool = False) -> Self:
        """Set the threshold and the range guard from known samples that `fit` did not see.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Samples of the known classes: at least 1 / false_alarm_rate − 1 of them.
        false_alarm_rate : float, default=0.05
            The share of known samples that `predict_open` may refuse.
        per_class : bool, default=False
            Give each predicted class its own threshold.

        Returns
        -------
        self
        """
        samples = self._read(X)
        self.pipeline_.calibrator = ConformalCalibrator(false_alarm_rate, per_class)
        self.pipeline_.calibrate(samples, external=self._estimator_answer(X))
        return self

    def predict(self, X: Any) -> Array:
        """Return the likeliest known class of each sample, even of an outlier.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each known class, given that the sample is of one of them.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        samples = self._read(X)
        _, classification = self.pipeline_.forward(samples)
        assert classification is not None
        return softmax(classification.logits, axis=1)

    def predict_open(self, X: Any, outlier: Any = None) -> Array:
        """Return each sample's known class, or `outlier` if it is of none. Needs `calibrate`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The samples.
        outlier : object, default=None
            The label for outliers. It must not be a known class.

        Returns
        -------
        ndarray of object, of shape (n_samples,)
        """
        check_is_fitted(self)
        calibrator = self.pipeline_.fitted_calibrator()
        if outlier in self.classes_.tolist():
            raise InputError(f"{outlier!r} is a known class, so it cannot also mark outliers.")
        raw, _ = self.pipeline_.raw_scores(self._read(X), self._estimator_answer(X))
        labels = self.classes_[raw.predicted].astype(object)
        labels[calibrator.predict(raw).outlier] = outlier
        return labels

    def outlier_score(self, X: Any) -> Array:
        """Return the detector's uncalibrated score of each sample. Higher is more outlying.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        samples = self._read(X)
        scores, _ = self.pipeline_.forward(samples, self._estimator_answer(X))
        return scores

    def __sklearn_tags__(self) -> Tags:
        """Tell scikit-learn that a sparse matrix is accepted."""
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _settings(self) -> MethodSettings: ...

    def _pipeline_classifier(self, detector: Detector, data: Dataset) -> Any:
        """Return the pipeline's parameter `classifier`."""
        return "auto"

    def _fit_estimator(self, X: Any, data: Dataset, class_indices: Array) -> None:
        """Fit the user's estimator, if there is one."""

    def _estimator_answer(self, X: Any) -> Classification | None:
        """Return the classes and the logits from the user's estimator, if there is one."""
        return None

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state) % SEED_LIMIT
        return int(check_random_state(self.random_state).randint(SEED_LIMIT - 1))

    def _read_training_data(self, X: Any, y: Any, scale: str) -> tuple[Dataset, Array]:
        """Validate as scikit-learn does, and return the data and each sample's class index."""
        options: dict[str, Any] = {"scale": scale}
        X = to_pandas(records_to_frame(to_dense(X)))
        y = to_pandas(y)
        if is_frame(X):
            X, y = validate_data(self, X, y, skip_check_array=True)
            y = check_labels(column_or_1d(y, warn=True), len(X))
            # As a step of a scikit-learn pipeline, it must use every numeric column it is given.
            options["keep"] = column_names(X)
        else:
            if isinstance(y, list | tuple):  # scikit-learn would turn a NaN among text into "nan"
                check_labels(y, len(y))
            X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        checked = DataOptions.checked(options, type(self).__name__)
        return read_dataset(X, checked, y, "cpu", _LoggerWithoutHints()), class_indices

    def _read(self, X: Any) -> Batch:
        check_is_fitted(self)
        schema = self.pipeline_.schema_
        if schema.kind == "array":
            X = Batch(validate_data(self, to_dense(X), dtype=np.float64, reset=False))
        return self.pipeline_.read(X)
