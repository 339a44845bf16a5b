"""Find the images of one source: a folder, an image list or `torchvision:NAME`."""

from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.io.image_lists import NO_LABEL, is_image_list, read_image_list
from nusa.io.image_lists import SUFFIXES as LIST_SUFFIXES
from nusa.io.images import ImageSource, find_images
from nusa.preprocessing.user_network import TORCHVISION_PREFIX
from nusa.settings.paths import DOWNLOADS
from nusa.support.arrays import Array
from nusa.support.errors import InputError, did_you_mean
from nusa.support.logger import SILENT, ProgressLogger

TORCHVISION_SETS = ("CIFAR10", "CIFAR100", "FashionMNIST", "KMNIST", "MNIST", "SVHN")
TORCHVISION_SPLITS = ("train", "test")


class SourceImages(NamedTuple):
    """The images of a source, which need not be decoded yet."""

    sources: Sequence[ImageSource]
    labels: Array  # the index of each image's logit, or NO_LABEL
    class_names: tuple[str, ...]  # by label; empty for an image list, which has only numbers


def open_images(
    source: str | Path, root: Path | None = None, logger: ProgressLogger = SILENT
) -> SourceImages:
    """Return the images of a source, with their labels if it has any.

    Parameters
    ----------
    source : str or Path
        One of:

        - a folder. If all its images are in subfolders, those are the classes, which are numbered
          in the order of their names, as in torchvision's `ImageFolder`;
        - an image list, with a path and a class number on each line;
        - `torchvision:NAME` for the test images of one of `TORCHVISION_SETS`, or
          `torchvision:NAME:train`. They are downloaded if they are not in `root`.
    root : Path, optional
        The folder that a relative `source`, and the paths in a list, start from.
    logger : ProgressLogger
        Is told of files that are not images.

    Returns
    -------
    SourceImages
    """
    if is_torchvision_set(source):
        return _torchvision_images(str(source), root or DOWNLOADS)
    path = (root or Path()) / source
    if is_image_list(path):
        files, labels = read_image_list(path, root)
        return SourceImages(sources=files, labels=labels, class_names=())
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if not path.is_dir():
        raise InputError(
            f"{path} must be a folder that contains images, or an image list "
            f"({', '.join(LIST_SUFFIXES)})."
        )
    return _folder_images(path, logger)


def is_torchvision_set(source: str | Path) -> bool:
    """Return whether a source has the form `torchvision:NAME`."""
    return str(source).startswith(TORCHVISION_PREFIX)


def _folder_images(folder: Path, logger: ProgressLogger) -> SourceImages:
    files = find_images(folder, logger)
    if not files:
        raise InputError(f"{folder} must be a folder that contains images.")
    if any(file.parent == folder for file in files):
        return SourceImages(sources=files, labels=np.full(len(files), NO_LABEL), class_names=())
    subfolders = [file.parts[len(folder.parts)] for file in files]
    names, labels = np.unique(subfolders, return_inverse=True)
    return SourceImages(sources=files, labels=labels, class_names=tuple(names.tolist()))


def _torchvision_images(source: str, folder: Path) -> SourceImages:
    from torchvision import datasets

    name, _, split = source.removeprefix(TORCHVISION_PREFIX).partition(":")
    split = split or "test"
    if name not in TORCHVISION_SETS:
        choices = ", ".join(TORCHVISION_SETS)
        raise InputError(f"{source}: nusa reads these data sets of torchvision: {choices}.")
    if split not in TORCHVISION_SPLITS:
        hint = did_you_mean(split, TORCHVISION_SPLITS)
        raise InputError(f"{source}: there is no split '{split}'. {hint}")
    options = {"split": split} if name == "SVHN" else {"train": split == "train"}
    try:
        dataset = getattr(datasets, name)(str(folder), download=True, **options)
    except (OSError, RuntimeError, HTTPException) as error:
        raise InputError(
            f"{source} is not in {folder}, and could not be downloaded ({error})."
        ) from error
    pixels, labels = zip(
        *((np.asarray(image.convert("RGB")), label) for image, label in dataset), strict=True
    )
    names = getattr(dataset, "classes", None) or map(str, range(max(labels) + 1))
    return SourceImages(sources=pixels, labels=np.array(labels, np.int64), class_names=tuple(names))
