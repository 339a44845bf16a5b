"""The detector step of the pipeline: encoded samples in, outlier scores out."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from nusa.io.frames import (
    MATRIX_NDIM,
    all_valid,
    as_float_matrix,
    check_labels,
    column_names,
    select_columns,
)
from nusa.io.limits import MAX_CELLS
from nusa.preprocessing.encoder import OUTPUT, FeatureSchema
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array, State, is_large
from nusa.support.config import Hyperparameters
from nusa.support.errors import InputError, UnsuitableError
from nusa.support.logger import ProgressLogger
from nusa.support.optional import explain_missing_libraries
from nusa.support.state import StoresArrays


class Size(NamedTuple):
    """The size of a training set, as `Detector.check_size` receives it."""

    rows: int
    columns: int
    classes: int


class Detector(ABC):
    """Base class of the outlier detectors, which score a sample by how unfamiliar it is.

    A subclass needs `fit` and `outlier_score`. If it also has `predict(x)`, which returns a label
    for each sample, a comparison reports its accuracy. To add a built-in method that a model file
    can hold, see `nusa.detectors.registry` instead.

    Parameters
    ----------
    seed : int, default=0
        The source of all of the detector's randomness, kept as `self.seed`.
    **parameters
        Values for the fields of the class's `Parameters`, kept as `self.parameters`.

    Attributes
    ----------
    source : str
        The publication that the method comes from.
    Parameters : type
        A pydantic model that declares the method's parameters and their defaults.
    tuning_grid : dict of str to tuple
        The values to try for each parameter, where the method is tuned on a validation OOD set.
        A built-in method that OpenOOD has too takes its grid. Empty by default.
    fits_on_validation : bool
        Whether OpenOOD fits the method on the known validation samples, not the training samples.
    stochastic : bool
        Whether the scores depend on the seed. If not, a comparison fits it once for all seeds.
    fits_in_batches : bool
        Whether `fit` reads its samples a batch at a time. It then gets very large features as they
        are stored, perhaps as memory-mapped float32, and the limit on cells does not apply.
    encoder_output : str
        Which of the encoder's named features the detector is given.
    comparable_across_folds : bool
        Whether fits on slightly different samples give scores on the same scale. If not,
        out-of-fold calibration is less exact, and `Model.fit` uses it only where a hold-out would
        be too small.
    min_samples_per_feature_for_folds : int
        With fewer training samples for each feature, the scores change so fast with the number of
        samples that `Model.fit` never calibrates out of fold.
    sample_size_exponent : int
        p, if the scores grow as n_samples ** p. Out-of-fold scores are rescaled by it.
    protects_rare_classes : bool
        Whether calibration takes care to hold the false-alarm rate of rare classes too. `fit` may
        change it.
    revision : int
        Raise it when the same parameters come to give other results, so that a run folder does
        not mix old and new ones.

    Examples
    --------
    >>> import numpy as np
    >>> from nusa import Detector
    >>> class DistanceToMean(Detector):
    ...     def fit(self, x, y):
    ...         self.mean_ = x.mean(axis=0)
    ...         return self
    ...
    ...     def outlier_score(self, x):
    ...         return np.linalg.norm(x - self.mean_, axis=1)
    >>> detector = DistanceToMean().fit(np.array([[0.0], [2.0]]), np.array([0, 1]))
    >>> detector.outlier_score(np.array([[1.0], [5.0]]))
    array([0., 4.])
    """

    source: ClassVar[str] = ""
    Parameters: ClassVar[type[Hyperparameters]] = Hyperparameters
    tuning_grid: ClassVar[dict[str, tuple[Any, ...]]] = {}
    fits_on_validation: ClassVar[bool] = False
    stochastic: ClassVar[bool] = True
    fits_in_batches: ClassVar[bool] = False
    encoder_output: str = OUTPUT
    comparable_across_folds: ClassVar[bool] = True
    min_samples_per_feature_for_folds: ClassVar[int] = 0
    sample_size_exponent: ClassVar[int] = 0
    protects_rare_classes: bool = False
    revision: ClassVar[int] = 1

    seed: int = 0
    parameters: Any

    def __init__(self, *, seed: int = 0, **parameters: Any) -> None:
        self.seed = int(seed)
        self.parameters = self.Parameters.checked(parameters, type(self).__name__)

    @abstractmethod
    def fit(self, x: Array, y: Array) -> Self:
        """Learn from samples of the known classes.

        Parameters
        ----------
        x : ndarray of shape (n_samples, n_features)
            The training samples, as float64.
        y : ndarray of shape (n_samples,)
            Their labels, from 0 to n_classes − 1.

        Returns
        -------
        self
        """

    @abstractmethod
    def outlier_score(self, x: Array) -> Array:
        """Return a finite score for each sample. A higher score is more outlying.

        Parameters
        ----------
        x : ndarray of shape (n_samples, n_features)
            The samples, as float64.

        Returns
        -------
        ndarray of shape (n_samples,)
        """

    def check_size(self, size: Size) -> None:  # noqa: B027 (overriding it is optional)
        """Raise `UnsuitableError` if the method cannot work on a training set of this size.

        A comparison then skips the method, and reports the error's message as the reason.

        Parameters
        ----------
        size : Size
            The numbers of training samples (`rows`), features (`columns`) and `classes`.
        """


class BuiltInDetector(Detector):
    """Base class of the built-in methods, which validates the input as scikit-learn does.

    It takes data frames and labels of any type. A subclass implements `_fit` and `_score`, which
    get finite float64 arrays (but see `fits_in_batches`) and labels from 0 to n_classes − 1.
    """

    # These stay None in a detector that was loaded from a model file, whose schema has them.
    classes_: Array | None = None
    feature_names_in_: list[str] | None = None
    n_features_in_: int | None = None
    _is_fitted = False

    @explain_missing_libraries()
    def fit(self, x: Any, y: Any = None) -> Self:
        """Learn from samples of the known classes. Without `y` they are one class."""
        self._fit(*self._validate_training_data(x, y))
        return self

    @explain_missing_libraries()
    def outlier_score(self, x: Any) -> Array:
        """Return a finite score for each sample. A higher score is more outlying.

        Parameters
        ----------
        x : array-like of shape (n_samples, n_features)
            The samples. A data frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._score(self._validate_samples(x))

    def log_fit(self, schema: Schema, logger: ProgressLogger) -> None:
        """Say what the fit chose or learned that a user should know, naming the schema's columns.

        :meta private:
        """

    @abstractmethod
    def _fit(self, x: Array, y: Array) -> None: ...

    @abstractmethod
    def _score(self, x: Array) -> Array: ...

    def _validate_training_data(self, x: Any, y: Any) -> tuple[Array, Array]:
        self.feature_names_in_ = column_names(x)
        is_kept = self.fits_in_batches and _is_large_float_matrix(x) and all_valid(x)
        samples = x if is_kept else as_float_matrix(x)
        n_samples, self.n_features_in_ = samples.shape
        labels = np.zeros(n_samples, int) if y is None else check_labels(y, n_samples)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        self.check_size(
            Size(rows=n_samples, columns=self.n_features_in_, classes=len(self.classes_))
        )
        self._is_fitted = True
        return samples, class_indices

    def _validate_samples(self, x: Any) -> Array:
        if not self._is_fitted:
            raise InputError(f"This {type(self).__name__} is not fitted. Call fit first.")
        return as_float_matrix(select_columns(x, self.feature_names_in_), self.n_features_in_)


class Savable(BuiltInDetector, StoresArrays):
    """A built-in detector that a model file can hold.

    `stored_attributes` must name every fitted attribute that `_score` reads, and each must be an
    array. `Model.fit` keeps only those.

    Examples
    --------
    >>> class DistanceToMean(Savable):
    ...     stochastic = False
    ...     stored_attributes = ("mean_",)
    ...
    ...     def _fit(self, x, y):
    ...         self.mean_ = x.mean(axis=0)
    ...
    ...     def _score(self, x):
    ...         return np.linalg.norm(x - self.mean_, axis=1)
    """

    def restore(self, state: State) -> None:
        """Take the arrays that `state()` returned, in place of fitting."""
        super().restore(state)
        self._is_fitted = True


class LearnsFromOutliers(Savable):
    """A detector that is fitted on the labels 0 (known) and 1 (outlier), not on the classes."""

    def _validate_training_data(self, x: Any, y: Any) -> tuple[Array, Array]:
        validated = super()._validate_training_data(x, y)
        if self.classes_ is None or self.classes_.tolist() != [0, 1]:
            raise InputError(
                "The labels must be 0 for known samples and 1 for outliers, with both."
            )
        return validated


class UsesFeatureSchema(BuiltInDetector):
    """A detector that treats each kind of feature in its own way."""

    @abstractmethod
    def use_feature_schema(self, feature_schema: FeatureSchema) -> None:
        """Take the encoder's description of the features, before `encoder_output` is read."""


@runtime_checkable
class Classifies(Protocol):
    """A detector that also predicts classes."""

    def predict(self, x: Array) -> Array:
        """Return the likeliest known class of each sample."""


@runtime_checkable
class HasClassicalThreshold(Protocol):
    """A detector whose source gives a rule for its threshold."""

    def classical_threshold(self, false_alarm_rate: float) -> float:
        """Return the fitted detector's threshold by that rule."""


@runtime_checkable
class HasReference(Protocol):
    """A detector with a slower reference implementation, which it is tested against."""

    def reference(self) -> Detector:
        """Return an unfitted detector that gives the same scores through PyOD or autograd."""


def _is_large_float_matrix(x: Any) -> bool:
    is_matrix = isinstance(x, np.ndarray) and x.ndim == MATRIX_NDIM
    return is_matrix and x.dtype.kind == "f" and is_large(x)


def require_samples(size: Size, more_than: int) -> None:
    """Raise `UnsuitableError` unless there are more training samples than `more_than`."""
    if size.rows <= more_than:
        raise UnsuitableError(
            f"It needs more than {more_than:,} training samples, and there are {size.rows:,}."
        )


def require_fewer_dimensions(dimension: int | None, n_features: int) -> None:
    """Raise `UnsuitableError` if a principal subspace of this dimension is the whole space."""
    if dimension is not None and dimension >= n_features:
        raise UnsuitableError(
            f"Its dimension, {dimension:,}, must be below the number of features, {n_features:,}."
        )


def require_room_for_copy(n_samples: int, n_features: int) -> None:
    """Raise `UnsuitableError` if training samples of this shape are too many to copy."""
    if n_samples * n_features > MAX_CELLS:
        raise UnsuitableError(
            f"It needs all {n_samples * n_features:,} training values in memory, and the limit "
            f"is {MAX_CELLS:,}. Use a subset."
        )
