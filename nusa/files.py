"""Write a file so that a failure leaves the old one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nusa.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def protect_inputs(out: Path, *inputs: Path | None) -> None:
    """Refuse to write to `out` if it is one of the inputs, under any name."""
    for path in inputs:
        if path and path.exists() and out.exists() and out.samefile(path):
            raise InputError(
                f"Writing {out} would overwrite the input {path}. Choose another --out."
            )
