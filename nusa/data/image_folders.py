"""Labelled photos, from a folder for each class."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.data.classes import ONE_CLASS, Classes
from nusa.io.images import ImageSource, entries, image_files, is_image
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger

PART_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


class LabelledImages(NamedTuple):
    sources: Sequence[ImageSource]
    y: Array

    def take(self, rows: Array) -> "LabelledImages":
        return LabelledImages([self.sources[row] for row in rows], self.y[rows])

    def at_most(self, per_class: int, seed: int) -> "LabelledImages":
        """A seeded subset."""
        order = np.random.default_rng(seed).permutation(len(self.y))
        chosen = [order[self.y[order] == value][:per_class] for value in np.unique(self.y)]
        return self.take(np.sort(np.concatenate(chosen)))


def read_folders(
    root: Path, logger: ProgressLogger, no_label: bool = False
) -> tuple[Classes, dict[str, LabelledImages]]:
    """The classes, and the photos of "train" and of any "val" and "test" that `root` has."""
    roots = _part_folders(root)
    if not roots and not no_label and len(inside := _subfolders(root)) == 1:
        loose = any(map(is_image, [*entries(root), *entries(inside[0])]))
        if _subfolders(inside[0]) and not loose and not inside[0].is_symlink():
            return read_folders(inside[0], logger)  # as an archive unpacks
    found: list[tuple[str, str, Path]] = []
    for part, top in (roots or {"train": root}).items():
        folders = [] if no_label else _subfolders(top)
        held = [(part, f.name, file) for f in folders for file in image_files(f, logger)]
        if held and (count := sum(map(is_image, entries(top)))):
            logger.warning(f"Passed over {count} photo(s) in {top} that are in no class folder.")
        if not held and (no_label or not roots):
            held = [(part, ONE_CLASS.names[0], file) for file in image_files(top, logger)]
        if not held:
            raise InputError(f"{top} has no {'class folders with ' * bool(roots)}images.")
        found += held
    classes, y = Classes.encode([name for _, name, _ in found], root)
    everything = LabelledImages([file for *_, file in found], y)
    owner = np.array([part for part, *_ in found])
    parts = {part: everything.take(np.flatnonzero(owner == part)) for part in roots or ["train"]}
    return Classes(classes.values, classes.names), parts


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def _part_folders(root: Path) -> dict[str, Path]:
    """train/, val/ and test/. A `train` with photos and no class folders is itself a class."""
    named = [path for path in _subfolders(root) if path.name.lower() in PART_NAMES]
    roots = {PART_NAMES[path.name.lower()]: path for path in named}
    if "train" not in roots or not _subfolders(roots["train"]):
        return {}
    if any(map(is_image, entries(roots["train"]))) and len(named) < len(_subfolders(root)):
        return {}
    if len(roots) < len(named):
        raise InputError(f"{root} has two folders of validation photos. Keep one.")
    return {part: roots[part] for part in ("train", "val", "test") if part in roots}
