"""Find image files, and open them as upright RGB images."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from nusa.io.limits import MAX_PIXELS
from nusa.support.arrays import Array, subsample_evenly
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger

ImageSource = Path | Array | Image.Image  # a file, pixels (height, width, 3) or an open image

SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
PILLOW_FORMATS = ["AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]
HEIC_SUFFIXES = {".heic", ".heif"}  # unreadable, but images: they must not be skipped quietly

TRANSPOSE_BY_EXIF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
BIT_DEPTHS = (8, 12, 16)  # what cameras and instruments put into a 16-bit file
MAX_16_BIT_VALUE = 2**16 - 1
JPEG_OVERSAMPLING = 3  # a JPEG that is decoded small is still this many times the size needed

# What an image or a text shows. The last two have no content.
ORDINARY = 0
BLANK = 1
NOISE = 2

MAX_BLANK_RANGE = 4  # of each channel, in 8-bit values
MAX_NOISE_CORRELATION = 0.15  # between neighbouring pixels
MIN_NOISE_STD = 1  # in 8-bit values
MAX_CORRELATION_LINES = 64  # the rows, and the columns, that the correlation is estimated on


def open_image(
    source: ImageSource, bits: int | None = None, side: int | None = None
) -> Image.Image:
    """Return an upright RGB image, in which transparent areas are white.

    Parameters
    ----------
    source : Path, array or PIL image
        The image.
    bits : int, optional
        The bit depth of a 16-bit grey image. By default, the smallest of `BIT_DEPTHS` that
        holds its values.
    side : int, optional
        The size that the caller will resize to. A much larger JPEG file is then decoded at a
        reduced size, which is faster.
    """
    if isinstance(source, np.ndarray):
        return Image.fromarray(source)
    with _open_checked(source) as stored:
        if side and isinstance(source, Path):
            min_side = JPEG_OVERSAMPLING * side
            stored.draft(None, (min_side, min_side))
        image = _load_upright(stored)
    if image.mode == "F":
        raise InputError(f"{_name(source)} has floating-point pixels. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):  # 16 or 32 bits, which `convert` would clip to white
        image = _reduce_to_8_bits(image, bits, _name(source))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


def check_image(path: Path) -> None:
    """Raise `InputError` if the file's header shows that it is not an image, or is too large."""
    with _open_checked(path):
        pass


def thumbnail(source: ImageSource, side: int) -> Array:
    """Return the whole image, resized to uint8 pixels of shape (side, side, 3)."""
    return np.asarray(open_image(source, side=side).resize((side, side)))


@contextmanager
def _open_checked(source: Path | Image.Image) -> Iterator[Image.Image]:
    """Yield the undecoded image. Any failure, also within the block, becomes an `InputError`."""
    try:
        with warnings.catch_warnings(action="ignore"), _open_lazily(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"more than {MAX_PIXELS:,} pixels")
            yield image
    except Exception as error:  # each decoder raises its own types
        raise InputError(
            f"{_name(source)} is not a readable image ({error}). Replace or remove it."
        ) from error


def _open_lazily(source: Path | Image.Image) -> AbstractContextManager[Image.Image]:
    if isinstance(source, Path):
        return Image.open(source, formats=PILLOW_FORMATS)
    return nullcontext(source)  # the caller's image must stay open


def _name(source: Path | Image.Image) -> str:
    """Return what a message calls the image."""
    if isinstance(source, Path):
        return str(source)
    return getattr(source, "filename", "") or "An image"


def _load_upright(image: Image.Image) -> Image.Image:
    """Return a decoded copy, rotated as its EXIF orientation says."""
    image.load()
    # `ImageOps.exif_transpose` also rewrites the other tags, and fails on damaged ones.
    with suppress(Exception):  # without a valid orientation, the image stays as stored
        orientation = image.getexif()[ExifTags.Base.Orientation]
        return image.transpose(TRANSPOSE_BY_EXIF_ORIENTATION[orientation])
    return image.copy()


def _reduce_to_8_bits(image: Image.Image, bits: int | None, name: str) -> Image.Image:
    values = np.asarray(image)
    if bits is None:
        brightest = values.max()
        if values.min() < 0 or brightest > MAX_16_BIT_VALUE:
            raise InputError(f"{name} has pixels outside 0 to 65,535. Save it with 8 or 16 bits.")
        bits = next(depth for depth in BIT_DEPTHS if brightest < 2**depth)
    top_8_bits = values.clip(0, MAX_16_BIT_VALUE) >> (bits - 8)
    return Image.fromarray(top_8_bits.astype(np.uint8))


def blank_or_noise(image: Image.Image) -> int:
    """Return BLANK for an image of one colour, NOISE for uncorrelated pixels, or else ORDINARY.

    Backbones embed both among ordinary photos, so they can only be recognised from the pixels.
    """
    channel_ranges = np.ptp(np.array(image.getextrema()), axis=1)
    if channel_ranges.max() <= MAX_BLANK_RANGE:
        return BLANK
    grey = np.asarray(image.convert("L"))
    correlation = max(_correlation_along_rows(grey), _correlation_along_rows(grey.T))
    if correlation < MAX_NOISE_CORRELATION and grey.std() > MIN_NOISE_STD:
        return NOISE
    return ORDINARY


def _correlation_along_rows(grey: Array) -> float:
    """Return the absolute correlation of each pixel with its neighbour to the right."""
    pixels = subsample_evenly(grey, max_rows=MAX_CORRELATION_LINES).astype(np.float32)
    pixels -= pixels.mean()
    sum_of_products = (pixels[:, 1:] * pixels[:, :-1]).sum()
    sum_of_squares = (pixels**2).sum()
    return abs(sum_of_products) / (sum_of_squares or 1)


def find_images(folder: Path, logger: ProgressLogger) -> list[Path]:
    """Return the images at any depth under `folder`, sorted by path. Links are followed."""
    files = list(_walk(folder, ancestors=()))
    for path in files:
        if path.suffix.lower() in HEIC_SUFFIXES:
            raise InputError(f"{path}: HEIC files cannot be read. Export the images as JPEG.")
    if skipped := [path for path in files if not is_image(path)]:
        logger.warning(f"Skipped {len(skipped)} file(s) that are not images, such as {skipped[0]}.")
    return [path for path in files if is_image(path)]


def is_image(path: Path) -> bool:
    """Return whether the file name has the suffix of a supported image format."""
    return path.suffix.lower() in SUFFIXES


def list_folder(folder: Path) -> list[Path]:
    """Return the folder's entries sorted by name, without hidden ones. Refuse a broken link."""
    paths = [path for path in folder.iterdir() if not _is_hidden(path)]
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} is a broken link. Fix or remove it.")
    return sorted(paths, key=lambda path: path.name)


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Yield all files under `folder`. `ancestors` are the resolved folders that led to it."""
    target = folder.resolve()
    may_loop = bool(ancestors) or folder.is_symlink()  # a plain "." is its own parent
    parents = (*ancestors, folder.parent.resolve())
    if may_loop and any(parent.is_relative_to(target) for parent in parents):
        raise InputError(f"{folder} is a link to a folder that contains it. Remove that loop.")
    for path in list_folder(folder):
        if path.is_dir():
            yield from _walk(path, (*ancestors, target))
        elif path.is_file():
            yield path
