"""`OpenSetClassifier`: any scikit-learn classifier, with any method for outliers."""

from typing import Any, Literal

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from nusa.api.base_classifier import BaseOpenSetClassifier, MethodSettings
from nusa.classifiers.base import Classification
from nusa.classifiers.kernel import KernelHead, KernelHyperparameters
from nusa.data.dataset import Dataset
from nusa.detectors.base import Detector
from nusa.detectors.classifier_based import LastLayerDetector, LogitScore
from nusa.detectors.registry import DEFAULT_METHOD
from nusa.io.frames import (
    column_names,
    records_to_frame,
    select_columns,
    to_dense,
)
from nusa.io.libraries import is_pandas, to_pandas
from nusa.parts import wrap_estimator
from nusa.support.arrays import Array
from nusa.support.logger import DEFAULT_LOGGER


class OpenSetClassifier(BaseOpenSetClassifier):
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

    def _settings(self) -> MethodSettings:
        return MethodSettings(
            method=self.method, parameters=self.parameters or {}, scale=self.scale
        )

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
