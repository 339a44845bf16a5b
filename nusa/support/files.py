"""Write files so that a failure leaves the old one whole, and no file of the user's is lost."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nusa.support.errors import InputError, spell_option


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        try:
            temporary.replace(path)
        except PermissionError as error:  # Windows cannot rename over a file that is open
            raise InputError(
                f"{path} cannot be replaced, and is as it was. If another program has it open, "
                "close it there, and run the same command again."
            ) from error
    finally:
        temporary.unlink(missing_ok=True)


def protect_inputs(out: Path, *inputs: Path | None) -> None:
    """Raise `InputError` if `out` is one of the input files, under any name."""
    for path in inputs:
        if path and path.exists() and out.exists() and out.samefile(path):
            raise InputError(
                f"Writing {out} would overwrite the input {path}. "
                f"Choose another {spell_option('out')}."
            )


def check_overwrite(path: Path, kind: str, is_ours: Callable[[Path], object]) -> None:
    """Raise `InputError` unless `path` is absent, empty, or an earlier output of the same kind.

    Parameters
    ----------
    path : Path
        The file that is about to be written.
    kind : str
        The kind of output, for the message, such as "a model".
    is_ours : callable
        Tells from an existing file whether nusa wrote it as this kind of output.
    """
    if not path.exists():
        return
    with suppress(InputError):  # a file that cannot be read is not ours
        if path.is_file() and (path.stat().st_size == 0 or is_ours(path)):
            return
    raise InputError(
        f"Writing {path} would overwrite something that is not {kind} from nusa. "
        "Move it away, or write somewhere else."
    )


def starts_with(*prefixes: str) -> Callable[[Path], bool]:
    """Return a test, for `check_overwrite`, of whether a text file starts with one of these."""

    def check(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(max(map(len, prefixes))).startswith(prefixes)

    return check
