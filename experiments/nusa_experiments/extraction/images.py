"""Load labelled images, from class folders, image lists or a data set's files, and split them."""

import hashlib
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nusa.data.classes import Classes, check_class_count
from nusa.data.image_folders import SPLITS, LabelledImages, read_folders
from nusa.io.image_lists import NO_LABEL, is_image_list, read_image_list
from nusa.io.images import ImageSource, check_image, open_image
from nusa.splitting.images import hold_out_shares, split_images, unseen_images
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger
from nusa_experiments.extraction.sources import TORCHVISION_SPLITS, is_torchvision_set, open_images
from nusa_experiments.paper import cifar

HASH_LENGTH = 12  # in hexadecimal digits, as stored weights list their training images
TRAIN_IN_NAME = re.compile("(?<![a-z])train(?![a-z])")  # as in train_cifar10.txt


class _Source(NamedTuple):
    """The images as they were found. `ImageSet` describes the fields."""

    classes: Classes
    splits: dict[str, LabelledImages]
    description: str
    is_numbered: bool = False


@dataclass(frozen=True)
class ImageSet:
    """Labelled images in the splits "train" and, where present, "val" and "test"."""

    splits: dict[str, LabelledImages]
    classes: Classes
    source: str  # a description, which is stored with the features and the weights
    hashes: dict[str, Array]  # by split, a hash of each image's bytes
    is_numbered: bool = False  # the source gives the order of the classes, which folders do not

    def with_splits(
        self, indices: Mapping[str, Array], images: LabelledImages, hashes: Array
    ) -> Self:
        """Return a copy in which each split in `indices` is a selection from `images`."""
        splits = self.splits | {split: images.take(chosen) for split, chosen in indices.items()}
        return replace(
            self,
            splits={split: splits[split] for split in SPLITS if split in splits},
            hashes=self.hashes | {split: hashes[chosen] for split, chosen in indices.items()},
        )


def load_images(
    data: Path | None,
    val_share: float,
    seed: int,
    per_class: int | None,
    logger: ProgressLogger,
) -> ImageSet:
    """Return the images of `load_given_splits`, with the splits that they lack held out."""
    return hold_out_missing_splits(
        load_given_splits(data, seed, per_class, logger), val_share, seed
    )


def hold_out_missing_splits(images: ImageSet, val_share: float, seed: int) -> ImageSet:
    """Return the images with a test split, and with `val_share` of the rest for validation."""
    train = images.splits["train"]
    hashes = images.hashes["train"]
    shares = hold_out_shares(images.splits.keys(), val_share)
    indices = split_images(train.y, hashes, shares, seed, images.classes.name_of)
    return images.with_splits(indices, train, hashes)


def load_given_splits(
    data: Path | None,
    seed: int,
    per_class: int | None,
    logger: ProgressLogger,
    *,
    trained_on: Set[str] = frozenset(),
    root: Path | None = None,
) -> ImageSet:
    """Return the images in the splits that the data has, without held-out copies of training ones.

    Parameters
    ----------
    data : Path or None
        A folder of class folders, an image list, `torchvision:NAME`, or CIFAR-10's archive or
        batch folder. None downloads CIFAR-10.
    seed : int
        Decides which images `per_class` keeps.
    per_class : int or None
        The most images of each class to keep in each split.
    logger : ProgressLogger
        Is told of files that are left out.
    trained_on : set of str
        The hashes of more images that count as training images, because a backbone saw them.
    root : Path, optional
        Where the paths in an image list start, and where torchvision keeps its data sets.
    """
    classes, splits, source, is_numbered = _read_source(data, root, logger)
    if per_class:
        splits = {split: each.subsample(per_class, seed) for split, each in splits.items()}
        source += f", at most {per_class} images a class in each of {' and '.join(splits)}"
    hashes = {split: _content_hashes(each) for split, each in splits.items()}
    images = ImageSet(
        splits=splits, classes=classes, source=source, hashes=hashes, is_numbered=is_numbered
    )

    train_hashes = trained_on | set(hashes["train"].tolist())
    for split in splits:
        if split != "train":
            unseen = unseen_images(hashes[split], train_hashes, split, logger)
            images = images.with_splits({split: unseen}, splits[split], hashes[split])
    return images


def pixel_hashes(images: LabelledImages) -> list[str]:
    """Return a hash of each image's pixels, which is the same in an archive and in a PNG file."""
    return [_content_hash(np.asarray(open_image(source))) for source in images.sources]


def with_validation_split(images: ImageSet, val_pixel_hashes: Set[str]) -> ImageSet | None:
    """Return the images split anew, with exactly these as "val". Return None if any is missing."""
    train = images.splits["train"]
    val = images.splits["val"]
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


def find_ood_images(
    source: str, root: Path | None, logger: ProgressLogger
) -> Sequence[ImageSource]:
    """Return all images of an OOD set, after checking each file's header."""
    try:
        where = source if is_torchvision_set(source) or not root else Path(source).absolute()
        images = open_images(where, root, logger).sources
    except InputError as error:
        raise InputError(f"--outside {error}") from error
    for image in images:
        if isinstance(image, Path):
            check_image(image)
    return images


def _read_source(data: Path | None, root: Path | None, logger: ProgressLogger) -> _Source:
    if data is not None and is_torchvision_set(data):
        return _read_torchvision_set(str(data), root)
    if data is not None and not data.exists():
        raise InputError(f"--data {data}: no such file or folder.")
    if data is not None and is_image_list(data):
        return _read_lists(data, root, logger)
    if data is None or cifar.is_cifar(data):
        classes = Classes(values=tuple(range(len(cifar.CLASSES))), names=cifar.CLASSES)
        splits = cifar.read(data or cifar.download(logger))
        return _Source(classes=classes, splits=splits, description=cifar.NAME)
    classes, splits = read_folders(data, logger)
    description = _describe_folder(data, classes, splits["train"].sources[0])
    return _Source(classes=classes, splits=splits, description=description)


def _read_torchvision_set(name: str, root: Path | None) -> _Source:
    if name.count(":") > 1:
        raise InputError(f"--data {name}: name no split, since both train and test are read.")
    found = {split: open_images(f"{name}:{split}", root) for split in TORCHVISION_SPLITS}
    splits = {split: LabelledImages(each.sources, y=each.labels) for split, each in found.items()}
    names = found["train"].class_names
    return _Source(
        classes=Classes(values=tuple(range(len(names))), names=names),
        splits=splits,
        description=cifar.NAME if names == cifar.CLASSES else name,
        is_numbered=True,
    )


def _read_lists(train: Path, root: Path | None, logger: ProgressLogger) -> _Source:
    """Read an image list, and those beside it with "val" and "test" for "train" in its name."""
    paths = {"train": train}
    for split in ("val", "test"):
        path = train.with_name(TRAIN_IN_NAME.sub(split, train.name, count=1))
        if path != train and path.is_file():
            paths[split] = path
            logger.info(f"The {split} images are those of {path}.")
    splits = {}
    for split, path in paths.items():
        files, labels = read_image_list(path, root)
        if NO_LABEL in labels:
            raise InputError(
                f"{path} gives no class number from 0 for {files[labels.argmin()]}. A list of "
                "images without classes goes in --outside."
            )
        splits[split] = LabelledImages(sources=files, y=labels)
    values = np.unique(np.concatenate([each.y for each in splits.values()])).tolist()
    check_class_count(len(values), train)
    return _Source(
        classes=Classes(values=tuple(values), names=tuple(map(str, values))),
        splits=splits,
        description=f"images in {train.name}",
        is_numbered=True,
    )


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
