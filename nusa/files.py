"""Write a file so that a failure leaves the old one whole, and nobody else's is lost."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nusa.errors import InputError, option


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        try:
            scratch.replace(path)
        except PermissionError as error:  # Windows renames over no file that is open
            raise InputError(
                f"{path} cannot be replaced, and is as it was. If another program has it open, "
                "close it there, and run the same command again."
            ) from error
    finally:
        scratch.unlink(missing_ok=True)


def protect_inputs(out: Path, *inputs: Path | None) -> None:
    """Refuse to write to `out` if it is one of the inputs, under any name."""
    for path in inputs:
        if path and path.exists() and out.exists() and out.samefile(path):
            raise InputError(
                f"Writing {out} would overwrite the input {path}. Choose another {option('out')}."
            )


def claim(path: Path, kind: str, is_ours: Callable[[Path], object]) -> None:
    """Refuse to write to `path` unless it is free, empty, or holds this `kind` of output."""
    if not path.exists():
        return
    with suppress(InputError):
        if path.is_file() and (not path.stat().st_size or is_ours(path)):
            return
    raise InputError(
        f"Writing {path} would overwrite something that is not {kind} from nusa. "
        "Move it away, or write somewhere else."
    )


def starts_with(*openings: str) -> Callable[[Path], bool]:
    """For `claim`: whether a text file opens with one of these."""

    def check(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(max(map(len, openings))).startswith(openings)

    return check
