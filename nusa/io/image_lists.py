"""Read an image list as OpenOOD writes it: on each line a path, a space and a class number."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.io.image_paths import MAX_PATH_SHOWN
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option

SUFFIXES = (".txt", ".lst")
NO_LABEL = -1  # as OpenOOD labels its OOD images
IMAGE_FOLDERS = (".", "images_classic", "images_largescale")  # within OpenOOD's data folder
LINE = re.compile(r"(?P<path>.+?)(\s+(?P<label>-?[0-9]{1,9}))?")


class ImageList(NamedTuple):
    """The images that a list names, in its order."""

    files: list[Path]
    labels: Array  # NO_LABEL where a line has none, or a negative one


def is_image_list(path: Path) -> bool:
    """Return whether the path is a file with the suffix of an image list."""
    return path.suffix.lower() in SUFFIXES and path.is_file()


def read_image_list(path: Path, root: Path | None = None) -> ImageList:
    """Return the files and labels of a list, once each file is known to exist.

    The paths start in the first folder that has the list's first image. That is `root`, or else
    the list's folder, one above it or the working directory, each also with `IMAGE_FOLDERS`.
    """
    lines = {number: LINE.fullmatch(line) for number, line in _read_lines(path)}
    entries = {number: match for number, match in lines.items() if match}
    if not entries:
        raise InputError(f"{path} lists no images.")
    first_number, first = next(iter(entries.items()))
    folder = _find_folder(path, first["path"], root)
    if folder is None:
        place = f"under {root}" if root else "beside the list or in any folder above it"
        raise InputError(
            f"{path}, line {first_number}: there is no file {first['path'][:MAX_PATH_SHOWN]!r} "
            f"{place}. Each line of an image list is a path, a space and a class number. Give the "
            f"folder where the paths start with {spell_option('root')}."
        )
    files = {number: folder / entry["path"] for number, entry in entries.items()}
    if absent := [number for number, file in files.items() if not _is_file(file)]:
        raise InputError(
            f"{path}: {len(absent):,} of its {len(files):,} images do not exist. The first is on "
            f"line {absent[0]}: {str(files[absent[0]])[:MAX_PATH_SHOWN]}."
        )
    labels = np.array([int(entry["label"] or NO_LABEL) for entry in entries.values()], np.int64)
    return ImageList(files=list(files.values()), labels=np.maximum(labels, NO_LABEL))


def _read_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, as an image list must be.") from error
    return enumerate(map(str.strip, text.split("\n")), start=1)


def _find_folder(path: Path, first_image: str, root: Path | None) -> Path | None:
    starts = [root] if root else [*path.absolute().parents, Path()]
    folders = (start / name for start in starts for name in IMAGE_FOLDERS)
    return next((folder for folder in folders if _is_file(folder / first_image)), None)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a long text)
