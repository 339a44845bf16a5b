"""Labelled images, from class folders or CIFAR-10's own files, divided into parts."""

import hashlib
from collections.abc import Set
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nusa.data.classes import Classes
from nusa.data.image_folders import LabelledImages, read_folders
from nusa.io.images import ImageSource, check_image, image_files, open_image
from nusa.splitting.stratified import stratified_split
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger
from nusa_experiments.paper import cifar

TEST_SHARE = 0.2


@dataclass(frozen=True)
class ImageSet:
    """Images divided into "train", "val" and "test"."""

    parts: dict[str, LabelledImages]
    classes: Classes
    source: str
    hashes: dict[str, Array]  # of each image


def load_images(
    data: Path | None,
    val_share: float,
    seed: int,
    per_class: int | None,
    logger: ProgressLogger,
    trained_on: Set[str] = frozenset(),
    as_given: bool = False,
) -> ImageSet:
    """Find the images, and hold out what the data does not: test first, then validation.

    The data's own held-out images lose any that copy a training image or one of `trained_on`.
    With `as_given`, nothing more is held out.
    """
    if data is not None and not data.exists():
        raise InputError(f"--data {data}: no such file or folder.")
    if data is None or cifar.is_cifar(data):
        names, arrays = cifar.read(data or cifar.download(logger))
        classes, source = Classes(tuple(range(len(names))), names), "CIFAR-10"
        parts = {name: LabelledImages(list(x), y) for name, (x, y) in arrays.items()}
    else:
        classes, parts = read_folders(data, logger)
        source = _describe(data, classes, parts["train"])
    if per_class:
        parts = {name: part.at_most(per_class, seed) for name, part in parts.items()}
        source += f", at most {per_class} images a class in each of {' and '.join(parts)}"

    hashes = {name: np.array(list(map(_hash, part.sources))) for name, part in parts.items()}
    seen = trained_on | set(hashes["train"].tolist())
    for name in [name for name in parts if name != "train"]:
        new = np.flatnonzero([content not in seen for content in hashes[name].tolist()])
        if not len(new):
            raise InputError(f"Every image in {name}/ is a copy of a training image.")
        if copies := len(hashes[name]) - len(new):
            logger.warning(
                f"{copies:,} of the {len(hashes[name]):,} images in {name}/ are copies of "
                "training images, and are left out."
            )
            parts[name], hashes[name] = parts[name].take(new), hashes[name][new]

    if as_given:
        return ImageSet(parts, classes, source, hashes)
    test = 0 if "test" in parts else TEST_SHARE
    val = 0 if "val" in parts else val_share * (1 - test)
    shares = {"train": 1 - val - test, "val": val, "test": test}
    whole, contents = parts["train"], hashes["train"]
    same = np.unique(contents, return_inverse=True)[1]
    rows = stratified_split(
        whole.y, same, {k: v for k, v in shares.items() if v}, seed, classes.name
    )
    parts |= {name: whole.take(index) for name, index in rows.items()}
    hashes |= {name: contents[index] for name, index in rows.items()}
    ordered = {name: parts[name] for name in shares if name in parts}
    return ImageSet(ordered, classes, source, hashes)


def pixel_hashes(part: LabelledImages) -> list[str]:
    """The same for an image in an archive and in a PNG file."""
    return [_hash(np.asarray(open_image(source))) for source in part.sources]


def with_validation(images: ImageSet, wanted: Set[str]) -> ImageSet | None:
    """Divided anew, with just the images of these pixel hashes in "val", if all are to be had."""
    train, val = images.parts["train"], images.parts["val"]
    whole = LabelledImages([*train.sources, *val.sources], np.r_[train.y, val.y])
    pixels, hashes = pixel_hashes(whole), np.r_[images.hashes["train"], images.hashes["val"]]
    if not wanted <= set(pixels):
        return None
    held = np.array([content in wanted for content in pixels])
    rows = {"train": np.flatnonzero(~held), "val": np.flatnonzero(held)}
    return replace(
        images,
        parts=images.parts | {name: whole.take(index) for name, index in rows.items()},
        hashes=images.hashes | {name: hashes[index] for name, index in rows.items()},
    )


def outside_images(path: Path, logger: ProgressLogger) -> list[Path]:
    """All images under a folder, each checked as far as its header."""
    if not path.is_dir() or not (files := image_files(path, logger)):
        raise InputError(f"--outside {path} must be a folder that holds images.")
    for file in files:
        check_image(file)
    return files


def _describe(root: Path, classes: Classes, train: LabelledImages) -> str:
    first = train.sources[0]
    if (
        classes.names == cifar.CLASSES
        and isinstance(first, Path)
        and open_image(first).size == (32, 32)
    ):
        return "CIFAR-10, JPEG copy" if first.suffix.lower() in (".jpg", ".jpeg") else "CIFAR-10"
    return f"images in {root.resolve().name}"


def _hash(source: ImageSource) -> str:
    content = source.read_bytes() if isinstance(source, Path) else source.tobytes()
    return hashlib.sha256(content).hexdigest()[:12]
