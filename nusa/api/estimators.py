"""Open-set classifiers for scikit-learn."""

import re
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from nusa.api.reading import read_dataset
from nusa.calibration.calibrator import Judged, Rule
from nusa.calibration.conformal import flagged_ranks
from nusa.calibration.range_guard import Extent, Sightings, fold_sightings
from nusa.data.dataset import Dataset
from nusa.data.reader import Reader
from nusa.detectors.base import LearnsFromOutliers
from nusa.detectors.on_head import ClassifierDetector
from nusa.detectors.registry import DEFAULT_METHOD, detector_class
from nusa.fitting import ModelConfig, Recipe
from nusa.io.frames import by_name, column_names, is_frame, label_array
from nusa.io.options import DataOptions
from nusa.pipeline import Stage
from nusa.preprocessing.column_encoder import Encoding
from nusa.splitting.policy import describe_dropped_duplicates
from nusa.support.arrays import Array, duplicate_ids, row_hashes
from nusa.support.errors import InputError
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger


class _ColumnNotes(ProgressLogger):
    """Says what became of a frame's columns, without the options, which a classifier lacks."""

    def warning(self, message: str) -> None:
        DEFAULT_LOGGER.warning(re.sub(r" [a-z_]+=.*", "", message))


class _OpenSet(ClassifierMixin, BaseEstimator, ABC):
    """`predict` gives known classes; after `calibrate`, `predict_open` may also refuse a row."""

    random_state: int | np.random.RandomState | None

    @abstractmethod
    def _method(self) -> tuple[str, dict[str, Any], str]:
        """The method, its parameters and the option `scale`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Train on known rows. An earlier calibration is dropped."""
        method, parameters, scale = self._method()
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        values = {"method": method, "parameters": parameters, "seed": int(seed) % 2**31}
        choice = ModelConfig.checked(values, type(self).__name__)
        if issubclass(detector_class(method), LearnsFromOutliers):
            raise InputError(f"{method} learns from outliers, so only nusa.Model takes it.")
        data, labels = self._training_data(X, y, scale)
        x, embeddings = data.parts["train"].x, data.scale == "embedding"
        recipe = Recipe(choice, Encoding(data.schema, data.scale), data.classes.values)
        self.inputs_, self.embeddings_ = Reader(data.schema), embeddings
        self.stage_ = recipe.fit(x, labels, classify=False).stage
        self._fit_classifier(recipe, X, x, labels)
        self.extent_ = Extent(x, data.schema, embeddings)
        self.sightings_ = fold_sightings(x, duplicate_ids(x), data.schema, embeddings)
        self.hashes_ = np.unique(row_hashes(x))
        self.rule_: Rule | None = None
        return self

    def predict(self, X: Any) -> Array:
        """The likeliest known class of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> Array:
        """The probability of each known class."""
        x = self._coded(X)
        encoder, detector = self.classifier_
        assert isinstance(detector, ClassifierDetector)
        return softmax(detector.logits(encoder(x)), axis=1)

    def outlier_score(self, X: Any) -> Array:
        """The method's own score; higher is more outlying."""
        x = self._coded(X)
        return self.stage_.scores(x)

    def calibrate(self, X: Any, false_alarm_rate: float = 0.05, per_class: bool = False) -> Self:
        """Set the threshold and the guard from known rows that `fit` did not see."""
        x = self._coded(X)
        if not (new := ~np.isin(row_hashes(x), self.hashes_)).all():
            DEFAULT_LOGGER.warning(
                describe_dropped_duplicates(int((~new).sum()), len(x), "calibration")
            )
        flagged_ranks(int(new.sum()), false_alarm_rate)
        seen = Sightings.joined(
            [self.extent_.sightings(x[new], -1 - duplicate_ids(x[new])), self.sightings_]
        )
        self.guard_ = self.extent_.guard(seen, false_alarm_rate, np.ones(2))[0]
        judged = Judged(*(values[new] for values in self._judged(X)))
        self.rule_ = Rule.fit(
            judged, len(self.classes_), false_alarm_rate, per_class, embeddings=self.embeddings_
        )
        return self

    def predict_open(self, X: Any, outlier: Any = None) -> Array:
        """Algorithm 1: an object array of known classes, with `outlier` for the rows refused."""
        check_is_fitted(self)
        if self.rule_ is None:
            raise InputError("Call calibrate, with known rows that fit did not see, first.")
        if outlier in self.classes_.tolist():
            raise InputError(f"{outlier!r} is a known class, so it cannot also mark outliers.")
        judged = self._judged(X)
        labels = self.classes_[judged.nearest].astype(object)
        labels[self.rule_.verdict(judged).outlier] = outlier
        return labels

    def _fit_classifier(self, recipe: Recipe, X: Any, x: Array, labels: Array) -> None:
        self.classifier_ = self.stage_

    def _training_data(self, X: Any, y: Any, scale: str) -> tuple[Dataset, Array]:
        options: dict[str, Any] = {"scale": scale}
        if is_frame(X):
            X, y = validate_data(self, X, y, skip_check_array=True)
            y = label_array(column_or_1d(y, warn=True), len(X))
            # A step of a pipeline takes the numbers that it is given.
            options["keep"] = column_names(X)
        else:
            if isinstance(y, list | tuple):  # scikit-learn would take a NaN among text for text
                label_array(y, len(y))
            X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        checked = DataOptions.checked(options, type(self).__name__)
        data = read_dataset(X, checked, y, "cpu", _ColumnNotes())
        return data, labels

    def _coded(self, X: Any) -> Array:
        check_is_fitted(self)
        if not self.inputs_.schema.names:
            return validate_data(self, X, dtype=np.float64, reset=False)
        return self.inputs_.read_all(X).x

    def _judged(self, X: Any) -> Judged:
        x, nearest = self._coded(X), np.searchsorted(self.classes_, self.predict(X))
        return Judged(self.stage_.scores(x), nearest, self.guard_.distance(x))


class NuSAClassifier(_OpenSet):
    """The paper's network and score.

    The parameters are those of the method `nusa`. Columns are standardised unless `standardize`
    is false, because large inputs saturate the sigmoid without any error.
    """

    def __init__(
        self,
        *,
        hidden: int | str = "auto",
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

    def _method(self) -> tuple[str, dict[str, Any], str]:
        parameters = self.get_params()
        del parameters["random_state"]
        return "nusa", parameters, "standard" if parameters.pop("standardize") else "none"


class OpenSetClassifier(_OpenSet):
    """Any scikit-learn classifier for the classes, and any method for "none of them".

    Without an `estimator`, the classes come from the kernel head.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str = DEFAULT_METHOD,
        parameters: dict[str, Any] | None = None,
        scale: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.parameters = parameters
        self.scale = scale
        self.random_state = random_state

    def predict(self, X: Any) -> Array:
        if self.estimator is None:
            return super().predict(X)
        rows = self._for_estimator(X)
        return self.estimator_.predict(rows)

    @available_if(lambda self: self.estimator is None or hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        if self.estimator is None:
            return super().predict_proba(X)
        rows = self._for_estimator(X)
        return self.estimator_.predict_proba(rows)

    def _method(self) -> tuple[str, dict[str, Any], str]:
        return self.method, self.parameters or {}, self.scale

    def _fit_classifier(self, recipe: Recipe, X: Any, x: Array, labels: Array) -> None:
        if self.estimator is None:
            self.classifier_ = self.stage_
            if self.method != DEFAULT_METHOD:
                head = recipe.detector(DEFAULT_METHOD, {})
                self.classifier_ = Stage.fit(head, recipe.encoding, x, labels)
            return
        # A pipeline does its own preprocessing. Anything else gets categories and gaps encoded.
        parts = [self.estimator, *self.estimator.get_params().values()]
        schema = recipe.encoding.schema
        whole = schema.n_features == self.n_features_in_
        plain = whole and not schema.categorical and np.isfinite(x).all()
        self.encodes_ = not plain and not any(isinstance(part, Pipeline) for part in parts)
        self.columns_ = column_names(X)
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(self._for_estimator(X), self.classes_[labels])

    def _for_estimator(self, X: Any) -> Any:
        x = self._coded(X)
        if self.encodes_:
            return self.stage_.encoder(x)
        return by_name(X, self.columns_) if self.columns_ else x
