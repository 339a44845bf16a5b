"""Find and read the masks that mark the defects in a photo, as MVTec AD and LOCO lay them out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from nusa.io.images import is_image, list_folder, open_image
from nusa.support.arrays import Array

MASK_SIDE = 224  # masks and heat maps are compared at this many pixels each way


def find_masks(photo: Path, folder: Path) -> list[Path]:
    """Return a photo's masks in a folder: STEM_mask.png, STEM.png, or each image in STEM/."""
    for name in (f"{photo.stem}_mask.png", f"{photo.stem}.png"):
        if (folder / name).is_file():
            return [folder / name]
    own_folder = folder / photo.stem
    return list(filter(is_image, list_folder(own_folder))) if own_folder.is_dir() else []


def read_mask(paths: Sequence[Path]) -> Array:
    """Return where any of these masks is not black, with shape (MASK_SIDE, MASK_SIDE)."""
    size = (MASK_SIDE, MASK_SIDE)
    masks = [open_image(path).resize(size, Image.Resampling.NEAREST) for path in paths]
    return np.stack([np.asarray(mask).max(axis=2) for mask in masks]).max(axis=0) > 0


def to_pixels(patch_scores: Array, size: tuple[int, int] = (MASK_SIDE, MASK_SIDE)) -> Array:
    """Return a grid of scores, interpolated to an image of this width and height."""
    grid = Image.fromarray(patch_scores.astype(np.float32))
    return np.asarray(grid.resize(size, Image.Resampling.BILINEAR))
