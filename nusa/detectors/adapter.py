"""PyOD and scikit-learn detectors as `Detector`s."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
import torch

from nusa.arrays import Array
from nusa.detectors.base import Detector


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, which PyOD draws from, and put them back afterwards."""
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


class Adapter(Detector):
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

    def fit(self, x: Array, y: Array) -> Self:
        with seeded(self.seed):
            self.estimator = self.build()
            self.estimator.fit(np.asarray(x, dtype=np.float64))
        return self

    def outlier_score(self, x: Array) -> Array:
        from pyod.models.base import BaseDetector

        x = np.asarray(x, dtype=np.float64)
        with seeded(self.seed):
            if isinstance(self.estimator, BaseDetector):
                return self.estimator.decision_function(x)
            # scikit-learn scores normality.
            if hasattr(self.estimator, "score_samples"):
                return -self.estimator.score_samples(x)
            return -self.estimator.decision_function(x)
