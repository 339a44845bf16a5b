"""Build a user's detector, named as `FILE.py:NAME`, from the source code of its file."""

import hashlib
import inspect
from functools import cache
from types import ModuleType
from typing import Any

from nusa.detectors.adapter import Adapter, is_scored_by_pyod
from nusa.detectors.base import Detector
from nusa.support.user_code import execute_module, failing_line

MODULE_PREFIX = "nusa_method_"
HASH_DIGITS = 8


def is_user_method(name: str) -> bool:
    """Return whether a method's name has the form `FILE.py:NAME`."""
    return ".py:" in name


def hash_code(code: bytes) -> str:
    """Return a short hash that tells the versions of a user's file apart."""
    return hashlib.sha256(code).hexdigest()[:HASH_DIGITS]


def describe_failure(error: BaseException) -> str:
    """Return a method's error, with the line of the user's file if it arose there."""
    line = failing_line(error, lambda file: file.startswith(MODULE_PREFIX))
    place = f" (line {line} of the method's file)" if line else ""
    return f"{type(error).__name__}: {error}{place}"


def build_user_detector(
    code: bytes, attribute: str, parameters: dict[str, Any], seed: int
) -> Detector:
    """Return an unfitted detector made from the object `attribute` that `code` defines.

    That is a `Detector` subclass, or a PyOD or scikit-learn detector (a class or an instance).
    """
    definition = getattr(_execute_module(code), attribute)
    if inspect.isclass(definition) and issubclass(definition, Detector):
        detector = definition(**parameters)
    else:
        detector = _UserDetector(definition, parameters)
    detector.seed = seed
    return detector


class _UserDetector(Adapter):
    """A user's PyOD or scikit-learn detector: its class, or a configured instance."""

    def __init__(self, template: Any, parameters: dict[str, Any]) -> None:
        self.template = template
        self.parameters = parameters
        estimator = self.build()
        can_score = hasattr(estimator, "decision_function") or hasattr(estimator, "score_samples")
        if not (hasattr(estimator, "fit") and can_score):
            raise TypeError("it is not a nusa.Detector, nor a PyOD or scikit-learn detector")
        if hasattr(estimator, "steps") and is_scored_by_pyod(estimator):
            # So that a run folder's results of revision 1, whose sign differs, are not reused.
            self.revision = 2  # type: ignore[misc]

    def build(self) -> Any:
        """Return a fresh copy of the estimator, seeded and with the parameters set."""
        from sklearn.base import clone

        estimator = self.template() if inspect.isclass(self.template) else self.template
        if not hasattr(estimator, "get_params"):
            return estimator
        # Without novelty=True, LocalOutlierFactor cannot score new samples.
        required = {"random_state": self.seed, "novelty": True}
        overrides = {}
        for key in estimator.get_params():
            name = key.rpartition("__")[2]  # a pipeline's keys are STEP__NAME
            if name in required:
                overrides[key] = required[name]
        configured = clone(estimator).set_params(**overrides | self.parameters)
        return clone(configured)  # so that no fit changes an estimator in `self.parameters`


@cache
def _execute_module(code: bytes) -> ModuleType:
    return execute_module(code, MODULE_PREFIX + hash_code(code))
