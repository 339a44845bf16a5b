"""Read a user's .npz: nothing is unpickled, and no size is taken on trust."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from nusa.io.limits import MAX_CELLS, MAX_VALUE, check_size
from nusa.support.arrays import Array
from nusa.support.errors import InputError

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


def stream_rows(path: Path, name: str, finite: bool = True) -> Iterator[Array]:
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
            block = block.reshape(count, shape[1])
            yield _finite(path, name, block, start) if finite else block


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
