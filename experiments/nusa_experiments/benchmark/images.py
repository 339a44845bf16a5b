"""Find a benchmark's images, name the sets that are missing, and keep test images out of tuning."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.data.classes import Classes
from nusa.io.image_lists import NO_LABEL
from nusa.io.images import ImageSource
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.logger import ProgressLogger
from nusa_experiments.benchmark.results import MissingSet
from nusa_experiments.benchmark.specification import Source, Specification
from nusa_experiments.extraction.sources import SourceImages, is_torchvision_set, open_images

MAX_SHARE_IN_TRAINING = 0.5  # of the test images; with more, the wrong source was named
ID_BYTES = 8


class Images(NamedTuple):
    """Some images, which are not decoded yet."""

    sources: Sequence[ImageSource]
    y: Array  # class numbers, which mean nothing in an OOD set
    ids: Array  # a hash of each file's place, size and time of change, or of the pixels
    n_bytes: Array

    def where(self, mask: Array) -> "Images":
        """Return the images for which the mask is true."""
        sources = [self.sources[index] for index in np.flatnonzero(mask).tolist()]
        return Images(sources, y=self.y[mask], ids=self.ids[mask], n_bytes=self.n_bytes[mask])


@dataclass(frozen=True, kw_only=True)
class BenchmarkImages:
    """The sets of a benchmark that were found, with `notes` on how they depart from it."""

    classes: Classes
    train: Images
    val: Images | None
    test: Images
    val_ood: Images | None
    ood: dict[str, Images]
    missing: list[MissingSet] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_sets(specification: Specification, root: Path, logger: ProgressLogger) -> BenchmarkImages:
    """Return the benchmark's images. Only the training and test sets and one OOD set must exist."""
    if not specification.ood and not specification.known:
        raise InputError("A benchmark needs OOD sets under `ood`, or class splits under `known`.")
    if not root.is_dir():
        raise InputError(f"{spell_option('root', str(root))} is not a folder. {specification.get}")
    missing: list[MissingSet] = []

    def find(name: str, source: Source | None, group: str = "") -> SourceImages | None:
        if source is None:
            return None
        try:
            return _open(source, root, logger, is_train=name == "train" and not group)
        except InputError as error:
            missing.append(MissingSet(name, group, reason=f"{error} {source.get}".strip()))
            return None

    train = find("train", specification.train)
    val = find("val", specification.val)
    test = find("test", specification.test)
    val_ood = find("val_ood", specification.val_ood)
    ood = {
        name: _identified(found)
        for group, sources in specification.ood.items()
        for name, source in sources.items()
        if (found := find(name, source, group))
    }
    lines = [f"  {each.name}: {each.reason}" for each in missing]
    listing = "\n".join([*lines, specification.get]).rstrip()
    if not train or not test or not (ood or specification.known):
        raise InputError(f"The benchmark cannot run, since these sets are missing:\n{listing}")
    if missing:
        logger.warning(f"These sets are missing, and every output says so:\n{listing}")

    classes = _classes_of(train)
    images = BenchmarkImages(
        classes=classes,
        train=_labelled(train, classes, "train"),
        val=_labelled(val, classes, "val") if val else None,
        test=_labelled(test, classes, "test"),
        val_ood=_identified(val_ood) if val_ood else None,
        ood=ood,
        missing=missing,
    )
    return _with_separate_sets(images)


def _open(source: Source, root: Path, logger: ProgressLogger, is_train: bool) -> SourceImages:
    if source.path is None:
        raise InputError("The benchmark names no source for it.")
    if is_torchvision_set(source.path):
        lacks_split = source.path.count(":") == 1
        return open_images(source.path + (":train" if is_train and lacks_split else ""), root)
    if source.images is None:
        return open_images(source.path, root, logger)
    return open_images((root / source.path).absolute(), root / source.images, logger)


def _classes_of(train: SourceImages) -> Classes:
    _check_has_labels(train, "train")
    values = tuple(np.unique(train.labels).tolist())
    if values != tuple(range(len(values))):
        absent = min(set(range(len(values))) - set(values))
        raise InputError(f"train has no image of class {absent}. Classes are numbered from 0.")
    # If folders are named by numbers, those are the names, and not places in the sorted order.
    has_numbers_as_names = any(map(str.isdigit, train.class_names))
    names = train.class_names or tuple(map(str, values))
    return Classes(values=values, names=names, textual=has_numbers_as_names)


def _check_has_labels(found: SourceImages, split: str) -> None:
    if (found.labels == NO_LABEL).any():
        raise InputError(
            f"{split} has images without a class. A folder needs a subfolder for each class, and "
            "an image list a class number on each line."
        )


def _labelled(found: SourceImages, classes: Classes, split: str) -> Images:
    """Return the images, with the class numbers of the training set."""
    _check_has_labels(found, split)
    labels = found.labels
    names = found.class_names
    train_has_names = classes.names != tuple(map(str, classes.values))
    if names and set(names) <= set(classes.names):  # a folder may lack some classes
        labels = np.array([classes.names.index(name) for name in names])[labels]
    elif names and (train_has_names or len(names) != len(classes.names)):
        others = format_names(name for name in names if name not in classes.names)
        raise InputError(f"{split} has classes that train lacks: {others}.")
    elif labels.max() >= len(classes.values):
        raise InputError(f"{split} has the class {labels.max()}, which train lacks.")
    return _identified(found)._replace(y=labels.astype(np.int64))


def _identified(found: SourceImages) -> Images:
    real_folder = cache(Path.resolve)
    ids = []
    n_bytes = []
    for source in found.sources:
        if isinstance(source, Path):
            status = source.stat()  # reading ImageNet's files on every run would take an hour
            size = status.st_size
            identity = repr(
                (str(real_folder(source.parent)), source.name, size, status.st_mtime_ns)
            )
            ids.append(_hash(identity.encode()))
        else:
            content = _content(source)
            size = len(content)
            ids.append(_hash(content))
        n_bytes.append(size)
    return Images(found.sources, found.labels, np.array(ids, np.uint64), np.array(n_bytes))


def _with_separate_sets(images: BenchmarkImages) -> BenchmarkImages:
    """Return the images without validation images that are also tested on."""
    notes = []
    n_test = len(images.test.y)
    n_trained_on = np.isin(images.test.ids, images.train.ids).sum()
    overlap = f"{n_trained_on:,} of the {n_test:,} test images are also training images."
    if n_trained_on > MAX_SHARE_IN_TRAINING * n_test:
        raise InputError(f"{overlap} Name another source as test.")
    if n_trained_on:
        notes.append(overlap)

    def without_tested(name: str, validation: Images | None) -> Images | None:
        if validation is None:
            return None
        is_tested = _has_copy(validation, [images.test, *images.ood.values()])
        if is_tested.all():
            raise InputError(
                f"Every image of {name} is also in test or in an OOD set. Tuning on it would be "
                "tuning on test images: name other images, or none."
            )
        if is_tested.any():
            notes.append(f"{is_tested.sum():,} image(s) of {name} are also tested on, so not used.")
        return validation.where(~is_tested)

    val = without_tested("val", images.val)
    val_ood = without_tested("val_ood", images.val_ood)
    return replace(images, val=val, val_ood=val_ood, notes=notes)


def _has_copy(images: Images, others: Iterable[Images]) -> Array:
    """Return whether each image has a copy among the others. Only files of equal size are read."""
    hashes = {
        _hash(_content(source))
        for other in others
        for source in other.where(np.isin(other.n_bytes, images.n_bytes)).sources
    }
    return np.array([_hash(_content(source)) in hashes for source in images.sources])


def _content(source: ImageSource) -> bytes:
    return source.read_bytes() if isinstance(source, Path) else source.tobytes()


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:ID_BYTES])
