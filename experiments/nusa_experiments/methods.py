"""Resolve a method's name to its class and parameters: built in, renamed in YAML, or a user's."""

import hashlib
import inspect
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Detector
from nusa.detectors.network import NetworkDetector
from nusa.detectors.registry import METHODS, detector_class
from nusa.errors import InputError, nearest_hint
from nusa.training import Schedule
from nusa_experiments.settings import Settings

# These score the plain net, which in turn has nusa's size and schedule.
ON_PLAIN_NET = ("msp", "max-logit", "energy", "vim")


@dataclass(frozen=True)
class Method:
    """A name in a run, and all that a worker needs to build its detector."""

    name: str
    kind: str  # a name in the registry, or FILE.py:Class
    parameters: dict[str, Any] = field(default_factory=dict)
    code: bytes | None = None  # the user's file

    @property
    def setting(self) -> dict[str, Any]:
        """What a run folder holds fixed for this name."""
        kind = self.kind if self.code is None else self.name
        return {"method": kind, **self.parameters}

    @property
    def savable(self) -> bool:
        return self.code is None and detector_class(self.kind).offers("state")

    def build(self, seed: int = 0) -> Detector:
        """An unfitted detector."""
        if self.code is None:
            return detector_class(self.kind)(seed=seed, **self.parameters)
        found = getattr(_run_module(self.code), self.kind.rpartition(":")[2])
        if inspect.isclass(found) and issubclass(found, Detector):
            detector = found(**self.parameters)
        else:
            detector = _Foreign(found, self.parameters)
        detector.seed = seed
        return detector


class _Foreign(Adapter):
    """A user's PyOD or scikit-learn detector: its class, or a configured instance."""

    def __init__(self, template: Any, parameters: dict[str, Any]) -> None:
        self.template, self.parameters = template, parameters
        estimator = self.build()
        scores = hasattr(estimator, "decision_function") or hasattr(estimator, "score_samples")
        if not (hasattr(estimator, "fit") and scores):
            raise TypeError("it is not a nusa.Detector, nor a PyOD or scikit-learn detector")

    def build(self) -> Any:
        from sklearn.base import clone

        estimator = self.template() if inspect.isclass(self.template) else self.template
        if not hasattr(estimator, "get_params"):
            return estimator
        keys = {key: key.rpartition("__")[2] for key in estimator.get_params()}
        fixed = {"random_state": self.seed, "novelty": True}  # novelty: it must score new rows
        ours = {key: fixed[name] for key, name in keys.items() if name in fixed}
        return clone(clone(estimator).set_params(**ours | self.parameters))


@cache
def _run_module(code: bytes) -> ModuleType:
    module = ModuleType(f"nusa_method_{_hash(code)}")
    sys.modules[module.__name__] = module
    exec(compile(code, module.__name__, "exec", dont_inherit=True), module.__dict__)
    return module


def _hash(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()[:8]


def resolve_method(name: str, settings: Settings) -> Method:
    """The method that `name` stands for under these settings."""
    own = dict(settings.parameters.get(name, {}))
    kind = str(own.pop("method", name))
    if ".py:" in kind:
        return _custom(name, kind, own)
    if kind not in METHODS:
        renamed = [key for key, values in settings.parameters.items() if "method" in values]
        raise InputError(f"Unknown method '{kind}'. {nearest_hint(kind, [*METHODS, *renamed])}")
    if name in METHODS and kind != name:
        raise InputError(f"parameters: '{name}' is a method itself. Give the variant a new name.")
    if kind != name:
        own = resolve_method(kind, settings).parameters | own
    elif kind == "plain" or kind in ON_PLAIN_NET:
        own = plain_schedule(settings, "nusa" if kind == "plain" else "plain") | own
    checked = detector_class(kind).Parameters.checked(own, f"parameters of {name}")
    return Method(name, kind, checked.model_dump(mode="json"))


def plain_schedule(settings: Settings, parent: str = "plain") -> dict[str, Any]:
    """The size and schedule of the network of `parent`."""
    parameters = resolve_method(parent, settings).parameters
    return {key: parameters[key] for key in Schedule.model_fields}


def changed_parameters(settings: Settings) -> dict[str, dict[str, Any]]:
    """Check every entry of `parameters`, and return those that differ from the defaults."""
    changed = {}
    for name in settings.parameters:
        method = resolve_method(name, settings)
        usual = resolve_method(name, Settings()).setting if name in METHODS else {}
        setting = {**method.setting, "method": method.kind}  # a user's edits stay in one folder
        if different := {k: v for k, v in setting.items() if k not in usual or usual[k] != v}:
            changed[name] = different
    return changed


def describe_null_spaces(method: Method, n_columns: int, class_counts: list[int]) -> str | None:
    """A line on each layer's null space, for a method that scores by it."""
    detector = method.build()
    if not isinstance(detector, NetworkDetector) or method.kind in ON_PLAIN_NET:
        return None
    sizes = []
    for k in class_counts:
        detector.check_size(n_columns, k)
        sizes.append(detector.null_space_dimensions(n_columns, k))
    spans = [sorted({min(layer), max(layer)}) for layer in zip(*sizes, strict=True)]
    first, second = (" to ".join(map(str, span)) for span in spans)
    return f"Null-space dimensions of {method.name}: {first} in layer 1, {second} in layer 2."


def _custom(name: str, kind: str, parameters: dict[str, Any]) -> Method:
    file, _, attribute = kind.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"--methods {kind}: there is no file {file}.")
    code = Path(file).read_bytes()
    method = Method(f"{attribute if name == kind else name}@{_hash(code)}", kind, parameters, code)
    try:
        method.build()
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"{kind} cannot be used: {type(error).__name__}: {error}") from error
    return method
