"""All settings, declared once: flags over a YAML file over these defaults."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field, PositiveInt

from nusa.detectors.registry import PAPER_METHODS
from nusa.errors import InputError
from nusa.parameters import Frozen


def _items(value: Any) -> Any:
    """Lists may be typed as `a,b`; an item with a comma in it is quoted as in CSV."""
    if isinstance(value, str | int):
        value = next(csv.reader([" ".join(str(value).splitlines())], skipinitialspace=True), [])
    if isinstance(value, list | tuple) and not any(isinstance(v, list | dict) for v in value):
        return tuple(text for item in value if (text := str(item).strip()))
    return value


def join_items(items: Iterable[str]) -> str:
    """The text of a flag that lists these items."""
    return ",".join('"' + i.replace('"', '""') + '"' if "," in i or '"' in i else i for i in items)


def _lists(value: Any) -> Any:
    """`[0, 2]` and `"0,2"` are one list of classes; `[[0, 2], "1,3"]` is two."""
    several = isinstance(value, list | tuple) and all(
        isinstance(item, list | tuple) or "," in str(item) for item in value
    )
    return value if several else [value]


Names = Annotated[tuple[str, ...], BeforeValidator(_items)]
ClassLists = Annotated[tuple[Names, ...], BeforeValidator(_lists)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
SELECTORS = ("known", "unknown", "n_known", "n_unknown", "all")
SUBSETS = ("first", "sample")
NAMING = ("known", "unknown", "label", "group", "drop", "keep", "outlier_label", "outlier-label")


class Settings(Frozen):
    """Described in docs/settings.md. Each command reads the ones that concern it."""

    seed: Seed = 0
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:[0-9]+)?)$")

    backbone: str = "wrn-16-1"
    epochs: PositiveInt = 30
    images_per_class: PositiveInt | None = None

    features: str | None = None
    label: str | None = None
    drop: Names = ()
    keep: Names = ()
    group: str | None = None
    decimal: Literal["point", "comma"] | None = None
    scale: Literal["auto", "none", "standard"] = "auto"
    division_seed: Seed = 0

    known: ClassLists = ()
    unknown: ClassLists = ()
    n_known: int | None = None
    n_unknown: int | None = None
    all: bool = False
    first: PositiveInt | None = None
    sample: PositiveInt | None = None

    methods: Names = Field(default=PAPER_METHODS, min_length=1)
    parameters: dict[str, dict[str, Any]] = Field(default_factory=dict)
    repeats: int = Field(default=1, ge=1, le=1000)
    engine: Literal["fast", "reference"] = "fast"
    evaluate_on: Literal["test", "val"] = "test"
    workers: PositiveInt | None = None
    scheduler: str | None = None

    method: str = "nusa"
    false_alarm: float = Field(default=0.05, gt=0, lt=1)
    threshold: Literal["conformal", "classical"] = "conformal"
    outlier_label: str | None = None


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
    values = _read_yaml(config) if config else {}
    Settings.checked(values, str(config))
    given = {key: value for key, value in flags.items() if value not in (None, [])}
    # A flag that selects splits replaces the file's selection; it does not add to it.
    if given.keys() & SELECTORS:
        values = {k: v for k, v in values.items() if k not in SELECTORS + SUBSETS}
    elif given.keys() & SUBSETS:
        values = {k: v for k, v in values.items() if k not in SUBSETS}
    for key in given.keys() & {"known", "unknown"}:
        given[key] = [_items(classes) for classes in given[key]]
    return Settings.checked(values | given, "Options")


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _TextLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        reason = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise InputError(f"{path} is not valid YAML: {reason}") from error
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold `key: value` lines.")
    return {str(k).replace("-", "_"): v for k, v in (values or {}).items() if v is not None}
