"""Resolve a method's name to its detector class and parameters.

A name is a built-in method (`knn`), a variant defined under the setting `parameters`
(`narrow: {method: nusa, hidden: 8}`), or a user's detector (`./mine.py:Score`).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from nusa.classifiers.training import NetworkHyperparameters, NuSAHyperparameters
from nusa.detectors.base import Detector, LearnsFromOutliers, Savable
from nusa.detectors.classifier_based import LastLayerDetector, NetworkDetector, UsesBackboneLayer
from nusa.detectors.registry import (
    METHODS,
    PAPER_METHODS,
    detector_class,
    methods_that_are,
    resolve_parameters,
)
from nusa.settings.sweeps import ParametersByMethod, expand_sweeps
from nusa.settings.user_methods import build_user_detector, hash_code, is_user_method
from nusa.support.errors import InputError, did_you_mean

SHORTLIST = (
    "nusa-auto",
    "nusa-kernel",
    "nusa",
    "knn",
    "lof",
    "mahalanobis",
    "cosine-knn",
    "vim",
    "energy",
    "iforest",
)
METHOD_SETS = ("paper", "shortlist", "all")
# A key in the `Method.config` of a user's `LogitDetector`, whose class a run folder does not keep.
READS_LAST_LAYER = "reads_last_layer"

Head = Literal["backbone", "trained"]  # the backbone's last layer, or the paper's network


@dataclass(frozen=True)
class Method:
    """A method of a run, with all that a worker process needs to build its detector.

    Attributes
    ----------
    name : str
        What the results call it. A user's method has a hash of its file: "Score@1a2b3c4d".
    kind : str
        The built-in method that it is a variant of, or "FILE.py:NAME".
    parameters : dict
        The detector's parameters.
    code : bytes or None
        The content of the user's file; None for a built-in method.
    """

    name: str
    kind: str
    parameters: dict[str, Any] = field(default_factory=dict)
    code: bytes | None = None

    @property
    def config(self) -> dict[str, Any]:
        """The configuration that all results under this name in one run folder must share."""
        # A user's method is identified by the hash in its name, wherever its file lies.
        identity = self.kind if self.code is None else self.name
        setting = {"method": identity, **self.parameters}
        detector = self.build()
        if detector.revision > 1:
            setting["revision"] = detector.revision
        if self.code is not None and isinstance(detector, LastLayerDetector):
            setting[READS_LAST_LAYER] = True
        return setting

    @property
    def savable(self) -> bool:
        """Whether `nusa fit` can save this method."""
        return self.code is None and issubclass(detector_class(self.kind), Savable)

    def resolved(self, n_classes: int, embeddings: bool) -> Self:
        """Return a copy in which each "auto" parameter that the data decides has its value."""
        if self.code is not None:
            return self
        values = resolve_parameters(self.kind, self.parameters, n_classes, embeddings, self.name)
        return replace(self, parameters=values)

    def build(self, seed: int = 0) -> Detector:
        """Return an unfitted detector."""
        if self.code is None:
            return detector_class(self.kind)(seed=seed, **self.parameters)
        attribute = self.kind.rpartition(":")[2]
        return build_user_detector(self.code, attribute, self.parameters, seed)


def expand_sets(names: Iterable[str], parameters: ParametersByMethod) -> list[str]:
    """Return the names with each set replaced by its methods, and each sweep by its variants."""
    methods: list[str] = []
    for name in names:
        if name in METHOD_SETS and name not in parameters:
            methods += _methods_in_set(name)
        else:
            methods.append(name)
    variants = expand_sweeps(parameters).variants
    expanded = [variant for name in methods for variant in variants.get(name, [name])]
    return list(dict.fromkeys(expanded))


def _methods_in_set(name: str) -> Sequence[str]:
    if name == "paper":
        return PAPER_METHODS
    if name == "shortlist":
        return SHORTLIST
    fit_only = methods_that_are(LearnsFromOutliers)
    return [method for method in METHODS if method not in fit_only]


def check_methods(names: Sequence[str], parameters: ParametersByMethod) -> None:
    """Raise an `InputError` if a method cannot be run, or if any entry of `parameters` is bad."""
    for name in expand_sweeps(parameters).parameters:
        resolve_method(name, parameters)
    for name in expand_sets(names, parameters):
        if isinstance(resolve_method(name, parameters).build(), LearnsFromOutliers):
            raise InputError(f"{name} learns from labelled outliers, so only `nusa fit` takes it.")


def resolve_method(name: str, parameters: ParametersByMethod) -> Method:
    """Return the method that `name` stands for, with all its parameters validated."""
    parameters = expand_sweeps(parameters).parameters
    overrides = dict(parameters.get(name, {}))
    kind = str(overrides.pop("method", name))
    if is_user_method(kind):
        return _load_user_method(name, kind, overrides)
    if kind not in METHODS:
        variants = [key for key, values in parameters.items() if "method" in values]
        hint = did_you_mean(kind, [*METHODS, *variants, *METHOD_SETS])
        raise InputError(f"Unknown method '{kind}'. {hint}")
    if name in METHODS and kind != name:
        raise InputError(f"parameters: '{name}' is a built-in method. Give the variant a new name.")
    values = _inherited_parameters(name, kind, parameters) | overrides
    validated = detector_class(kind).Parameters.checked(values, f"parameters of {name}")
    return Method(name=name, kind=kind, parameters=validated.model_dump(mode="json"))


def _inherited_parameters(name: str, kind: str, parameters: ParametersByMethod) -> dict[str, Any]:
    """Return the parameters that a method takes from another, unless it is given its own.

    A variant inherits from its built-in method. A method that trains a network without the NuSA
    term inherits the network's hyperparameters from `plain`, which inherits them from `nusa`.
    """
    if kind != name:
        return resolve_method(kind, parameters).parameters
    declared = detector_class(kind).Parameters
    trains_network = issubclass(declared, NetworkHyperparameters)
    if not trains_network or issubclass(declared, NuSAHyperparameters):
        return {}
    parent = resolve_method("nusa" if kind == "plain" else "plain", parameters)
    return {key: parent.parameters[key] for key in NetworkHyperparameters.model_fields}


def _load_user_method(name: str, kind: str, parameters: dict[str, Any]) -> Method:
    """Read the file of `kind`, which is "FILE.py:NAME", and check that its detector builds."""
    file, _, attribute = kind.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"Cannot load the method {kind}: there is no file {file}.")
    code = Path(file).read_bytes()
    short_name = attribute if name == kind else name
    method = Method(
        name=f"{short_name}@{hash_code(code)}", kind=kind, parameters=parameters, code=code
    )
    try:
        method.build()
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"{kind} cannot be used: {type(error).__name__}: {error}") from error
    return method


def methods_using_backbone_layer(settings: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return the methods that use the backbone's last layer, given each one's `Method.config`."""
    return [
        name
        for name, setting in settings.items()
        if issubclass(_known_base_class(setting), UsesBackboneLayer)
    ]


def head_of(setting: Mapping[str, Any], has_backbone_layer: bool) -> Head | None:
    """Return whose last layer the method with this `Method.config` reads, or None if it reads none.

    `has_backbone_layer` says whether the backbone's last layer has exactly the known classes.
    """
    cls = _known_base_class(setting)
    if has_backbone_layer and issubclass(cls, UsesBackboneLayer):
        return "backbone"
    return "trained" if issubclass(cls, NetworkDetector) else None


def _known_base_class(setting: Mapping[str, Any]) -> type[Detector]:
    """Return the class of a built-in method's `Method.config`, or a base class of a user's."""
    if setting["method"] in METHODS:
        return detector_class(setting["method"])
    return LastLayerDetector if setting.get(READS_LAST_LAYER) else Detector


def non_default_parameters(method: Method, n_classes: int, embeddings: bool) -> dict[str, Any]:
    """Return the parameters of a built-in method that differ from their defaults."""
    defaults = Method(name="", kind=method.kind).resolved(n_classes, embeddings).parameters
    actual = method.resolved(n_classes, embeddings).parameters
    return {key: value for key, value in actual.items() if value != defaults[key]}


def changed_parameters(
    parameters: ParametersByMethod, n_classes: int, embeddings: bool
) -> dict[str, dict[str, Any]]:
    """Return what each entry of `parameters` changes. This goes into a run folder's name.

    For a built-in method that is what differs from the defaults, and for a new name everything.
    """
    changed = {}
    for name in parameters:
        method = resolve_method(name, parameters).resolved(n_classes, embeddings)
        if name not in METHODS:
            # The kind has no hash, so all versions of a user's file share one run folder.
            changed[name] = {"method": method.kind, **method.parameters}
        elif non_default := non_default_parameters(method, n_classes, embeddings):
            changed[name] = non_default
    return changed
