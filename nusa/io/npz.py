"""Read named arrays from an .npz file, or from a folder of .npy files, which is memory-mapped.

Nothing is unpickled, and each size is checked before it is used.
"""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from nusa.io.frames import MATRIX_NDIM, all_valid, is_invalid
from nusa.io.limits import MAX_BYTES, MAX_VALUE, check_size
from nusa.support.arrays import Array, batch_slices
from nusa.support.errors import InputError

VALUES_PER_BATCH = 200_000
MAIN_ARRAYS = ("train_x", "test_x", "x")  # one of them tells a folder of arrays from one of images
DAMAGED_FILE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
)


class _StoredArray(NamedTuple):
    """An array whose header has been read and checked."""

    file: IO[bytes]  # positioned at the first value
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def n_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def holds_arrays(path: Path) -> bool:
    """Return whether the path is an .npz file, or a folder of .npy files with features."""
    if path.is_dir():
        return any(npy_path(path, name).exists() for name in MAIN_ARRAYS)
    return path.suffix.lower() == ".npz"


def npy_path(folder: Path, name: str) -> Path:
    """Return the file of one array in a folder."""
    return folder / f"{name}.npy"


def array_names(path: Path) -> list[str]:
    """Return the names of the arrays in an .npz file or a folder."""
    if path.is_dir():
        return sorted(file.stem for file in path.glob("[!.]*.npy"))
    _refuse_pipe(path)
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except DAMAGED_FILE_ERRORS as error:
        raise InputError(f"{path} is truncated, or is not an .npz file ({error}).") from error


def is_matrix_beside(path: Path, name: str, other: str) -> bool:
    """Return whether an array is a matrix of numbers, with a row for each row of another."""
    with suppress(InputError), _open_array(path, name) as stored, _open_array(path, other) as main:
        _check_matrix(path, name, stored.shape, stored.dtype)
        return stored.shape[:1] == main.shape[:1]
    return False


def read_array(path: Path, name: str) -> Array:
    """Return one array, of any shape and any type but object."""
    with _open_array(path, name) as stored:
        check_size(f"{path}: {name}", math.prod(stored.shape[:1]), math.prod(stored.shape[1:]))
        if stored.n_bytes > MAX_BYTES:
            raise InputError(f"{path}: {name} is larger than the limit of 4 GB.")
        stored.file.seek(0)
        return npy.read_array(stored.file, allow_pickle=False)


def read_matrix(path: Path, name: str) -> Array:
    """Return one array, which must be a matrix of finite numbers. A folder's is not loaded."""
    x = _map_matrix(path, name) if path.is_dir() else read_array(path, name)
    _check_matrix(path, name, x.shape, x.dtype)
    for rows in batch_slices(*x.shape):
        _check_finite(path, name, x[rows], first_row=rows.start)
    return x


def _map_matrix(folder: Path, name: str) -> Array:
    """Return a read-only map of an array's file, which may be past the limit on cells."""
    with _open_array(folder, name) as stored:
        _check_matrix(folder, name, stored.shape, stored.dtype)
        n_rows, n_columns = stored.shape
        check_size(f"{folder}: {name}", n_rows, 0)
        check_size(f"{folder}: {name}", 0, n_columns)
        return npy.open_memmap(npy_path(folder, name), mode="r")


def stream_matrix(
    path: Path, name: str, finite: bool = True, batch_size: int | None = None
) -> Iterator[Array]:
    """Yield a matrix in batches of rows. `finite=False` allows any values."""
    with _open_array(path, name) as stored:
        _check_matrix(path, name, stored.shape, stored.dtype)
        n_rows, n_columns = stored.shape
        check_size(f"{path}: {name}", 0, n_columns)
        # In Fortran order the values of a row are not stored together, so it cannot be streamed.
        read_whole = _map_matrix if path.is_dir() else read_array
        whole = read_whole(path, name) if stored.fortran_order else None
        batch_size = batch_size or max(1, VALUES_PER_BATCH // n_columns)
        for start in range(0, n_rows, batch_size):
            size = min(batch_size, n_rows - start)
            if whole is None:
                data = stored.file.read(size * n_columns * stored.dtype.itemsize)
                batch = np.frombuffer(data, stored.dtype).reshape(size, n_columns)
            else:
                batch = whole[start : start + size]
            if finite:
                _check_finite(path, name, batch, first_row=start)
            yield batch


@contextmanager
def _open_array(path: Path, name: str) -> Iterator[_StoredArray]:
    _refuse_pipe(path)
    try:
        with _open_npy(path, name) as (file, file_size):
            if npy.read_magic(file) == (1, 0):
                shape, fortran_order, dtype = npy.read_array_header_1_0(file)
            else:
                shape, fortran_order, dtype = npy.read_array_header_2_0(file)
            if dtype.hasobject:
                raise InputError(
                    f"{path}: {name} is a pickled array, which is unsafe to load. "
                    "Save it as numbers or text, for example with .astype(float) or .astype(str)."
                )
            stored = _StoredArray(file=file, shape=shape, fortran_order=fortran_order, dtype=dtype)
            if stored.n_bytes > file_size:
                raise InputError(f"{path}: {name} is truncated: it claims the shape {shape}.")
            yield stored
    except InputError:  # it is a ValueError, which the next clause would catch
        raise
    except (*DAMAGED_FILE_ERRORS, KeyError) as error:
        raise InputError(f"{path}: {name} is damaged or truncated ({error}).") from error


@contextmanager
def _open_npy(path: Path, name: str) -> Iterator[tuple[IO[bytes], int]]:
    """Yield an array's .npy file, in a folder or within an .npz, and its size."""
    if path.is_dir():
        file_path = npy_path(path, name)
        _refuse_pipe(file_path)
        with file_path.open("rb") as file:
            yield file, file_path.stat().st_size
    else:
        member = f"{name}.npy"
        with zipfile.ZipFile(path) as archive, archive.open(member) as packed:
            yield packed, archive.getinfo(member).file_size


def _refuse_pipe(path: Path) -> None:
    if path.is_fifo():
        raise InputError(f"{path} is a pipe, which an .npz cannot be read from. Save it as a file.")


def _check_matrix(path: Path, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{path}: {name} must hold real numbers, not {dtype}.")
    if len(shape) != MATRIX_NDIM or 0 in shape:
        raise InputError(f"{path}: {name} must have rows and columns; its shape is {shape}.")


def _check_finite(path: Path, name: str, x: Array, first_row: int = 0) -> None:
    if not all_valid(x):
        row, column = np.argwhere(is_invalid(x))[0]
        raise InputError(
            f"{path}: {name}[{first_row + row}, {column}] is {x[row, column]}. "
            f"Features must be finite and within ±{MAX_VALUE:g}."
        )
