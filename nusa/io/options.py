"""The options for reading data, shared by `nusa.read`, the commands' flags and the YAML keys."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt

from nusa.support.config import Config, Seed

# "embedding" is not standardised, like "none", but the kernel head scales it to unit length.
Scale = Literal["none", "standard", "embedding"]
Divide = Literal["auto", "random", "blocks"]
DecimalMark = Literal["point", "comma"]


def parse_list(value: Any) -> Any:
    """Return a tuple of names from a flat list, or from text such as `a,b`.

    In text, a name that holds a comma is quoted as in CSV. Any other value is returned unchanged,
    for validation to reject.
    """
    if isinstance(value, str | int):
        line = " ".join(str(value).splitlines())
        value = next(csv.reader([line], skipinitialspace=True), [])
    if not isinstance(value, list | tuple) or any(isinstance(v, list | dict) for v in value):
        return value
    names = [str(item).strip() for item in value]
    return tuple(name for name in names if name)


def format_list(names: Iterable[str]) -> str:
    """Return the names as the text that `parse_list` reads."""
    return ",".join(map(_quote, names))


def _quote(name: str) -> str:
    if "," in name or '"' in name:
        return '"' + name.replace('"', '""') + '"'
    return name


def _parse_named_paths(value: Any) -> Any:
    """Return a dict from a mapping, or from entries `NAME=PATH`. A bare path gives its own name."""
    if isinstance(value, Mapping):
        return {
            str(name): str(source) if isinstance(source, PurePath) else source
            for name, source in value.items()
        }
    if not isinstance(value, str | PurePath | list | tuple):
        raise ValueError("give them by name, as {'name': samples}")
    entries = value if isinstance(value, list | tuple) else [value]
    paths: dict[str, str] = {}
    for entry in map(str, entries):
        name, equals, path = entry.partition("=")
        if not equals:
            name = PurePath(entry).stem
            path = entry
        if name in paths or not name or not path:
            raise ValueError("give each as NAME=PATH, with a different name")
        paths[name] = path
    return paths


def _int_to_text(value: Any) -> Any:
    """Accept `label=4` for the column named "4"."""
    return str(value) if type(value) is int else value


def _list_to_text(value: Any) -> Any:
    """Accept `text=["a", "b"]` for "a,b", which stays text since it may also be one name."""
    if isinstance(value, list | tuple) and isinstance(names := parse_list(value), tuple):
        return format_list(names) or None
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(parse_list)]
NamedPaths = Annotated[dict[str, Any], BeforeValidator(_parse_named_paths)]
Name = Annotated[str, BeforeValidator(_int_to_text)]


class FileOptions(Config):
    """How a table file is written. `nusa.read` describes each option."""

    no_header: bool = False
    encoding: str | None = None
    decimal: DecimalMark | None = None


class TableOptions(FileOptions):
    """What the columns of a table are for. `nusa.read` describes each option."""

    label: Name | None = None
    no_label: bool = False
    drop: Names = ()
    keep: Names = ()
    categories: Names = ()
    numbers: Names = ()
    text: Annotated[Name | None, BeforeValidator(_list_to_text)] = None
    images: Name | None = None
    group: Name | None = None
    time: Name | None = None


class DataOptions(TableOptions):
    """All the options of `nusa.read`, which describes each."""

    scale: Literal["auto", "none", "standard"] = "auto"
    divide: Divide = "auto"
    division_seed: Seed = 0
    backbone: str | None = None
    defects: bool = False
    images_per_class: PositiveInt | None = None
    outside: NamedPaths = {}  # noqa: RUF012 (pydantic copies a default)
    outlier_label: Name | None = None
