"""Feature files: a data set as the arrays of an .npz."""

import json
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from nusa.arrays import Array
from nusa.errors import InputError
from nusa.files import replacing
from nusa_experiments.data.classes import Classes, check_class_count
from nusa_experiments.data.dataset import Dataset, Part
from nusa_experiments.data.npz import array_names, read_array, read_rows

PARTS = ("train", "val", "test")


class Meta(BaseModel):
    """The keys of `meta` that the product acts on. Others are kept as they are."""

    model_config = ConfigDict(extra="allow")
    source: str | None = None
    backbone: str | None = None
    backbone_accuracy: float | None = None
    backbone_classes: list[int | str] | None = None
    scale: Literal["none", "standard"] | None = None
    weights: str | None = None


def read_features(path: Path) -> Dataset:
    """A feature file, with whichever of the three parts it has."""
    present = array_names(path)
    used = [p for p in PARTS if p == "train" or {f"{p}_x", f"{p}_y"} & set(present)]
    for name in (f"{part}_{axis}" for part in used for axis in "xy"):
        if name not in present:
            raise InputError(f"{path} has no array {name}. It has: {', '.join(present)}.")
    xs = {part: read_rows(path, f"{part}_x") for part in used}
    ys = {part: _read_labels(path, f"{part}_y", len(xs[part])) for part in used}
    for part, x in xs.items():
        if x.shape[1] != (width := xs["train"].shape[1]):
            raise InputError(f"{path}: {part}_x has {x.shape[1]} columns and train_x has {width}.")
    if len({y.dtype.kind for y in ys.values()}) > 1:
        raise InputError(f"{path}: some label arrays hold text and others numbers.")

    labels = np.concatenate(list(ys.values()))
    if labels.dtype.kind == "U":
        classes, labels = Classes.encode(labels.tolist(), path)
    else:
        names = read_array(path, "classes") if "classes" in present else None
        classes = _named(path, np.unique(labels).tolist(), names)
    divided = np.split(labels, np.cumsum([len(y) for y in ys.values()])[:-1])
    parts = {part: Part(xs[part], y) for part, y in zip(used, divided, strict=True)}
    return Dataset(parts, classes, _with_seen_values(path, read_meta(path), classes))


def write_features(path: Path, dataset: Dataset) -> None:
    """Write a feature file."""
    arrays = {
        "classes": np.array(dataset.classes.names),
        "meta": np.array(json.dumps(dataset.meta)),
    }
    for name, part in dataset.parts.items():
        arrays |= {f"{name}_x": part.x, f"{name}_y": part.y}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _read_labels(path: Path, name: str, n_rows: int) -> Array:
    y = read_array(path, name)
    if y.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"{path}: {name} has shape {y.shape}, but there are {n_rows} rows.")
    if y.dtype.kind in "US":
        return _text(y).ravel()
    fits = y.dtype.kind in "biuf" and float(np.abs(y.astype(np.float64)).max()) < 2.0**63
    if fits and (y.astype(np.int64) == y).all():
        return y.astype(np.int64).ravel()
    raise InputError(f"{path}: the labels in {name} must be whole numbers or text.")


def _text(array: Array) -> Array:
    return (
        np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array.astype(str)
    )


def _named(path: Path, values: list[int], stored: Array | None) -> Classes:
    check_class_count(len(values), path)
    names = list(map(str, values)) if stored is None else _text(stored).ravel().tolist()
    if stored is not None and values[0] >= 0 and values[-1] < len(names):
        names = [names[value] for value in values]
    if len(names) != len(values) or len(set(names)) != len(names):
        raise InputError(
            f"{path}: classes must give each of the {len(values)} labels its own name."
        )
    return Classes(tuple(values), tuple(names))


def read_meta(path: Path) -> dict[str, Any]:
    """The file's `meta`, or nothing if it has none."""
    if "meta" not in array_names(path):
        return {}
    stored = _text(read_array(path, "meta")).ravel()
    try:
        return Meta.model_validate_json("".join(stored.tolist())).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        place = " ".join(["meta", *map(str, problem["loc"][:1])])
        raise InputError(f"{path}: {place} is not valid. {problem['msg']}.") from error


def _with_seen_values(path: Path, meta: dict[str, Any], classes: Classes) -> dict[str, Any]:
    if "backbone_classes" in meta:  # the backbone may have seen classes that this file lacks
        seen = meta["backbone_classes"]
        values = [v for v in seen if isinstance(v, int) and not classes.textual]
        values += [v for v, name in classes.name.items() if name in seen]
        if seen and not values:
            raise InputError(f"{path}: meta backbone_classes names none of the file's classes.")
        meta["backbone_classes"] = sorted(set(values))
    return meta
