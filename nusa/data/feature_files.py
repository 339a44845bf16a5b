"""Feature files: a data set as the arrays of an .npz."""

import json
import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from nusa.data.classes import ONE_CLASS, Classes, check_class_count
from nusa.data.dataset import Dataset, DataSplit, LastLayer
from nusa.io.npz import array_names, read_array, read_rows
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names
from nusa.support.files import atomic_write
from nusa.support.logger import SILENT, ProgressLogger

PARTS = ("train", "val", "test")
EXTRAS = ("classes", "meta", "head_weight", "head_bias")
OUTSIDE = re.compile("outside_(.+)_x")


class Meta(BaseModel):
    """The keys of `meta` that the product acts on. Others are kept as they are."""

    model_config = ConfigDict(extra="allow")
    source: str | None = None
    backbone: str | None = None
    backbone_accuracy: float | None = None
    backbone_classes: list[int | str] | None = None
    scale: Literal["none", "standard"] | None = None
    weights: str | None = None
    whole_picture: bool | None = None  # not cropped
    trained_on_train: bool | None = None  # the backbone saw train_x, so that it cannot calibrate
    featureless: list[float] | None = None  # the shares of blank photos and of noise


def read_features(path: Path, logger: ProgressLogger = SILENT, no_label: bool = False) -> Dataset:
    """A feature file, with whichever of the three parts it has."""
    present = array_names(path)
    used = [p for p in PARTS if p == "train" or {f"{p}_x", f"{p}_y"} & set(present)]
    needed = [f"{part}_{axis}" for part in used for axis in ("x" if no_label else "xy")]
    if missing := [name for name in needed if name not in present]:
        raise InputError(f"{path} has no array {missing[0]}. It has: {', '.join(present)}.")
    sets = {match[1]: name for name in present if (match := OUTSIDE.fullmatch(name))}
    if unknown := [n for n in present if n not in (*needed, *sets.values(), *EXTRAS)]:
        logger.warning(f"{path}: these arrays are not used: {format_names(unknown, 20)}.")
    rows = {name: read_rows(path, name) for name in (*(f"{p}_x" for p in used), *sets.values())}
    width = rows["train_x"].shape[1]
    for name, x in rows.items():
        if x.shape[1] != width:
            raise InputError(f"{path}: {name} has {x.shape[1]} columns and train_x has {width}.")

    sizes, meta = {part: len(rows[f"{part}_x"]) for part in used}, read_meta(path)
    if no_label:
        classes, labels = ONE_CLASS, np.zeros(sum(sizes.values()), np.int64)
        meta.pop("backbone_classes", None)
    else:
        classes, labels = _classes(path, sizes, "classes" in present)
    has_layer = not no_label and {"head_weight", "head_bias"} & set(present)
    layer = (
        _last_layer(path, meta.get("backbone_classes", []), classes, width) if has_layer else None
    )
    ys = np.split(labels, np.cumsum(list(sizes.values()))[:-1])
    return Dataset(
        {part: DataSplit(rows[f"{part}_x"], y) for part, y in zip(used, ys, strict=True)},
        classes,
        Schema(width, kind="image" if "backbone" in meta else "array"),
        _with_seen_values(path, meta, classes),
        ood_sets={name: rows[array] for name, array in sets.items()},
        last_layer=layer,
    )


def _last_layer(path: Path, seen: list[int | str], classes: Classes, width: int) -> LastLayer:
    if not {"head_weight", "head_bias"} <= set(array_names(path)):
        raise InputError(f"{path} must have both head_weight and head_bias, or neither.")
    weight, bias = read_rows(path, "head_weight"), read_array(path, "head_bias")
    fits = bias.dtype.kind in "iuf" and bias.shape == (len(seen),) and np.isfinite(bias).all()
    if weight.shape != (len(seen), width) or not fits or len(set(seen)) < len(seen):
        raise InputError(
            f"{path}: head_weight has shape {weight.shape} and head_bias {bias.shape}. They need a "
            f"finite row for each of the {len(seen)} backbone_classes in meta, of {width} columns."
        )
    by_value = {} if classes.textual else classes.name
    names = (by_value.get(c) if isinstance(c, int) else c for c in seen)
    return LastLayer(weight, bias, tuple(n if n in classes.names else None for n in names))


def _classes(path: Path, sizes: dict[str, int], named: bool) -> tuple[Classes, Array]:
    ys = [_read_labels(path, f"{part}_y", size) for part, size in sizes.items()]
    if len({y.dtype.kind for y in ys}) > 1:
        raise InputError(f"{path}: some label arrays hold text and others numbers.")
    labels = np.concatenate(ys)
    if labels.dtype.kind == "U":
        if missing := {"", "nan", "NaN"} & set(np.unique(labels).tolist()):
            raise InputError(f"{path}: a label is '{missing.pop()}', which marks a missing value.")
        return Classes.encode(labels.tolist(), path)
    names = read_array(path, "classes") if named else None
    return _named(path, np.unique(labels).tolist(), names), labels


def write_features(path: Path, dataset: Dataset) -> None:
    """Write a feature file."""
    arrays = {
        "classes": np.array(dataset.classes.names),
        "meta": np.array(json.dumps(dataset.meta)),
    }
    for name, part in dataset.parts.items():
        arrays |= {f"{name}_x": part.x, f"{name}_y": part.y}
    if layer := dataset.last_layer:
        arrays |= {"head_weight": layer.weight, "head_bias": layer.bias}
    arrays |= {f"outside_{name}_x": x for name, x in dataset.ood_sets.items()}
    with atomic_write(path) as scratch, scratch.open("wb") as file:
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


def backbone_of(meta: dict[str, Any]) -> str | None:
    """What two feature files must share for their rows to be comparable, if they say."""
    return meta.get("weights") and meta["weights"] + " whole" * meta.get("whole_picture", False)


def _with_seen_values(path: Path, meta: dict[str, Any], classes: Classes) -> dict[str, Any]:
    if "backbone_classes" in meta:  # the backbone may have seen classes that this file lacks
        seen = meta["backbone_classes"]
        values = [v for v in seen if isinstance(v, int) and not classes.textual]
        values += [v for v, name in classes.name.items() if name in seen]
        if seen and not values:
            raise InputError(f"{path}: meta backbone_classes names none of the file's classes.")
        meta["backbone_classes"] = sorted(set(values))
    return meta
