"""A file that can be read more than once, even if the user gave a pipe."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from nusa.io import limits
from nusa.support.errors import InputError

BYTES_PER_READ = 2**20


@dataclass(frozen=True)
class InputFile:
    """A table file. In a message it appears as the path that the user gave."""

    path: Path  # as the user gave it
    location: Path  # where its bytes are: the same path, or a copy of a pipe
    encoding: str  # of a text file

    def __str__(self) -> str:
        """Return the path that the user gave."""
        return str(self.path)

    def open_text(self, newline: str | None = None) -> IO[str]:
        """Open the file as text, through gzip if its name ends in .gz. `newline` is `open`'s."""
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        return opener(self.location, "rt", encoding=encoding, newline=newline)


@contextmanager
def input_file(path: Path, encoding: str) -> Iterator[InputFile]:
    """Yield the file at this path. A pipe is first copied to a temporary file."""
    if not path.is_fifo():
        yield InputFile(path=path, location=path, encoding=encoding)
        return
    with TemporaryDirectory(prefix="nusa-") as folder:
        copy = Path(folder, "pipe")
        _copy_pipe(path, copy)
        yield InputFile(path=path, location=copy, encoding=encoding)


def _copy_pipe(pipe: Path, copy: Path) -> None:
    with pipe.open("rb") as source, copy.open("wb") as target:
        while data := source.read(BYTES_PER_READ):
            target.write(data)
            if target.tell() > limits.MAX_BYTES:
                raise InputError(f"The pipe {pipe} holds more than 4 GB. Save it as a file.")
