"""PyOD and scikit-learn detectors as `Detector`s."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from inspect import signature
from typing import Any, ClassVar

import numpy as np

from nusa.detectors.base import CheckedDetector
from nusa.support.arrays import Array


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, which PyOD draws from, and put them back afterwards."""
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


class Adapter(CheckedDetector):
    """Runs an estimator of another library in float64, seeded, with our direction of score."""

    path: ClassVar[str]  # "module.Class" within pyod.models
    estimator: Any = None

    def build(self) -> Any:
        """The unfitted estimator."""
        module, name = self.path.split(".")
        cls = getattr(import_module(f"pyod.models.{module}"), name)
        fixed = {"random_state": self.seed, "verbose": 0, "device": "cpu"}
        accepted = {key: value for key, value in fixed.items() if key in signature(cls).parameters}
        return cls(**accepted, **self.parameters.model_dump(mode="json"))

    def _fit(self, x: Array, y: Array) -> None:
        with seeded(self.seed):
            self.estimator = self.build()
            self.estimator.fit(x)

    def _score(self, x: Array) -> Array:
        with seeded(self.seed):
            if ends_in_pyod(self.estimator):
                return self.estimator.decision_function(x)
            # scikit-learn scores normality.
            if hasattr(self.estimator, "score_samples"):
                return -self.estimator.score_samples(x)
            return -self.estimator.decision_function(x)


def ends_in_pyod(estimator: Any) -> bool:
    """Whether a PyOD detector has the last word, also inside pipelines and searches."""
    from pyod.models.base import BaseDetector

    if isinstance(estimator, BaseDetector):
        return True
    steps = getattr(estimator, "steps", None)
    inner = steps[-1][1] if steps else getattr(estimator, "best_estimator_", None)
    return inner is not None and ends_in_pyod(inner)
