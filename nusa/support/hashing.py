"""Hashes that identify data by its content."""

import hashlib
import zlib
from collections.abc import Iterable

import numpy as np

from nusa.support.arrays import State


def hash_arrays(arrays: State, text: str = "") -> str:
    """Return the SHA-256 of `text` and of the arrays' names, types, shapes and contents."""
    sha = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        sha.update(f"{name} {array.dtype.str} {array.shape}".encode())
        sha.update(np.ascontiguousarray(array).data)
    return sha.hexdigest()


def crc32_of_fields(fields: Iterable[object], separator: bytes = b"") -> int:
    """Return the checksum of a database row, whose fields may be of any type if it is damaged."""
    encoded = (field if isinstance(field, bytes) else str(field).encode() for field in fields)
    return zlib.crc32(separator.join(encoded))


def split_seed(seed: int, known_classes: tuple[int, ...]) -> int:
    """Return the seed of a detector, derived from the user's seed and the known classes.

    So a class split's results do not depend on the other splits in a run, or on their order.
    """
    digest = hashlib.sha256(repr((seed, known_classes)).encode()).digest()
    return int.from_bytes(digest[:4]) // 2  # scikit-learn and PyOD take 31 bits
