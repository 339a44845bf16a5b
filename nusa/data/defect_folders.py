"""Read a folder that is laid out as a category of MVTec AD.

train/good/        the one known class
test/good/         its test photos
test/KIND/         the photos with one kind of defect, which are an OOD set
ground_truth/KIND/ their masks, if there are any
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nusa.data.classes import Classes
from nusa.data.dataset import Dataset
from nusa.data.image_folders import LabelledImages
from nusa.io.masks import find_masks, read_mask
from nusa.support.arrays import Array
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressLogger

GOOD = "good"
MASK_FOLDER = "ground_truth"


def has_defect_layout(classes: Classes, splits: dict[str, LabelledImages]) -> bool:
    """Return whether only the test photos have other classes than "good"."""
    names = {
        split: {classes.name_of[label].lower() for label in images.y.tolist()}
        for split, images in splits.items()
    }
    test_names = names.pop("test", set())
    return test_names > {GOOD} and all(found == {GOOD} for found in names.values())


def defects_as_ood_sets(data: Dataset, root: Path, logger: ProgressLogger) -> Dataset:
    """Return the data with each kind of defect as an OOD set, and with its masks."""
    kinds = data.classes.others((int(data.parts["train"].y[0]),))
    test = data.parts["test"]
    sets = {data.classes.name_of[kind]: test.take(test.y == kind) for kind in kinds}
    photos = {
        name: list(map(Path, split.ids)) for name, split in sets.items() if split.ids is not None
    }
    masks = _read_masks(photos, root, logger)
    return replace(
        data.without(kinds),
        ood_sets={name: split.x for name, split in sets.items()},
        ood_layers={name: split.layers for name, split in sets.items()},
        ood_masks=masks,
        meta=data.meta | {"masks": bool(masks)},
        ood_content_hashes=dict.fromkeys(
            sets, hash_arrays(masks | {"": test.y}, data.content_hash or "")
        ),
    )


def _read_masks(
    photos: dict[str, list[Path]], root: Path, logger: ProgressLogger
) -> dict[str, Array]:
    """Return the masks of each kind's photos, or nothing unless every photo has one."""
    found = {
        kind: {photo: _masks_of(photo, root) for photo in of_kind}
        for kind, of_kind in photos.items()
    }
    files = {photo: masks for of_kind in found.values() for photo, masks in of_kind.items()}
    if lacking := [photo for photo, masks in files.items() if not masks]:
        if len(lacking) < len(files) or (root / MASK_FOLDER).is_dir():
            logger.warning(
                f"{len(lacking):,} photo(s) of defects, such as {root / lacking[0]}, have no mask "
                f"in {MASK_FOLDER}/, so there is no pixel AUROC."
            )
        return {}
    return {kind: np.stack(list(map(read_mask, found[kind].values()))) for kind in found}


def _masks_of(photo: Path, root: Path) -> list[Path]:
    """Return the masks of a photo, whose path below `root` has test/KIND in it."""
    folders = photo.parent.parts
    position = next(i for i in range(len(folders)) if folders[i].lower() == "test")
    mask_folders = (*folders[:position], MASK_FOLDER, *folders[position + 1 :])
    return find_masks(photo, root.joinpath(*mask_folders))
