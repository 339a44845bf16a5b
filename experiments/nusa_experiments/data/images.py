"""Labelled images, from class folders or CIFAR-10's own files, divided into parts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.arrays import Array
from nusa.errors import InputError
from nusa_experiments.data import cifar
from nusa_experiments.data.classes import Classes
from nusa_experiments.data.division import divide
from nusa_experiments.data.photos import Source, image_files, is_visible, open_image
from nusa_experiments.feedback import Feedback

PART_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
TEST_SHARE = 0.2


class ImagePart(NamedTuple):
    sources: Sequence[Source]
    y: Array

    def take(self, rows: Array) -> "ImagePart":
        return ImagePart([self.sources[row] for row in rows], self.y[rows])


@dataclass(frozen=True)
class ImageSet:
    """Images divided into "train", "val" and "test"."""

    parts: dict[str, ImagePart]
    classes: Classes
    source: str
    hashes: dict[str, Array]  # of each image, for the parts that were divided here


def load_images(
    data: Path | None, val_share: float, seed: int, per_class: int | None, feedback: Feedback
) -> ImageSet:
    """Find the images, and hold out what the data does not: test first, then validation."""
    if data is not None and not data.exists():
        raise InputError(f"--data {data}: no such file or folder.")
    if data is None or cifar.is_cifar(data):
        names, arrays = cifar.read(data or cifar.download(feedback))
        classes, source = Classes(tuple(range(len(names))), names), "CIFAR-10"
        parts = {name: ImagePart(list(x), y) for name, (x, y) in arrays.items()}
    else:
        classes, parts = _read_folders(data, feedback)
        source = _describe(data, classes, parts["train"])
    if per_class:
        parts = {name: _subset(part, per_class, seed) for name, part in parts.items()}
        source += f", at most {per_class} images a class in each of {' and '.join(parts)}"

    test = 0 if "test" in parts else TEST_SHARE
    val = 0 if "val" in parts else val_share * (1 - test)
    shares = {"train": 1 - val - test, "val": val, "test": test}
    whole = parts["train"]
    contents = [hashlib.sha256(_bytes(item)).hexdigest()[:12] for item in whole.sources]
    copies = np.unique(contents, return_inverse=True)[1]
    rows = divide(whole.y, copies, {k: v for k, v in shares.items() if v}, seed, classes.name)
    parts |= {name: whole.take(index) for name, index in rows.items()}
    hashes = {name: np.array(contents)[index] for name, index in rows.items()}
    return ImageSet(
        {name: parts[name] for name in shares if name in parts}, classes, source, hashes
    )


def _subfolders(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_dir() and is_visible(Path(p.name)))


def _read_folders(root: Path, feedback: Feedback) -> tuple[Classes, dict[str, ImagePart]]:
    inside = _subfolders(root)
    if len(inside) == 1 and _subfolders(inside[0]):  # as an archive unpacks
        return _read_folders(inside[0], feedback)
    roots = {PART_NAMES[p.name.lower()]: p for p in inside if p.name.lower() in PART_NAMES}
    found = [
        (part, folder.name, file)
        for part, top in (roots if "train" in roots else {"train": root}).items()
        for folder in _subfolders(top)
        for file in image_files(folder, feedback)
    ]
    if len({name for part, name, _ in found if part == "train"}) < 2:
        raise InputError(
            f"--data {root} must hold a folder of images for each of two or more classes."
        )
    if empty := [top for part, top in roots.items() if part not in {row[0] for row in found}]:
        raise InputError(f"{empty[0]} has no class folders with images.")
    classes, y = Classes.encode([name for _, name, _ in found], root)
    everything = ImagePart([file for *_, file in found], y)
    owner = np.array([part for part, *_ in found])
    parts = {str(part): everything.take(np.flatnonzero(owner == part)) for part in np.unique(owner)}
    return Classes(classes.values, classes.names), parts


def _describe(root: Path, classes: Classes, train: ImagePart) -> str:
    first = train.sources[0]
    if (
        classes.names == cifar.CLASSES
        and isinstance(first, Path)
        and open_image(first).size == (32, 32)
    ):
        return "CIFAR-10, JPEG copy" if first.suffix.lower() in (".jpg", ".jpeg") else "CIFAR-10"
    return f"images in {root.resolve().name}"


def _subset(part: ImagePart, per_class: int, seed: int) -> ImagePart:
    order = np.random.default_rng(seed).permutation(len(part.y))
    chosen = [order[part.y[order] == value][:per_class] for value in np.unique(part.y)]
    return part.take(np.sort(np.concatenate(chosen)))


def _bytes(source: Source) -> bytes:
    return source.read_bytes() if isinstance(source, Path) else source.tobytes()
