"""Feature files: arrays in an .npz, never pickled."""

import json
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy
from pydantic import BaseModel, ConfigDict, ValidationError

from nusa.arrays import Array
from nusa.errors import InputError
from nusa.files import replacing
from nusa_experiments.data.classes import Classes, check_class_count
from nusa_experiments.data.dataset import Dataset, Part
from nusa_experiments.data.limits import MAX_CELLS, MAX_VALUE, check_size

PARTS = ("train", "val", "test")
BLOCK_CELLS = 200_000
UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
)


class Meta(BaseModel):
    """The keys of `meta` that the product acts on. Others are kept as they are."""

    model_config = ConfigDict(extra="allow")
    source: str | None = None
    backbone: str | None = None
    backbone_accuracy: float | None = None
    backbone_classes: list[int | str] | None = None
    scale: Literal["none", "standard"] | None = None
    weights: str | None = None


def array_names(path: Path) -> list[str]:
    """The names of the arrays in an .npz."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except UNREADABLE as error:
        raise InputError(f"{path} is truncated, or is not an .npz file ({error}).") from error


@contextmanager
def _open_array(path: Path, name: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, Any]]:
    """The file at the array's data, and its shape, Fortran order and type, all checked."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            if npy.read_magic(file) == (1, 0):
                shape, fortran, dtype = npy.read_array_header_1_0(file)
            else:
                shape, fortran, dtype = npy.read_array_header_2_0(file)
            if dtype.hasobject:
                raise InputError(
                    f"{path}: {name} is a pickled array, which is unsafe to load. "
                    "Save it as numbers or text, for example with .astype(float) or .astype(str)."
                )
            if math.prod(shape) * dtype.itemsize > archive.getinfo(f"{name}.npy").file_size:
                raise InputError(f"{path}: {name} is truncated: it claims the shape {shape}.")
            yield file, shape, fortran, dtype
    except InputError:
        raise
    except (*UNREADABLE, KeyError) as error:
        raise InputError(f"{path}: {name} is damaged or truncated ({error}).") from error


def read_array(path: Path, name: str) -> Array:
    """One array. Its header is checked before any memory is set aside for it."""
    with _open_array(path, name) as (file, shape, _, dtype):
        check_size(f"{path}: {name}", math.prod(shape[:1]), math.prod(shape[1:]))
        if math.prod(shape) * dtype.itemsize > 8 * MAX_CELLS:
            raise InputError(f"{path}: {name} is larger than the limit of 4 GB.")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def read_rows(path: Path, name: str) -> Array:
    """An array of finite numbers (rows, columns)."""
    x = read_array(path, name)
    _check_form(path, name, x.shape, x.dtype)
    return _finite(path, name, x)


def stream_rows(path: Path, name: str) -> Iterator[Array]:
    """`read_rows`, a block at a time."""
    with _open_array(path, name) as (file, shape, fortran, dtype):
        _check_form(path, name, shape, dtype)
        check_size(f"{path}: {name}", 0, shape[1])
        whole = read_array(path, name) if fortran else None  # its rows are not stored together
        size = max(1, BLOCK_CELLS // shape[1])
        for start in range(0, shape[0], size):
            count = min(size, shape[0] - start)
            if whole is None:
                block = np.frombuffer(file.read(count * shape[1] * dtype.itemsize), dtype)
            else:
                block = whole[start : start + count]
            yield _finite(path, name, block.reshape(count, shape[1]), start)


def _check_form(path: Path, name: str, shape: tuple[int, ...], dtype: Any) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{path}: {name} must hold real numbers, not {dtype}.")
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"{path}: {name} must have rows and columns; its shape is {shape}.")


def _finite(path: Path, name: str, x: Array, first_row: int = 0) -> Array:
    if not -MAX_VALUE <= float(x.min()) <= float(x.max()) <= MAX_VALUE:
        row, column = np.argwhere(~(np.abs(x.astype(np.float64)) <= MAX_VALUE))[0]
        raise InputError(
            f"{path}: {name}[{first_row + row}, {column}] is {x[row, column]}. "
            f"Features must be finite and within ±{MAX_VALUE:g}."
        )
    return x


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
        classes, labels = Classes.encode(np.char.strip(labels).tolist(), path)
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
