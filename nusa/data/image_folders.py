"""Read labelled images from a folder that has a subfolder for each class."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.data.classes import ONE_CLASS, Classes
from nusa.io.images import ImageSource, find_images, is_image, list_folder
from nusa.support.arrays import Array, subsample_classes
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger

SPLITS = ("train", "val", "test")
SPLIT_BY_FOLDER_NAME = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}


class LabelledImages(NamedTuple):
    """Images, which need not be decoded yet, and the label of each."""

    sources: Sequence[ImageSource]
    y: Array

    def take(self, indices: Array) -> "LabelledImages":
        """Return the images at these indices."""
        return LabelledImages(sources=[self.sources[i] for i in indices], y=self.y[indices])

    def subsample(self, per_class: int, seed: int) -> "LabelledImages":
        """Return at most `per_class` random images of each class, in their present order."""
        return self.take(self.subsample_indices(per_class, seed))

    def subsample_indices(self, per_class: int, seed: int) -> Array:
        """Return the indices of the images that `subsample` takes."""
        labels, y = np.unique(self.y, return_inverse=True)
        return subsample_classes(y, np.full(len(labels), per_class), np.random.default_rng(seed))


class _LabelledFile(NamedTuple):
    path: Path
    class_name: str


def read_folders(
    root: Path, logger: ProgressLogger, no_label: bool = False
) -> tuple[Classes, dict[str, LabelledImages]]:
    """Return the classes, and the images of "train" and of any "val" and "test" under `root`.

    The layout is `root/CLASS/` or `root/SPLIT/CLASS/`. Without class folders, or with `no_label`,
    all images are of one class.
    """
    split_folders = _find_split_folders(root)
    if not split_folders and not no_label and _only_wraps_a_folder(root):
        return read_folders(_subfolders(root)[0], logger)

    files: list[_LabelledFile] = []
    indices = {}
    for split, folder in (split_folders or {"train": root}).items():
        found = [] if no_label else _files_in_class_folders(folder, logger)
        if not found and (no_label or not split_folders):
            found = _files_of_class(folder, ONE_CLASS.names[0], logger)
        if not found:
            expected = "class folders with images" if split_folders else "images"
            raise InputError(f"{folder} has no {expected}.")
        indices[split] = np.arange(len(files), len(files) + len(found))
        files += found

    encoded, y = Classes.encode([file.class_name for file in files], root)
    images = LabelledImages(sources=[file.path for file in files], y=y)
    # These classes are not marked as textual, so that users can also give them by number.
    classes = Classes(values=encoded.values, names=encoded.names)
    return classes, {split: images.take(indices[split]) for split in indices}


def _files_in_class_folders(folder: Path, logger: ProgressLogger) -> list[_LabelledFile]:
    files = []
    for class_folder in _subfolders(folder):
        files += _files_of_class(class_folder, class_folder.name, logger)
    if files and (n_skipped := _count_images_directly_in(folder)):
        logger.warning(f"Skipped {n_skipped} image(s) in {folder} that are not in a class folder.")
    return files


def _files_of_class(folder: Path, class_name: str, logger: ProgressLogger) -> list[_LabelledFile]:
    return [_LabelledFile(path=path, class_name=class_name) for path in find_images(folder, logger)]


def _find_split_folders(root: Path) -> dict[str, Path]:
    """Return the folder of each split, or nothing if the subfolders of `root` are classes."""
    subfolders = _subfolders(root)
    candidates = [path for path in subfolders if path.name.lower() in SPLIT_BY_FOLDER_NAME]
    folders = {SPLIT_BY_FOLDER_NAME[path.name.lower()]: path for path in candidates}
    # "train" may be a class, next to "car" for example. It then holds images and not classes.
    if "train" not in folders or not _subfolders(folders["train"]):
        return {}
    has_other_folders = len(candidates) < len(subfolders)
    if has_other_folders and _count_images_directly_in(folders["train"]):
        return {}
    if len(folders) < len(candidates):
        raise InputError(f"{root} has two folders of validation images. Keep one.")
    return {split: folders[split] for split in SPLITS if split in folders}


def _only_wraps_a_folder(root: Path) -> bool:
    """Return whether all data is in one folder of folders, as after unpacking an archive."""
    subfolders = _subfolders(root)
    if len(subfolders) != 1:
        return False
    [inner] = subfolders
    if _count_images_directly_in(root) or _count_images_directly_in(inner):
        return False
    return bool(_subfolders(inner)) and not inner.is_symlink()


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in list_folder(folder) if path.is_dir()]


def _count_images_directly_in(folder: Path) -> int:
    return sum(is_image(path) for path in list_folder(folder))
