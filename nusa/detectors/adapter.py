"""Run a PyOD or scikit-learn outlier detector as one of our detectors."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from inspect import signature
from typing import Any, ClassVar

import numpy as np

from nusa.detectors.base import BuiltInDetector
from nusa.support.arrays import Array


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and restore them afterwards.

    PyOD draws from these, whatever `random_state` it is given.
    """
    import torch

    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


class Adapter(BuiltInDetector):
    """A detector that runs another library's estimator, seeded and with our direction of score.

    A subclass either names a `pyod_class` and declares `Parameters` with PyOD's names, or
    overrides `build`.

    Attributes
    ----------
    pyod_class : str
        The estimator's class, as "module.Class" within `pyod.models`.
    estimator_ : object or None
        The fitted estimator.
    """

    pyod_class: ClassVar[str]
    estimator_: Any = None

    def build(self) -> Any:
        """Return the unfitted estimator."""
        module_name, class_name = self.pyod_class.split(".")
        estimator_class = getattr(import_module(f"pyod.models.{module_name}"), class_name)
        accepted = signature(estimator_class).parameters
        fixed = {"random_state": self.seed, "verbose": 0, "device": "cpu"}
        options = {name: value for name, value in fixed.items() if name in accepted}
        return estimator_class(**options, **self.parameters.model_dump(mode="json"))

    def _fit(self, x: Array, y: Array) -> None:
        with seeded(self.seed):
            self.estimator_ = self.build()
            self.estimator_.fit(x)

    def _score(self, x: Array) -> Array:
        with seeded(self.seed):
            if is_scored_by_pyod(self.estimator_):
                return self.estimator_.decision_function(x)
            # In scikit-learn a higher score means a more typical sample.
            if hasattr(self.estimator_, "score_samples"):
                return -self.estimator_.score_samples(x)
            return -self.estimator_.decision_function(x)


def is_scored_by_pyod(estimator: Any) -> bool:
    """Return whether the scores come from a PyOD detector, also inside a pipeline or a search."""
    from pyod.models.base import BaseDetector

    if isinstance(estimator, BaseDetector):
        return True
    if getattr(estimator, "steps", None):
        _, last_step = estimator.steps[-1]
        return is_scored_by_pyod(last_step)
    if hasattr(estimator, "best_estimator_"):
        return is_scored_by_pyod(estimator.best_estimator_)
    return False
