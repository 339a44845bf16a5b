"""Bring the values of a 16-bit image down to 8 bits.

Cameras and instruments store 8, 12 or 16 bits in a 16-bit file, and the file does not say which.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from nusa.support.arrays import Array

BIT_DEPTHS = (8, 12, 16)
FULL_DEPTH = 16
MAX_16_BIT_VALUE = 2**FULL_DEPTH - 1
HOT_PIXEL_SHARE = 0.001  # of an image's pixels, which may exceed its depth
ODD_IMAGE_SHARE = 0.01  # of a data set's images, which may exceed its depth
N_COLOURS = 3  # a fourth channel is alpha

# Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low.
OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
LOW_BYTE_RAW_MODES = {
    f"{channels};16{order}": f"{channels};16{opposite}"
    for channels in ("RGB", "RGBA", "RGBX")
    for order, opposite in OPPOSITE_BYTE_ORDER.items()
}


def is_16_bit(values: Array) -> bool:
    """Return whether all values are from 0 to 65,535."""
    return bool(values.min() >= 0 and values.max() <= MAX_16_BIT_VALUE)


def depth_of_image(values: Array) -> int:
    """Return the smallest of `BIT_DEPTHS` that holds all but a few hot pixels."""
    brightness = np.atleast_3d(values)[..., :N_COLOURS].max(axis=2)
    max_hot_pixels = min(math.ceil(HOT_PIXEL_SHARE * brightness.size), brightness.size - 1)
    for depth in BIT_DEPTHS:
        if np.count_nonzero(brightness >= 2**depth) <= max_hot_pixels:
            return depth
    return FULL_DEPTH


def depth_of_brightest_pixel(values: Array) -> int:
    """Return the smallest of `BIT_DEPTHS` that holds every grey value, or 16 for colour."""
    if _n_channels(values) > 1:
        return FULL_DEPTH
    return next(depth for depth in BIT_DEPTHS if values.max() < 2**depth)


def depth_of_data_set(image_depths: Sequence[int]) -> int:
    """Return the smallest depth that holds all images but a few, which must be a minority."""
    n_images = len(image_depths)
    n_odd = min(math.ceil(ODD_IMAGE_SHARE * n_images), (n_images - 1) // 2)
    return sorted(image_depths, reverse=True)[n_odd]


def to_8_bits(values: Array, depth: int) -> Image.Image:
    """Return the image of the top 8 of `depth` bits. Brighter values become white."""
    pixels = values.clip(0, 2**depth - 1) >> (depth - 8)
    if _n_channels(values) > N_COLOURS:
        alpha = values[..., N_COLOURS]
        alpha_depth = max(depth, depth_of_brightest_pixel(alpha))  # it may use all 16 bits
        pixels[..., N_COLOURS] = alpha >> (alpha_depth - 8)
    return Image.fromarray(pixels.astype(np.uint8))


def has_16_bit_colour(undecoded: Image.Image) -> bool:
    """Return whether the file has 16 bits for each channel, of which Pillow would keep 8."""
    tiles = getattr(undecoded, "tile", None)
    if not tiles or undecoded.mode not in ("RGB", "RGBA", "CMYK"):
        return False
    if undecoded.format == "PPM":
        return tiles[0].args[-1] == MAX_16_BIT_VALUE  # the header's largest value
    return undecoded.format in ("PNG", "TIFF") and ";16" in _raw_mode(tiles[0])


def select_low_bytes(undecoded: Any) -> bool:
    """Make Pillow decode the low bytes of 16-bit colour. Return False if it cannot."""
    raw_mode = LOW_BYTE_RAW_MODES.get(_raw_mode(undecoded.tile[0]))
    if raw_mode is None:
        return False
    undecoded.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in undecoded.tile
    ]
    return True


def _n_channels(values: Array) -> int:
    return np.atleast_3d(values).shape[2]


def _raw_mode(tile: Any) -> str:
    """Return Pillow's name for the layout of the stored pixels."""
    return tile.args if isinstance(tile.args, str) else tile.args[0]
