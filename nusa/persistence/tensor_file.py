"""A safetensors file of named arrays, with a JSON header, a format version and a checksum."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nusa import __version__
from nusa.support.arrays import State
from nusa.support.errors import InputError, spell_option
from nusa.support.files import atomic_write, check_overwrite
from nusa.support.hashing import hash_arrays

FileKind = Literal["model", "backbone"]
CURRENT_FORMATS: dict[FileKind, int] = {"model": 3, "backbone": 3}
MAX_HEADER_BYTES = 100_000_000  # safetensors reads no file with a larger header
ARRAY_ENTRY_BYTES = 200  # at most, for an array's type, shape and offsets in that header


class TensorFile(NamedTuple):
    """The contents of a file, in the format that it was written in."""

    header: dict[str, Any]
    arrays: State
    format_version: int


def write_tensors(path: Path, kind: FileKind, header: dict[str, Any], arrays: State) -> None:
    """Write a file of this kind in its current format, replacing only another of that kind."""
    format_version = CURRENT_FORMATS[kind]
    header_json = json.dumps(header | {"format": format_version})  # so the checksum covers it too
    metadata = {
        "kind": kind,
        "format": str(format_version),
        "nusa": __version__,
        "header": header_json,
        "sha256": hash_arrays(arrays, header_json),
    }
    _check_header_size(path, metadata, arrays)
    check_overwrite_tensors(path, kind)
    with atomic_write(path) as scratch:
        contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        scratch.write_bytes(save(contiguous, metadata))


def check_overwrite_tensors(path: Path, kind: FileKind) -> None:
    """Refuse to write to `path` unless it holds a file of this kind that matches its checksum."""
    check_overwrite(path, f"a {kind}", lambda path: read_tensors(path, kind))


def kind_of(path: Path) -> str | None:
    """Return the kind of a file that nusa wrote, or None for any other file."""
    with suppress(SafetensorError), safe_open(path, "numpy") as file:
        return (file.metadata() or {}).get("kind")
    return None


def read_tensors(path: Path, kind: FileKind) -> TensorFile:
    """Return the contents of a file of this kind, once they match its checksum."""
    if not path.is_file():
        raise InputError(f"{path}: no such {kind} file.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_kind_and_format(path, kind, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no dict)
        if hash_arrays(arrays, metadata["header"]) != metadata["sha256"]:
            raise InputError(f"{path} is damaged: its contents do not match their hash.")
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file ({error}).") from error
    header = json.loads(metadata["header"])
    format_version = header.pop("format", 1)  # format 1 has it only in the unchecked metadata
    return TensorFile(header=header, arrays=arrays, format_version=format_version)


def _check_header_size(path: Path, metadata: dict[str, str], arrays: State) -> None:
    n_bytes = len(json.dumps([metadata, *arrays])) + ARRAY_ENTRY_BYTES * len(arrays)
    if n_bytes > MAX_HEADER_BYTES:
        raise InputError(
            f"{path} was not written: its header, with the names of all classes, columns and "
            f"categories, would take {n_bytes:,} bytes, and safetensors reads at most "
            f"{MAX_HEADER_BYTES:,}. Leave out columns of long text with {spell_option('drop')}."
        )


def _check_kind_and_format(path: Path, kind: FileKind, metadata: dict[str, str]) -> None:
    if metadata.get("kind") != kind:
        raise InputError(f"{path} is not a {kind} file that nusa wrote.")
    if int(metadata["format"]) > CURRENT_FORMATS[kind]:
        raise InputError(
            f"{path} has {kind} format {metadata['format']}, and this nusa reads up to "
            f"{CURRENT_FORMATS[kind]}. Upgrade nusa."
        )
