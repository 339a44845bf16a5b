"""What every method provides, and the types that say what else one can do."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from nusa.io.frames import by_name, column_names, label_array, number_rows
from nusa.support.arrays import Array, State
from nusa.support.config import Hyperparameters
from nusa.support.errors import InputError, UnsuitableError


class Size(NamedTuple):
    """Of the rows that a detector is to be fitted on."""

    rows: int
    columns: int
    classes: int


class Detector(ABC):
    """Scores rows by how unlike the training rows they are.

    A subclass needs `fit` and `outlier_score`. Rows are float64 arrays (rows, columns), labels
    are 0..k-1, and all randomness comes from `self.seed`.
    """

    source: ClassVar[str] = ""
    Parameters: ClassVar[type[Hyperparameters]] = Hyperparameters
    stochastic: ClassVar[bool] = True  # otherwise one result serves every seed
    centred: ClassVar[bool] = True  # whether scaling may subtract the mean
    # Whether fits on slightly different rows give scores on one scale, as folds must.
    steady: ClassVar[bool] = True
    growth: ClassVar[int] = 0  # the power of the number of training rows that its scores follow
    # Raised when the same parameters come to give other results, so that stores keep them apart.
    revision: ClassVar[int] = 1

    seed: int = 0
    parameters: Any

    def __init__(self, *, seed: int = 0, **parameters: Any) -> None:
        self.seed = int(seed)
        self.parameters = self.Parameters.checked(parameters, type(self).__name__)

    @abstractmethod
    def fit(self, x: Array, y: Array) -> Self:
        """Learn from known rows."""

    @abstractmethod
    def outlier_score(self, x: Array) -> Array:
        """One finite score per row; higher is more outlying."""

    def check_size(self, size: Size) -> None:  # noqa: B027
        """Raise `UnsuitableError` if the score would say nothing on data of this size."""


class CheckedDetector(Detector):
    """A built-in method. It takes any labels, and holds new rows to the columns that it knows."""

    classes: Array | None = None  # None once restored: the model then has them
    columns: list[str] | None = None
    n_columns: int | None = None

    def fit(self, x: Any, y: Any = None) -> Self:
        self._fit(*self._training_rows(x, y))
        return self

    def outlier_score(self, x: Any) -> Array:
        return self._score(self._rows(x))

    @abstractmethod
    def _fit(self, x: Array, y: Array) -> None: ...

    @abstractmethod
    def _score(self, x: Array) -> Array: ...

    def _training_rows(self, x: Any, y: Any) -> tuple[Array, Array]:
        self.columns, rows = column_names(x), number_rows(x)
        labels = np.zeros(len(rows), int) if y is None else label_array(y, len(rows))
        self.classes, y = np.unique(labels, return_inverse=True)
        self.n_columns = rows.shape[1]
        self.check_size(Size(len(rows), rows.shape[1], len(self.classes)))
        return rows, y

    def _rows(self, x: Any) -> Array:
        return number_rows(by_name(x, self.columns), self.n_columns)

    def _labels(self, positions: Array) -> Array:
        return positions if self.classes is None else self.classes[positions]


class Savable(CheckedDetector):
    """A detector whose fitted state is the array attributes named in `fitted`."""

    fitted: ClassVar[tuple[str, ...]] = ()

    def state(self) -> State:
        """The fitted state as named arrays."""
        return {name: getattr(self, name) for name in self.fitted}

    def restore(self, state: State) -> None:
        """Take the result of `state` in place of fitting."""
        for name in self.fitted:
            setattr(self, name, state[name])


class LearnsFromOutliers(Savable):
    """Its labels are 0 (known) and 1 (outlier) in place of the classes."""

    def _training_rows(self, x: Any, y: Any) -> tuple[Array, Array]:
        rows = super()._training_rows(x, y)
        if self.classes is None or self.classes.tolist() != [0, 1]:
            raise InputError("The labels must be 0 for known rows and 1 for outliers, with both.")
        return rows


@runtime_checkable
class Classifies(Protocol):
    def predict(self, x: Array) -> Array:
        """The likeliest known class of each row."""


@runtime_checkable
class GivesLogits(Protocol):
    def logits(self, x: Array) -> Array:
        """(rows, classes), whose softmax is the probability of each class."""


@runtime_checkable
class HasClassicalThreshold(Protocol):
    def classical_threshold(self, false_alarm_rate: float) -> float:
        """After `fit`, the threshold by the method's own rule."""


@runtime_checkable
class HasReference(Protocol):
    def reference(self) -> Detector:
        """An unfitted detector that gives the same scores the plain way: by PyOD, or autograd."""


def require_rows(size: Size, more_than: int) -> None:
    """For `check_size`."""
    if size.rows <= more_than:
        raise UnsuitableError(
            f"It needs more than {more_than:,} training rows, and there are {size.rows:,}."
        )
