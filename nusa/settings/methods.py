"""Resolve a method's name to its class and parameters: built in, renamed in YAML, or a user's."""

import hashlib
import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from nusa.classifiers.training import NetworkHyperparameters, NuSAHyperparameters
from nusa.detectors.adapter import Adapter, ends_in_pyod
from nusa.detectors.base import Detector, LearnsFromOutliers, Savable
from nusa.detectors.on_head import UsesBackboneLayer
from nusa.detectors.registry import METHODS, PAPER_METHODS, detector_class, methods_that_are
from nusa.pipeline import resolve_parameters
from nusa.settings.sweeps import expand_sweeps
from nusa.support.errors import InputError, did_you_mean

SHORTLIST = (
    *("nusa-kernel", "nusa", "knn", "lof", "mahalanobis"),
    *("cosine-knn", "vim", "energy", "iforest"),
)
SETS = ("paper", "shortlist", "all")

Parameters = Mapping[str, Mapping[str, Any]]  # the setting `parameters`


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
        kind, revision = self.kind if self.code is None else self.name, self.build().revision
        return {"method": kind, **self.parameters} | (
            {"revision": revision} if revision > 1 else {}
        )

    @property
    def savable(self) -> bool:
        return self.code is None and issubclass(detector_class(self.kind), Savable)

    def resolved(self, n_classes: int, embeddings: bool) -> Self:
        """With the parameters that a data set decides."""
        if self.code is not None:
            return self
        values = resolve_parameters(self.kind, self.parameters, n_classes, embeddings, self.name)
        return replace(self, parameters=values)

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
        if hasattr(estimator, "steps") and ends_in_pyod(estimator):
            self.revision = 2  # type: ignore[misc]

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


def expand_sets(words: Iterable[str], parameters: Parameters) -> list[str]:
    """The methods that these words name, singly, as a set or as a sweep."""
    names: list[str] = []
    for word in words:
        if word not in SETS or word in parameters:
            names.append(word)
        elif word == "all":
            names += [m for m in METHODS if not issubclass(detector_class(m), LearnsFromOutliers)]
        else:
            names += PAPER_METHODS if word == "paper" else SHORTLIST
    variants = expand_sweeps(parameters)[1]
    return list(dict.fromkeys(one for name in names for one in variants.get(name, [name])))


def check_methods(words: Sequence[str], parameters: Parameters) -> None:
    """Refuse what no data could make run, and bad parameters of methods that do not run too."""
    for name in expand_sweeps(parameters)[0]:
        resolve_method(name, parameters)
    for name in expand_sets(words, parameters):
        if isinstance(resolve_method(name, parameters).build(), LearnsFromOutliers):
            raise InputError(f"{name} learns from outliers, so only `nusa fit` takes it.")


def resolve_method(name: str, parameters: Parameters) -> Method:
    """The method that `name` stands for."""
    parameters = expand_sweeps(parameters)[0]
    own = dict(parameters.get(name, {}))
    kind = str(own.pop("method", name))
    if ".py:" in kind:
        return _custom(name, kind, own)
    if kind not in METHODS:
        renamed = [key for key, values in parameters.items() if "method" in values]
        hint = did_you_mean(kind, [*METHODS, *renamed, *SETS])
        raise InputError(f"Unknown method '{kind}'. {hint}")
    if name in METHODS and kind != name:
        raise InputError(f"parameters: '{name}' is a method itself. Give the variant a new name.")
    declared = detector_class(kind).Parameters
    if kind != name:
        own = resolve_method(kind, parameters).parameters | own
    elif issubclass(declared, NetworkHyperparameters) and not issubclass(
        declared, NuSAHyperparameters
    ):
        # A network without the NuSA term is the plain one, which in turn follows nusa's.
        parent = resolve_method("nusa" if kind == "plain" else "plain", parameters).parameters
        own = {key: parent[key] for key in NetworkHyperparameters.model_fields} | own
    return Method(
        name, kind, declared.checked(own, f"parameters of {name}").model_dump(mode="json")
    )


def logit_readers(settings: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Of methods with these settings, those that take a backbone's own last layer."""
    kinds = methods_that_are(UsesBackboneLayer)
    return [name for name, setting in settings.items() if setting["method"] in kinds]


def departures(method: Method, n_classes: int, embeddings: bool) -> dict[str, Any]:
    """The parameters of a built-in method that are not at their defaults."""
    usual, own = (m.resolved(n_classes, embeddings) for m in (Method("", method.kind), method))
    return {key: value for key, value in own.parameters.items() if value != usual.parameters[key]}


def changed_parameters(
    parameters: Parameters, n_classes: int, embeddings: bool
) -> dict[str, dict[str, Any]]:
    """Of each entry of `parameters`, what differs from the defaults: for a new name, all."""
    changed = {}
    for name in parameters:
        method = resolve_method(name, parameters).resolved(n_classes, embeddings)
        if name not in METHODS:  # by its kind, so that a user's edits stay in one folder
            changed[name] = {"method": method.kind, **method.parameters}
        elif different := departures(method, n_classes, embeddings):
            changed[name] = different
    return changed


def _custom(name: str, kind: str, parameters: dict[str, Any]) -> Method:
    file, _, attribute = kind.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"The method {kind}: there is no file {file}.")
    code = Path(file).read_bytes()
    method = Method(f"{attribute if name == kind else name}@{_hash(code)}", kind, parameters, code)
    try:
        method.build()
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"{kind} cannot be used: {type(error).__name__}: {error}") from error
    return method
