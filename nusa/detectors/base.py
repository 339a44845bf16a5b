"""What every method provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from nusa.arrays import Array, State
from nusa.parameters import Frozen


class Detector(ABC):
    """Scores rows by how unlike the training rows they are.

    A subclass needs `fit` and `outlier_score`. Rows are float64 arrays (rows, columns), labels
    are 0..k-1, and all randomness comes from `self.seed`.
    """

    source: ClassVar[str] = ""
    Parameters: ClassVar[type[Frozen]] = Frozen
    stochastic: ClassVar[bool] = True  # otherwise one result serves every seed
    centred: ClassVar[bool] = True  # whether scaling may subtract the mean
    # True if `fit` takes labels 0 (known) and 1 (outlier) in place of the classes.
    needs_outliers: ClassVar[bool] = False

    seed: int = 0
    parameters: Any

    def __init__(self, *, seed: int = 0, **parameters: Any) -> None:
        self.seed = seed
        self.parameters = self.Parameters.checked(parameters, type(self).__name__)

    @abstractmethod
    def fit(self, x: Array, y: Array) -> Self:
        """Learn from known rows."""

    @abstractmethod
    def outlier_score(self, x: Array) -> Array:
        """One finite score per row; higher is more outlying."""

    def predict(self, x: Array) -> Array:
        """The likeliest known class of each row, if the method classifies."""
        raise NotImplementedError

    def state(self) -> State:
        """The fitted state as named arrays, if the method can be saved."""
        raise NotImplementedError

    def restore(self, state: State) -> None:
        """Take the result of `state` in place of fitting."""
        raise NotImplementedError

    def classical_threshold(self, false_alarm_rate: float) -> float:
        """After `fit`, the threshold by the method's own rule, if it has one."""
        raise NotImplementedError

    @classmethod
    def offers(cls, method: str) -> bool:
        """Whether the class overrides `predict`, `state` or `classical_threshold`."""
        return getattr(cls, method) is not getattr(Detector, method)


class Savable(Detector):
    """A detector whose fitted state is the array attributes named in `fitted`."""

    fitted: ClassVar[tuple[str, ...]]

    def state(self) -> State:
        return {name: getattr(self, name) for name in self.fitted}

    def restore(self, state: State) -> None:
        for name in self.fitted:
            setattr(self, name, state[name])
