"""Load labelled images, from class folders or CIFAR-10's files, and split them."""

import hashlib
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from nusa.data.classes import Classes
from nusa.data.image_folders import SPLITS, LabelledImages, read_folders
from nusa.io.images import ImageSource, check_image, find_images, open_image
from nusa.splitting.images import hold_out_shares, split_images, unseen_images
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger
from nusa_experiments.paper import cifar

HASH_LENGTH = 12  # in hexadecimal digits, as stored weights list their training images


@dataclass(frozen=True)
class ImageSet:
    """Labelled images in the splits "train" and, where present, "val" and "test"."""

    parts: dict[str, LabelledImages]
    classes: Classes
    source: str  # a description, which is stored with the features and the weights
    hashes: dict[str, Array]  # by split, a hash of each image's bytes

    def with_splits(
        self, indices: Mapping[str, Array], images: LabelledImages, hashes: Array
    ) -> Self:
        """Return a copy in which each split in `indices` is a selection from `images`."""
        parts = self.parts | {split: images.take(chosen) for split, chosen in indices.items()}
        return replace(
            self,
            parts={split: parts[split] for split in SPLITS if split in parts},
            hashes=self.hashes | {split: hashes[chosen] for split, chosen in indices.items()},
        )


def load_images(
    data: Path | None,
    val_share: float,
    seed: int,
    per_class: int | None,
    logger: ProgressLogger,
    *,
    trained_on: Set[str] = frozenset(),
) -> ImageSet:
    """Return the images of `load_given_splits`, with the splits that they lack held out.

    `val_share` is the share of the training images to hold out for validation, and may be 0.
    """
    images = load_given_splits(data, seed, per_class, logger, trained_on)
    train = images.parts["train"]
    hashes = images.hashes["train"]
    shares = hold_out_shares(images.parts.keys(), val_share)
    indices = split_images(train.y, hashes, shares, seed, images.classes.name_of)
    return images.with_splits(indices, train, hashes)


def load_given_splits(
    data: Path | None,
    seed: int,
    per_class: int | None,
    logger: ProgressLogger,
    trained_on: Set[str] = frozenset(),
) -> ImageSet:
    """Return the images in the splits that the data has, without held-out copies of training ones.

    Parameters
    ----------
    data : Path or None
        A folder of class folders, or CIFAR-10's archive or batch folder. None downloads CIFAR-10.
    seed : int
        Decides which images `per_class` keeps.
    per_class : int or None
        The most images of each class to keep in each split.
    logger : ProgressLogger
        Is told of files that are left out.
    trained_on : set of str
        The hashes of more images that count as training images, because a backbone saw them.
    """
    classes, parts, source = _read_source(data, logger)
    if per_class:
        parts = {split: part.subsample(per_class, seed) for split, part in parts.items()}
        source += f", at most {per_class} images a class in each of {' and '.join(parts)}"
    hashes = {split: _content_hashes(part) for split, part in parts.items()}
    images = ImageSet(parts=parts, classes=classes, source=source, hashes=hashes)

    train_hashes = trained_on | set(hashes["train"].tolist())
    for split in parts:
        if split != "train":
            unseen = unseen_images(hashes[split], train_hashes, split, logger)
            images = images.with_splits({split: unseen}, parts[split], hashes[split])
    return images


def pixel_hashes(images: LabelledImages) -> list[str]:
    """Return a hash of each image's pixels, which is the same in an archive and in a PNG file."""
    return [_content_hash(np.asarray(open_image(source))) for source in images.sources]


def with_validation_split(images: ImageSet, val_pixel_hashes: Set[str]) -> ImageSet | None:
    """Return the images split anew, with exactly these as "val". Return None if any is missing."""
    train = images.parts["train"]
    val = images.parts["val"]
    pooled = LabelledImages(
        sources=[*train.sources, *val.sources], y=np.concatenate([train.y, val.y])
    )
    pooled_pixel_hashes = pixel_hashes(pooled)
    if not val_pixel_hashes <= set(pooled_pixel_hashes):
        return None
    is_val = np.array([pixel_hash in val_pixel_hashes for pixel_hash in pooled_pixel_hashes])
    indices = {"train": np.flatnonzero(~is_val), "val": np.flatnonzero(is_val)}
    pooled_hashes = np.concatenate([images.hashes["train"], images.hashes["val"]])
    return images.with_splits(indices, pooled, pooled_hashes)


def find_ood_images(folder: Path, logger: ProgressLogger) -> list[Path]:
    """Return all images under the folder of an OOD set, after checking each file's header."""
    files = find_images(folder, logger) if folder.is_dir() else []
    if not files:
        raise InputError(f"--outside {folder} must be a folder that contains images.")
    for file in files:
        check_image(file)
    return files


def _read_source(
    data: Path | None, logger: ProgressLogger
) -> tuple[Classes, dict[str, LabelledImages], str]:
    """Return the classes, the images of each split, and a description of their source."""
    if data is not None and not data.exists():
        raise InputError(f"--data {data}: no such file or folder.")
    if data is None or cifar.is_cifar(data):
        classes = Classes(values=tuple(range(len(cifar.CLASSES))), names=cifar.CLASSES)
        return classes, cifar.read(data or cifar.download(logger)), cifar.NAME
    classes, parts = read_folders(data, logger)
    return classes, parts, _describe_folder(data, classes, parts["train"].sources[0])


def _describe_folder(root: Path, classes: Classes, first_image: ImageSource) -> str:
    """Return the folder's name, or "CIFAR-10" if it has that data set's classes and image size."""
    assert isinstance(first_image, Path)
    if classes.names != cifar.CLASSES or open_image(first_image).size != (cifar.SIDE, cifar.SIDE):
        return f"images in {root.resolve().name}"
    if first_image.suffix.lower() in (".jpg", ".jpeg"):
        return f"{cifar.NAME}, JPEG copy"
    return cifar.NAME


def _content_hashes(images: LabelledImages) -> Array:
    return np.array([_content_hash(source) for source in images.sources])


def _content_hash(source: ImageSource) -> str:
    content = source.read_bytes() if isinstance(source, Path) else source.tobytes()
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]
