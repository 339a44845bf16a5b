"""A safetensors file of named arrays with a versioned JSON header."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nusa import __version__
from nusa.support.arrays import State
from nusa.support.errors import InputError
from nusa.support.files import atomic_write, check_overwrite
from nusa.support.hashing import hash_arrays

FORMAT = 2


def write_tensors(path: Path, kind: str, header: dict[str, Any], arrays: State) -> None:
    """Write a file of this kind ("model" or "backbone")."""
    text = json.dumps(header | {"format": FORMAT})  # in here the hash covers it
    metadata = {
        "kind": kind,
        "format": str(FORMAT),
        "nusa": __version__,
        "header": text,
        "sha256": hash_arrays(arrays, text),
    }
    check_overwrite_tensors(path, kind)
    with atomic_write(path) as scratch:
        ordered = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        scratch.write_bytes(save(ordered, metadata))


def check_overwrite_tensors(path: Path, kind: str) -> None:
    """Refuse to write to `path` if it holds anything but a file of this kind."""
    check_overwrite(path, f"a {kind}", lambda path: kind_of(path) == kind)


def kind_of(path: Path) -> str | None:
    """What a file holds, if nusa wrote it."""
    with suppress(SafetensorError), safe_open(path, "numpy") as file:
        return (file.metadata() or {}).get("kind")
    return None


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Any], State]:
    """The header, with its "format", and the arrays of such a file, checked against its hash."""
    if not path.is_file():
        raise InputError(f"{path}: no such {kind} file.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("kind") != kind:
                raise InputError(f"{path} is not a {kind} file that nusa wrote.")
            if int(metadata["format"]) > FORMAT:
                raise InputError(
                    f"{path} has {kind} format {metadata['format']}, and this nusa reads up to "
                    f"{FORMAT}. Upgrade nusa."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if hash_arrays(arrays, metadata["header"]) != metadata["sha256"]:
            raise InputError(f"{path} is damaged: its contents do not match their hash.")
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file ({error}).") from error
    return {"format": 1} | json.loads(metadata["header"]), arrays
