"""All settings, declared once: flags over a YAML file over these defaults."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from nusa.detectors.registry import DEFAULT_METHOD
from nusa.io.options import DataOptions, NamedPaths, Names, TableOptions, parse_list
from nusa.support.config import Config, Seed
from nusa.support.errors import InputError


def _lists(value: Any) -> Any:
    """`[0, 2]` and `"0,2"` are one list of classes; `[[0, 2], "1,3"]` is two."""
    several = isinstance(value, list | tuple) and all(
        isinstance(item, list | tuple) or "," in str(item) for item in value
    )
    return value if several else [value]


ClassLists = Annotated[tuple[Names, ...], BeforeValidator(_lists)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:[0-9]+)?)$")]
Group = TypeVar("Group", bound=Config)
SELECTORS = ("known", "unknown", "n_known", "n_unknown", "all")
SUBSETS = ("first", "sample")
NAMING = {"known", "unknown", "outlier_label", "outlier-label", *TableOptions.model_fields}
NAMING -= {"no_header", "no_label"}


class Selection(Config):
    """The splits of a run."""

    known: ClassLists = ()
    unknown: ClassLists = ()
    n_known: int | None = None
    n_unknown: int | None = None
    all: bool = False
    first: PositiveInt | None = None
    sample: PositiveInt | None = None


class Experiment(Config):
    """What is done on each split."""

    methods: Names = ()  # by default, the set that suits the data
    parameters: dict[str, dict[str, Any]] = Field(default_factory=dict)
    seed: Seed = 0
    repeats: int = Field(default=1, ge=1, le=1000)
    engine: Literal["fast", "reference"] = "fast"
    evaluate_on: Literal["test", "val"] = "test"


class Resources(Config):
    """Where it is done."""

    device: Device = "auto"
    workers: PositiveInt | None = None
    scheduler: str | None = None


class Extraction(Config):
    """The backbone of `extract-features`, and its images."""

    backbone: str | None = None
    epochs: PositiveInt = 30
    known: ClassLists = ()
    images_per_class: PositiveInt | None = None
    outside: NamedPaths = {}  # noqa: RUF012
    # The preprocessing of a researcher's own network.
    image_size: int | None = Field(default=None, ge=8, le=4096)
    mean: Annotated[tuple[float, float, float], BeforeValidator(parse_list)] | None = None
    std: (
        Annotated[tuple[PositiveFloat, PositiveFloat, PositiveFloat], BeforeValidator(parse_list)]
        | None
    ) = None
    seed: Seed = 0
    division_seed: Seed = 0
    device: Device = "auto"


class Settings(DataOptions, Selection, Experiment, Resources, Extraction):
    """Described in docs/settings.md. It goes no further than a command, which hands on groups."""

    features: str | None = None
    method: str = DEFAULT_METHOD
    false_alarm: float = Field(default=0.05, gt=0, lt=1)
    threshold: Literal["conformal", "classical"] = "conformal"
    per_class: bool = False

    def only(self, group: type[Group]) -> Group:
        given = self.model_fields_set & group.model_fields.keys()
        return group.model_construct(**{key: getattr(self, key) for key in given})


def _mark_as_text(node: yaml.Node) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _mark_as_text(item)
    elif isinstance(node, yaml.ScalarNode) and not node.tag.endswith(":null"):
        node.tag = "tag:yaml.org,2002:str"


class _TextLoader(yaml.SafeLoader):
    """Leaves as text what YAML 1.1 would misread (`no`, `010`, `1:2`), and refuses repeated keys.

    The settings' types convert it, so a class called `no`, `007` or `1.10` keeps its name.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for position, (key, value) in enumerate(node.value):
            if key.value in NAMING:
                _mark_as_text(value)
            if key.value in keys[:position]:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is set twice", key.start_mark
                )
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"(~|null|)$",
    "bool": r"(true|false)$",
    "int": r"(0|-?[1-9][0-9]{0,18})$",
    "float": r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?$|-?[0-9]+[eE][-+]?[0-9]+$",
    "merge": r"<<$",
}.items():
    _TextLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), None)


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Lay the flags that were given over the file `config`, and that over the defaults."""
    values = parse_yaml(config.read_bytes(), config) if config else {}
    Settings.checked(values, str(config))
    given = {key: value for key, value in flags.items() if value not in (None, [])}
    # A flag that selects splits replaces the file's selection; it does not add to it.
    if given.keys() & SELECTORS:
        values = {k: v for k, v in values.items() if k not in SELECTORS + SUBSETS}
    elif given.keys() & SUBSETS:
        values = {k: v for k, v in values.items() if k not in SUBSETS}
    for key in given.keys() & {"known", "unknown"}:
        given[key] = [parse_list(classes) for classes in given[key]]
    return Settings.checked(values | given, "Options")


def parse_yaml(text: str | bytes, where: object) -> dict[str, Any]:
    """A mapping, read as a settings file is."""
    try:
        values = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        reason = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise InputError(f"{where} is not valid YAML: {reason}") from error
    if not isinstance(values, dict | None):
        raise InputError(f"{where} must hold `key: value` lines.")
    return {str(k).replace("-", "_"): v for k, v in (values or {}).items() if v is not None}
