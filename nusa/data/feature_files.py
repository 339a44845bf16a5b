"""Read and write feature files, which hold a data set as the arrays of an .npz or a folder."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from nusa.data.classes import Classes, EncodedLabels, check_class_count, one_class_labels
from nusa.data.dataset import Dataset, DataSplit, LastLayer
from nusa.io.npz import array_names, is_matrix_beside, read_array, read_matrix, stream_matrix
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names
from nusa.support.files import atomic_write
from nusa.support.logger import SILENT, ProgressLogger

LAST_LAYER_ARRAYS = frozenset({"head_weight", "head_bias"})
OPTIONAL_ARRAYS = frozenset({"classes", "meta", *LAST_LAYER_ARRAYS})
OOD_ARRAY = re.compile("outside_(?P<name>.+)_x")
TRAIN_LAYER_PREFIX = "train_x_"
MISSING_LABELS = frozenset({"", "nan", "NaN"})
INT64_LIMIT = 2.0**63
MAX_ARRAYS_LISTED = 20


class Meta(BaseModel):
    """The keys of a feature file's `meta` that nusa uses. Other keys are kept unchecked."""

    model_config = ConfigDict(extra="allow")
    source: str | None = None
    backbone: str | None = None
    backbone_accuracy: float | None = None
    backbone_classes: list[int | str] | None = None  # the classes that it was trained on
    scale: Literal["none", "standard"] | None = None
    weights: str | None = None  # a hash of the backbone's weights
    whole_picture: bool | None = None  # the images were not cropped
    resize: int | None = None  # the shorter side of the images, before they were cropped
    layers: list[str] | None = None  # the names in the arrays PART_x_LAYER, in the network's order
    trained_on_train: bool | None = None  # the backbone saw train_x, so that cannot calibrate
    featureless: list[float] | None = None  # the shares of blank images and of noise images


def read_features(path: Path, logger: ProgressLogger = SILENT, no_label: bool = False) -> Dataset:
    """Return a feature file's train split, and any validation split, test split and OOD sets."""
    present = array_names(path)
    splits = ["train"]
    splits += [split for split in ("val", "test") if {f"{split}_x", f"{split}_y"} & set(present)]
    ood_arrays = _find_ood_arrays(present)
    suffixes = ("x",) if no_label else ("x", "y")
    required = [f"{split}_{suffix}" for split in splits for suffix in suffixes]
    _check_arrays_exist(path, present, required)

    meta = read_meta(path)
    matrices = _read_matrices(path, [*(f"{split}_x" for split in splits), *ood_arrays.values()])
    layers = _read_layers(path, present, matrices, meta.get("layers"))
    layer_arrays = [f"{array}_{name}" for array in matrices for name in layers[array]]
    _warn_of_unused_arrays(path, present, {*required, *matrices, *layer_arrays}, logger)

    n_features = matrices["train_x"].shape[1]
    sizes = {split: len(matrices[f"{split}_x"]) for split in splits}
    last_layer = None
    if no_label:
        classes, y = one_class_labels(sum(sizes.values()))
        meta.pop("backbone_classes", None)
    else:
        classes, y = _read_all_labels(path, sizes, has_names="classes" in present)
        if LAST_LAYER_ARRAYS.intersection(present):
            last_layer = _read_last_layer(path, meta.get("backbone_classes"), classes, n_features)
            if "backbone_classes" not in meta:
                meta = {"scale": "none", "backbone_classes": _all_classes(classes)} | meta
                logger.warning(
                    f"{path}: the rows of head_weight are taken as the classes "
                    f"{format_names(classes.names)}, in this order. backbone_classes in meta gives "
                    "another."
                )
    if "backbone_classes" in meta:
        meta["backbone_classes"] = _backbone_class_values(path, meta["backbone_classes"], classes)

    y_by_split = np.split(y, np.cumsum(list(sizes.values()))[:-1])
    return Dataset(
        parts={
            split: DataSplit(x=matrices[f"{split}_x"], y=split_y, layers=layers[f"{split}_x"])
            for split, split_y in zip(splits, y_by_split, strict=True)
        },
        classes=classes,
        schema=Schema(n_features=n_features, kind="image" if "backbone" in meta else "array"),
        meta=meta,
        ood_sets={name: matrices[array] for name, array in ood_arrays.items()},
        ood_layers={name: layers[array] for name, array in ood_arrays.items()},
        last_layer=last_layer,
    )


def layer_arrays_of(path: Path, name: str) -> dict[str, str]:
    """Return the name of the array that holds each layer of one matrix of a feature file."""
    return {
        array.removeprefix(f"{name}_"): array
        for array in array_names(path)
        if array.startswith(f"{name}_") and is_matrix_beside(path, array, name)
    }


def stream_features(
    path: Path, name: str, finite: bool
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """Yield one matrix of a feature file in batches of rows, each with the rows of its layers."""
    layers = layer_arrays_of(path, name)
    streams: dict[str, Iterator[Array]] = {}
    for x in stream_matrix(path, name, finite):
        streams = streams or {
            layer: stream_matrix(path, array, finite, batch_size=len(x))
            for layer, array in layers.items()
        }
        yield x, {layer: next(stream) for layer, stream in streams.items()}


def write_features(path: Path, dataset: Dataset) -> None:
    """Write a data set as an .npz file."""
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **feature_arrays(dataset))


def feature_arrays(dataset: Dataset) -> dict[str, Array]:
    """Return the arrays of a data set's feature file, by name."""
    arrays = {
        "classes": np.array(dataset.classes.names),
        "meta": np.array(json.dumps(dataset.meta)),
    }
    for name, split in dataset.parts.items():
        arrays |= _with_layers(f"{name}_x", split.x, split.layers)
        arrays[f"{name}_y"] = split.y
    if dataset.last_layer:
        arrays["head_weight"] = dataset.last_layer.weight
        arrays["head_bias"] = dataset.last_layer.bias
    for name, x in dataset.ood_sets.items():
        arrays |= _with_layers(f"outside_{name}_x", x, dataset.ood_layers.get(name, {}))
    return arrays


def read_meta(path: Path) -> dict[str, Any]:
    """Return a feature file's `meta`, or an empty dict if it has none."""
    if "meta" not in array_names(path):
        return {}
    text = "".join(_to_strings(read_array(path, "meta")).tolist())
    try:
        return Meta.model_validate_json(text).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        place = f"meta {problem['loc'][0]}" if problem["loc"] else "meta"
        raise InputError(f"{path}: {place} is not valid. {problem['msg']}.") from error


def read_label_names(path: Path, matrix_name: str) -> list[str] | None:
    """Return the class name of each row of a matrix such as test_x, if the file has its labels."""
    present = array_names(path)
    name = f"{matrix_name.removesuffix('x')}y"
    if not matrix_name.endswith("x") or name not in present:
        return None
    # A class's name depends on which labels the other splits have.
    others = [other for other in ("train_y", "val_y", "test_y") if other in present]
    labels = {
        each: _read_labels(path, each, read_array(path, each).size) for each in {name, *others}
    }
    if labels[name].dtype.kind == "U" or "classes" not in present:
        return list(map(str, labels[name].tolist()))
    values = np.unique(np.concatenate(list(labels.values()))).tolist()
    name_of = dict(zip(values, _read_class_names(path, values), strict=True))
    return [name_of[value] for value in labels[name].tolist()]


def backbone_id(meta: dict[str, Any]) -> str | None:
    """Return an id of the backbone and its cropping, if `meta` states them.

    The features of two files can be compared only if their ids are equal.
    """
    weights = meta.get("weights")
    if weights and meta.get("whole_picture"):
        return f"{weights} whole"
    if weights and meta.get("resize"):
        return f"{weights} resize {meta['resize']}"
    return weights


def _with_layers(name: str, x: Array, layers: Mapping[str, Array]) -> dict[str, Array]:
    return {name: x, **{f"{name}_{layer}": values for layer, values in layers.items()}}


def _layer_names(present: Sequence[str]) -> list[str]:
    names = [name for name in present if name.startswith(TRAIN_LAYER_PREFIX)]
    return [name.removeprefix(TRAIN_LAYER_PREFIX) for name in names]


def _find_ood_arrays(present: Sequence[str]) -> dict[str, str]:
    """Return the name of the array of each OOD set."""
    matches = [match for match in map(OOD_ARRAY.fullmatch, present) if match]
    # The name of a layer may end in "_x" too, as conv2_x does.
    of_layers = {f"{match[0]}_{layer}" for match in matches for layer in _layer_names(present)}
    return {match["name"]: match[0] for match in matches if match[0] not in of_layers}


def _check_arrays_exist(path: Path, present: Sequence[str], needed: Iterable[str]) -> None:
    if missing := [name for name in needed if name not in present]:
        names = format_names(present, MAX_ARRAYS_LISTED)
        raise InputError(f"{path} has no array {missing[0]}. It has: {names}.")


def _warn_of_unused_arrays(
    path: Path, present: Sequence[str], used: set[str], logger: ProgressLogger
) -> None:
    if unused := [name for name in present if name not in used | OPTIONAL_ARRAYS]:
        names = format_names(unused, MAX_ARRAYS_LISTED)
        logger.warning(f"{path}: these arrays are not used: {names}.")


def _read_layers(
    path: Path, present: Sequence[str], matrices: Mapping[str, Array], listed: list[str] | None
) -> dict[str, dict[str, Array]]:
    """Return the layers of each matrix: those that `meta` lists, or else all that are complete."""
    layers: dict[str, dict[str, Array]] = {name: {} for name in matrices}
    for layer in _layer_names(present) if listed is None else listed:
        try:
            _check_arrays_exist(path, present, [f"{name}_{layer}" for name in matrices])
            found = _read_matrices(path, [f"{name}_{layer}" for name in matrices])
            for name, x in matrices.items():
                if len(found[f"{name}_{layer}"]) != len(x):
                    raise InputError(f"{path}: {name}_{layer} must have the rows of {name}.")
        except InputError:
            if listed is None:  # such an array may be anything, and is named as unused
                continue
            raise
        for name in matrices:
            layers[name][layer] = found[f"{name}_{layer}"]
    return layers


def _read_matrices(path: Path, names: Iterable[str]) -> dict[str, Array]:
    """Return these matrices, which must all be as wide as the first."""
    matrices = {name: read_matrix(path, name) for name in names}
    first = next(iter(matrices))
    width = matrices[first].shape[1]
    for name, x in matrices.items():
        if x.shape[1] != width:
            raise InputError(f"{path}: {name} has {x.shape[1]} columns and {first} has {width}.")
    return matrices


def _read_all_labels(path: Path, sizes: dict[str, int], has_names: bool) -> EncodedLabels:
    """Return the labels of the splits of these sizes, concatenated."""
    arrays = [_read_labels(path, f"{split}_y", size) for split, size in sizes.items()]
    if len({array.dtype.kind for array in arrays}) > 1:
        raise InputError(f"{path}: some label arrays hold text and others numbers.")
    y = np.concatenate(arrays)
    distinct = np.unique(y).tolist()
    if y.dtype.kind == "U":
        if missing := MISSING_LABELS.intersection(distinct):
            raise InputError(f"{path}: a label is '{min(missing)}', which marks a missing value.")
        return Classes.encode(y.tolist(), path)
    check_class_count(len(distinct), path)
    names = _read_class_names(path, distinct) if has_names else list(map(str, distinct))
    return EncodedLabels(classes=Classes(values=tuple(distinct), names=tuple(names)), y=y)


def _read_labels(path: Path, name: str, n_rows: int) -> Array:
    """Return one label array, as strings or as int64."""
    y = read_array(path, name)
    if y.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"{path}: {name} has shape {y.shape}, but there are {n_rows} rows.")
    if y.dtype.kind in "US":
        return _to_strings(y)
    fits_int64 = y.dtype.kind in "biuf" and float(np.abs(y.astype(np.float64)).max()) < INT64_LIMIT
    if fits_int64 and (y.astype(np.int64) == y).all():
        return y.astype(np.int64).ravel()
    raise InputError(f"{path}: the labels in {name} must be whole numbers or text.")


def _read_class_names(path: Path, values: list[int]) -> list[str]:
    """Return the names of the ascending label values: indexed by value if possible, or in order."""
    names = _to_strings(read_array(path, "classes")).tolist()
    if values[0] >= 0 and values[-1] < len(names):
        names = [names[value] for value in values]
    if len(names) != len(values) or len(set(names)) != len(names):
        raise InputError(
            f"{path}: classes must give each of the {len(values)} labels its own name."
        )
    return names


def _all_classes(classes: Classes) -> list[int | str]:
    """Return the classes as `backbone_classes` would list them."""
    return list(classes.names if classes.textual else classes.values)


def _read_last_layer(
    path: Path, backbone_classes: list[int | str] | None, classes: Classes, n_features: int
) -> LastLayer:
    if not LAST_LAYER_ARRAYS.issubset(array_names(path)):
        raise InputError(f"{path} must have both head_weight and head_bias, or neither.")
    weight = read_matrix(path, "head_weight")
    bias = read_array(path, "head_bias")
    if backbone_classes is None:
        backbone_classes = _all_classes(classes)
        if len(weight) != len(backbone_classes):
            raise InputError(
                f"{path}: head_weight has shape {weight.shape}, and the labels have "
                f"{len(backbone_classes)} classes. It needs a row for each class, or a meta that "
                'lists the class of each row, as json.dumps({"backbone_classes": [0, 2]}).'
            )
    n_classes = len(backbone_classes)
    is_valid = (
        weight.shape == (n_classes, n_features)
        and bias.shape == (n_classes,)
        and bias.dtype.kind in "iuf"
        and np.isfinite(bias).all()
        and len(set(backbone_classes)) == n_classes
    )
    if not is_valid:
        raise InputError(
            f"{path}: head_weight has shape {weight.shape} and head_bias {bias.shape}. They need a "
            f"finite row for each of the backbone's {n_classes} classes, of {n_features} "
            "columns."
        )
    names = tuple(_class_name(label, classes) for label in backbone_classes)
    return LastLayer(weight=weight, bias=bias, names=names)


def _class_name(label: int | str, classes: Classes) -> str | None:
    """Return the name of the class with this value or name, or None if there is none."""
    if isinstance(label, int):
        return None if classes.textual else classes.name_of.get(label)
    return label if label in classes.names else None


def _backbone_class_values(
    path: Path, backbone_classes: list[int | str], classes: Classes
) -> list[int]:
    """Return the backbone's classes as values. It may have seen classes that the file lacks."""
    values = {value for value, name in classes.name_of.items() if name in backbone_classes}
    if not classes.textual:
        values.update(label for label in backbone_classes if isinstance(label, int))
    if backbone_classes and not values:
        raise InputError(f"{path}: meta backbone_classes names none of the file's classes.")
    return sorted(values)


def _to_strings(array: Array) -> Array:
    """Return a flat array of strings. Bytes are decoded as UTF-8."""
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "replace").ravel()
    return array.astype(str).ravel()
