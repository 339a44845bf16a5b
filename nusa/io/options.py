"""The options of the readers. The DATA flags, `nusa.read` and the YAML keys all follow these."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt

from nusa.support.config import Config, Seed

# An embedding is left as it is, like "none", but the kernel head brings it to unit length.
Scale = Literal["none", "standard", "embedding"]
Divide = Literal["auto", "random", "blocks"]


def parse_list(value: Any) -> Any:
    """Lists may be typed as `a,b`; an item with a comma in it is quoted as in CSV."""
    if isinstance(value, str | int):
        value = next(csv.reader([" ".join(str(value).splitlines())], skipinitialspace=True), [])
    if isinstance(value, list | tuple) and not any(isinstance(v, list | dict) for v in value):
        return tuple(text for item in value if (text := str(item).strip()))
    return value


def format_list(names: Iterable[str]) -> str:
    """The text of a flag that lists these items."""
    return ",".join('"' + n.replace('"', '""') + '"' if "," in n or '"' in n else n for n in names)


def _named_paths(value: Any) -> Any:
    """From `NAME=PATH`, or a path alone, which is named after its file. Python may name rows."""
    if not isinstance(value, Mapping | str | PurePath | list | tuple):
        raise ValueError("give them by name, as {'name': rows}")
    if isinstance(value, Mapping):
        return {str(name): str(p) if isinstance(p, PurePath) else p for name, p in value.items()}
    named: dict[str, str] = {}
    for entry in value if isinstance(value, list | tuple) else [value]:
        name, equals, path = str(entry).partition("=")
        name, path = (name, path) if equals else (PurePath(name).stem, name)
        if name in named or not name or not path:
            raise ValueError("give each as NAME=PATH, with a name of its own")
        named[name] = path
    return named


Names = Annotated[tuple[str, ...], BeforeValidator(parse_list)]
NamedPaths = Annotated[dict[str, Any], BeforeValidator(_named_paths)]
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class FileOptions(Config):
    """How a table's file is written."""

    no_header: bool = False
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None


class TableOptions(FileOptions):
    """What a table's columns are for."""

    label: Name | None = None
    no_label: bool = False
    drop: Names = ()
    keep: Names = ()
    categories: Names = ()
    text: Name | None = None
    group: Name | None = None
    time: Name | None = None


class DataOptions(TableOptions):
    """All that `nusa.read` takes."""

    scale: Literal["auto", "none", "standard"] = "auto"
    divide: Divide = "auto"
    division_seed: Seed = 0
    backbone: str | None = None
    images_per_class: PositiveInt | None = None
    outside: NamedPaths = {}  # noqa: RUF012
    outlier_label: Name | None = None
