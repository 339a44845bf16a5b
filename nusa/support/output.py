"""Replace only a file that nusa wrote and that nobody has changed since, unless told to."""

import csv
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nusa.support.files import (
    Recogniser,
    atomic_write_all,
    check_overwrite,
    needs_protection,
    overwrite_error,
)

HASH_LENGTH = 16


@dataclass(frozen=True, kw_only=True)
class Output:
    """Files that are written together, with a hidden record of their hashes.

    A file in the record is replaced only if it still has that hash. Any other must pass `is_ours`,
    and if it is a CSV file, have exactly the columns that are about to be written.

    Attributes
    ----------
    record : Path
        A JSON file of hashes, by each file's path from the record's folder.
    kind : str
        The kind of output, for messages, such as "a review".
    is_ours : callable, optional
        Recognises a file that is not in the record, such as one from an earlier release.
        By default none is ours.
    former_columns : sequence of list of str
        The columns with which earlier releases wrote these CSV files. Those are replaced too.
    """

    record: Path
    kind: str
    is_ours: Recogniser = lambda path: False
    former_columns: Sequence[list[str]] = ()

    @classmethod
    def for_file(cls, path: Path, kind: str, is_ours: Recogniser) -> Self:
        """Return an output of one file, whose record is named after it."""
        return cls(record=path.parent / f".{path.name}.nusa-hash", kind=kind, is_ours=is_ours)

    def recorded_hashes(self) -> dict[Path, str]:
        """Return each file's hash as it was written. An absent or damaged record gives none."""
        with suppress(OSError, ValueError, AttributeError):
            hashes = json.loads(self.record.read_bytes())
            return {self.record.parent / name: value for name, value in hashes.items()}
        return {}

    def check(self, *paths: Path) -> None:
        """Raise `InputError` if one of these files must be kept. Call it before long work."""
        recorded = self.recorded_hashes()
        for path in filter(needs_protection, paths):
            if path not in recorded:
                check_overwrite(path, self.kind, self.is_ours)
            elif not path.is_file() or hash_file(path) != recorded[path]:
                raise overwrite_error(path, "has been changed since nusa wrote it")

    @contextmanager
    def writing(self, *paths: Path) -> Iterator[list[Path]]:
        """Yield a temporary path for each file. They replace all of the files, or none."""
        self.check(*paths)
        with atomic_write_all([self.record, *paths]) as [new_record, *temporaries]:
            yield temporaries
            self.check(*paths)  # one may have been edited meanwhile
            self._check_columns(paths, temporaries)
            hashes = {
                path.relative_to(self.record.parent).as_posix(): hash_file(temporary)
                for path, temporary in zip(paths, temporaries, strict=True)
            }
            new_record.write_bytes(json.dumps(hashes, indent=0, sort_keys=True).encode())

    def write(self, contents: Mapping[Path, bytes]) -> None:
        """Write all of these files, or none."""
        with self.writing(*contents) as temporaries:
            for temporary, content in zip(temporaries, contents.values(), strict=True):
                temporary.write_bytes(content)

    def _check_columns(self, paths: Sequence[Path], temporaries: Sequence[Path]) -> None:
        """Refuse to replace a CSV file that is not in the record by one with other columns."""
        recorded = self.recorded_hashes()
        for path, temporary in zip(paths, temporaries, strict=True):
            if path.suffix.lower() != ".csv" or path in recorded:
                continue
            accepted = [_columns(temporary), *self.former_columns]
            if needs_protection(path) and _columns(path) not in accepted:
                raise overwrite_error(path, "has other columns than would be written")


def remove_if_unchanged(path: Path, recorded_hash: str) -> bool:
    """Remove an earlier output that nobody has changed, and return whether it was removed."""
    with suppress(OSError):  # it may be gone, or open
        if hash_file(path) == recorded_hash:
            path.unlink()
            return True
    return False


def hash_file(path: Path) -> str:
    """Return the hash of a file, as a record holds it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_LENGTH]


def _columns(path: Path) -> list[str]:
    with (
        suppress(csv.Error),
        path.open(encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        return next(csv.reader(file), [])
    return []
