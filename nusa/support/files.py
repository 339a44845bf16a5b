"""Write files so that a failure leaves the old ones whole, and no file of the user's is lost."""

import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from nusa.support.errors import InputError, spell_option

OWNER_ONLY = 0o600

Recogniser = Callable[[Path], object]  # tells from an existing file whether nusa wrote it

_ALLOWED = ContextVar("overwrite_allowed", default=False)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has succeeded."""
    with atomic_write_all([path]) as [temporary]:
        yield temporary


@contextmanager
def atomic_write_all(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`. They replace all of these files, or none.

    A replaced file keeps its mode. Each but the last is first copied, so put the largest last.
    """
    with ExitStack() as cleanup:
        temporaries = [cleanup.enter_context(_temporary_beside(path, "new")) for path in paths]
        yield temporaries
        for path, temporary in zip(paths, temporaries, strict=True):
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            _copy_permissions(path, temporary)

        backups = {}
        for path in filter(Path.exists, paths[:-1]):
            backups[path] = cleanup.enter_context(_temporary_beside(path, "old"))
            shutil.copyfile(path, backups[path])
            _copy_permissions(path, backups[path])

        with ExitStack() as undo:
            for path, temporary in zip(paths[:-1], temporaries[:-1], strict=True):
                _replace(path, temporary)
                undo.callback(_restore, path, backups.get(path))
            _replace(paths[-1], temporaries[-1])
            undo.pop_all()


def protect_inputs(out: Path, *inputs: Path | None, option: str = "out") -> None:
    """Raise `InputError` if `out` is one of the input files, under any name."""
    for path in inputs:
        if path and path.exists() and out.exists() and out.samefile(path):
            raise InputError(
                f"Writing {out} would overwrite the input {path}. "
                f"Choose another {spell_option(option)}."
            )


@contextmanager
def allow_overwrite(allowed: bool) -> Iterator[None]:
    """Within this block, let an output replace any file if `allowed`, as `--overwrite` does."""
    token = _ALLOWED.set(allowed or _ALLOWED.get())
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def check_overwrite(path: Path, kind: str, is_ours: Recogniser) -> None:
    """Raise `InputError` unless `path` is absent, empty, or an earlier output of the same kind.

    That is enough for a file that holds its own checksum. `Output` writes any other.

    Parameters
    ----------
    path : Path
        The file that is about to be written.
    kind : str
        The kind of output, for the message, such as "a model".
    is_ours : callable
        Tells from an existing file whether nusa wrote it as this kind of output.
    """
    if not needs_protection(path):
        return
    with suppress(InputError):  # a file that cannot be read is not ours
        if path.is_file() and is_ours(path):
            return
    raise overwrite_error(path, f"is not {kind} as nusa wrote it")


def needs_protection(path: Path) -> bool:
    """Return whether there is something to lose. A folder is refused, whatever is allowed."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, which a file cannot overwrite. Write elsewhere.")
    if not path.is_file():
        return path.exists()  # such as a named pipe
    return not _ALLOWED.get() and path.stat().st_size > 0


def overwrite_error(path: Path, reason: str) -> InputError:
    """Return the refusal to replace a file, with the ways around it."""
    return InputError(
        f"Writing {path} would overwrite a file that {reason}. Move it away, write somewhere "
        f"else, or replace it with {spell_option('overwrite', True)}."
    )


def starts_with(*prefixes: str) -> Recogniser:
    """Return a test of whether a text file starts with one of these."""

    def check(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(max(map(len, prefixes))).startswith(prefixes)

    return check


@contextmanager
def _temporary_beside(path: Path, role: str) -> Iterator[Path]:
    """Yield a hidden path in the same folder, and remove whatever is left there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{role}.{path.name}")
    if path.exists():  # it may be private, and then so is what is being written
        temporary.touch(mode=OWNER_ONLY)
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the mode of `source`, and its group and owner, as far as the system allows."""
    if sys.platform == "win32" or not source.exists():
        return
    status = source.stat()
    with suppress(OSError):
        os.chown(target, uid=-1, gid=status.st_gid)
        os.chown(target, uid=status.st_uid, gid=-1)
    with suppress(OSError):  # some file systems have no modes
        target.chmod(stat.S_IMODE(status.st_mode))


def _replace(path: Path, temporary: Path) -> None:
    try:
        temporary.replace(path)
    except PermissionError as error:  # Windows cannot rename over a file that is open
        raise InputError(
            f"{path} cannot be replaced, and is as it was. If another program has it open, "
            "close it there, and run the same command again."
        ) from error


def _restore(path: Path, backup: Path | None) -> None:
    """Put the old file back, or remove the new one if there was none."""
    if backup:
        backup.replace(path)
    else:
        path.unlink()
