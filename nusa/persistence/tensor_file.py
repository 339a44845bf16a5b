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
from nusa.support.errors import InputError
from nusa.support.files import atomic_write, check_overwrite
from nusa.support.hashing import hash_arrays

FileKind = Literal["model", "backbone"]
CURRENT_FORMATS: dict[FileKind, int] = {"model": 3, "backbone": 2}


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
    check_overwrite_tensors(path, kind)
    with atomic_write(path) as scratch:
        contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        scratch.write_bytes(save(contiguous, metadata))


def check_overwrite_tensors(path: Path, kind: FileKind) -> None:
    """Refuse to write to `path` if it holds anything but a file of this kind."""
    check_overwrite(path, f"a {kind}", lambda path: kind_of(path) == kind)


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


def _check_kind_and_format(path: Path, kind: FileKind, metadata: dict[str, str]) -> None:
    if metadata.get("kind") != kind:
        raise InputError(f"{path} is not a {kind} file that nusa wrote.")
    if int(metadata["format"]) > CURRENT_FORMATS[kind]:
        raise InputError(
            f"{path} has {kind} format {metadata['format']}, and this nusa reads up to "
            f"{CURRENT_FORMATS[kind]}. Upgrade nusa."
        )
