"""Hashes that identify arrays by their content."""

import hashlib

import numpy as np

from nusa.support.arrays import State


def hash_arrays(arrays: State, text: str = "") -> str:
    """Return the SHA-256 of `text` and of the arrays' names, types, shapes and contents."""
    sha = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        sha.update(f"{name} {array.dtype.str} {array.shape}".encode())
        sha.update(np.ascontiguousarray(array).data)
    return sha.hexdigest()
