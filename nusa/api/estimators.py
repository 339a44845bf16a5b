"""Open-set classifiers with scikit-learn's interface."""

import re
from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from nusa.api.reading import read_dataset
from nusa.calibration.calibrator import ConformalCalibrator
from nusa.classifiers.base import Classification
from nusa.classifiers.kernel import KernelHead, KernelHyperparameters
from nusa.data.dataset import Dataset
from nusa.data.reader import Batch
from nusa.detectors.base import Detector, LearnsFromOutliers
from nusa.detectors.classifier_based import LastLayerDetector, LogitScore
from nusa.detectors.registry import DEFAULT_METHOD
from nusa.fitting import ModelConfig
from nusa.io.frames import (
    check_labels,
    column_names,
    is_frame,
    records_to_frame,
    select_columns,
    to_dense,
)
from nusa.io.libraries import is_pandas, to_pandas
from nusa.io.options import DataOptions
from nusa.parts import wrap_estimator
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


class _Settings(NamedTuple):
    method: str
    parameters: dict[str, Any]
    scale: str


class _BaseOpenSetClassifier(ClassifierMixin, BaseEstimator, ABC):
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
        if self.pipeline_.calibrator_ is None:
            raise InputError("Call calibrate first, with known samples that fit did not see.")
        if outlier in self.classes_.tolist():
            raise InputError(f"{outlier!r} is a known class, so it cannot also mark outliers.")
        raw, _ = self.pipeline_.raw_scores(self._read(X), self._estimator_answer(X))
        labels = self.classes_[raw.predicted].astype(object)
        labels[self.pipeline_.calibrator_.predict(raw).outlier] = outlier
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
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _settings(self) -> _Settings: ...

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


class NuSAClassifier(_BaseOpenSetClassifier):
    """The network and the outlier score of the NuSA paper, as a scikit-learn classifier.

    The network has one sigmoid hidden layer. It is trained to keep known samples out of its layers'
    null spaces, and a sample's share in those null spaces is its outlier score.

    Parameters
    ----------
    hidden : int, "auto" or "classes", default="auto"
        The number of hidden units. "auto" is 32, or twice the number of classes if that is more.
    strength : float, default=0.1
        The weight λ of the NuSA term in the loss.
    learning_rate : float, default=0.01
        Adam's learning rate.
    batch_size : int, default=25
        The number of samples in each step.
    epochs : int, default=10
        The least number of passes over the samples.
    min_steps : int, default=2000
        The least number of steps, so that small data gets more epochs.
    standardize : bool, default=True
        Standardize the columns. Large inputs would saturate the sigmoid.
    random_state : int, RandomState or None, default=0
        Decides the initial weights and the order of the batches.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The known classes.
    pipeline_ : OpenSetPipeline
        The fitted parts.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from nusa import NuSAClassifier
    >>> x, y = load_digits(return_X_y=True)
    >>> classifier = NuSAClassifier().fit(x[:1200], y[:1200]).calibrate(x[1200:])
    >>> classifier.predict_open([x[0], 100 * x[0]], outlier=-1).tolist()
    [0, -1]
    """

    def __init__(
        self,
        *,
        hidden: int | Literal["auto", "classes"] = "auto",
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

    def _settings(self) -> _Settings:
        parameters = self.get_params()
        del parameters["random_state"]
        scale = "standard" if parameters.pop("standardize") else "none"
        return _Settings(method="nusa", parameters=parameters, scale=scale)


class OpenSetClassifier(_BaseOpenSetClassifier):
    """Any scikit-learn classifier for the known classes, and any method for "none of them".

    Parameters
    ----------
    estimator : scikit-learn classifier, optional
        Predicts the known classes. By default the kernel head does. If `X` is a data frame with
        categories or missing values, an estimator that is or holds a `Pipeline` gets the frame, and
        any other gets the encoded features.
    method : str, default="nusa-auto"
        The detector, as `nusa methods` lists it. "msp" reads the estimator's `predict_proba`, and
        "max-logit" and "energy" its `decision_function`.
    parameters : dict, optional
        The method's own parameters, such as `{"n_neighbors": 10}`.
    scale : {"auto", "none", "standard"}, default="auto"
        Whether the detector's features are standardized. "auto" does so unless they look like an
        embedding.
    random_state : int, RandomState or None, default=0
        Decides the randomness of the detector and of the kernel head.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The known classes.
    pipeline_ : OpenSetPipeline
        The fitted parts.
    estimator_ : scikit-learn classifier
        The fitted clone of `estimator`, if one was given.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from nusa import OpenSetClassifier
    >>> x, y = load_digits(return_X_y=True)
    >>> classifier = OpenSetClassifier(RidgeClassifier(), method="knn")
    >>> classifier = classifier.fit(x[:1200], y[:1200]).calibrate(x[1200:])
    >>> classifier.predict_open([x[0], 100 * x[0]], outlier=-1).tolist()
    [0, -1]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str = DEFAULT_METHOD,
        parameters: dict[str, Any] | None = None,
        scale: Literal["auto", "none", "standard"] = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.parameters = parameters
        self.scale = scale
        self.random_state = random_state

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
        if self.estimator is None:
            return super().predict(X)
        estimator_input = self._estimator_input(X)
        return self.estimator_.predict(estimator_input)

    @available_if(lambda self: self.estimator is None or hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each known class, if the estimator gives probabilities.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        if self.estimator is None:
            return super().predict_proba(X)
        estimator_input = self._estimator_input(X)
        return self.estimator_.predict_proba(estimator_input)

    def _settings(self) -> _Settings:
        return _Settings(method=self.method, parameters=self.parameters or {}, scale=self.scale)

    def _pipeline_classifier(self, detector: Detector, data: Dataset) -> Any:
        if self.estimator is not None:
            wrap_estimator(self.estimator, detector)  # refuses one without the logits it needs
            if isinstance(detector, LastLayerDetector) and not isinstance(detector, LogitScore):
                DEFAULT_LOGGER.warning(
                    f"{self.method} needs a last layer, so it reads a small network of its own, "
                    "not the estimator. msp, max-logit and energy read the estimator."
                )
            return "external"  # it stays outside the pipeline, since it may want the frame
        if self.method in (DEFAULT_METHOD, "nusa-kernel"):
            return "auto"
        defaults = KernelHyperparameters().resolved(len(self.classes_), data.scale == "embedding")
        return KernelHead(defaults, detector.seed)

    def _fit_estimator(self, X: Any, data: Dataset, class_indices: Array) -> None:
        if self.estimator is None:
            return
        nested = [self.estimator, *self.estimator.get_params().values()]
        does_own_preprocessing = any(isinstance(part, Pipeline) for part in nested)
        is_all_numbers = (
            data.schema.n_features == self.n_features_in_
            and not data.schema.categorical
            and np.isfinite(data.parts["train"].x).all()
        )
        self._estimator_takes_encoded = not (is_all_numbers or does_own_preprocessing)
        self._training_columns = column_names(X)
        self._was_fitted_on_pandas = is_pandas(records_to_frame(X))
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(self._estimator_input(X), self.classes_[class_indices])

    def _estimator_answer(self, X: Any) -> Classification | None:
        if self.estimator is None:
            return None
        estimator_input = self._estimator_input(X)
        predicted = np.searchsorted(self.classes_, self.estimator_.predict(estimator_input))
        logits = np.full((len(predicted), 1), np.nan)
        if isinstance(detector := self.pipeline_.detector_, LogitScore):
            logits = wrap_estimator(self.estimator_, detector).logits(estimator_input)
        return Classification(predicted=predicted, logits=logits)

    def _estimator_input(self, X: Any) -> Any:
        samples = self._read(X)
        if self._estimator_takes_encoded:
            return self.pipeline_.encoder_.transform(samples.x)
        if not self._training_columns:
            return check_array(to_dense(X), dtype=np.float64)
        frame = select_columns(X, self._training_columns)
        return to_pandas(frame) if self._was_fitted_on_pandas else frame
