"""Find image files, and open them as upright RGB images."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from nusa.io import bit_depth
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
MAX_DEPTH_SAMPLES = 256  # the 16-bit images that are decoded to find a data set's depth
TIFF_PREVIEW_OR_MASK = 0b101  # the bits of the tag NewSubfileType that mark these
JPEG_OVERSAMPLING = 3  # a JPEG that is decoded small is still this many times the size needed

# What an image or a text shows. The last two have no content.
ORDINARY = 0
BLANK = 1
NOISE = 2

MAX_BLANK_RANGE = 4  # of each channel, in 8-bit values
MAX_NOISE_CORRELATION = 0.15  # between neighbouring pixels
MIN_NOISE_STD = 1  # in 8-bit values
MAX_CORRELATION_LINES = 64  # the rows, and the columns, that the correlation is estimated on


OUT_OF_RANGE = "has pixels outside 0 to 65,535. Save it with 8 or 16 bits"


class OpenedImage(NamedTuple):
    """An upright RGB image, in which transparent areas are white."""

    image: Image.Image
    problem: str = ""  # why it does not show what its file holds


class _Decoded(NamedTuple):
    """An upright image in its stored mode."""

    image: Image.Image
    n_pages: int
    deep_values: Array | None  # if it has more than 8 bits
    has_low_bytes: bool = True


def read_image(
    source: ImageSource,
    bits: int | None = None,
    side: int | None = None,
    guess_bits: Callable[[Array], int] = bit_depth.depth_of_image,
) -> OpenedImage:
    """Return the image in 8-bit RGB, and what was lost on the way.

    Parameters
    ----------
    source : Path, array or PIL image
        The image.
    bits : int, optional
        The bit depth of a 16-bit image.
    side : int, optional
        The size that the caller will resize to. A much larger JPEG file is then decoded at a
        reduced size, which is faster.
    guess_bits : callable
        Gives the bit depth from the values of a 16-bit image, if `bits` is None.
    """
    if isinstance(source, np.ndarray):
        return OpenedImage(image=Image.fromarray(source))
    decoded = _decode(source, side)
    opened = OpenedImage(image=decoded.image)
    if decoded.deep_values is not None:
        if bits is None and not bit_depth.is_16_bit(decoded.deep_values):
            raise InputError(f"{image_name(source)} {OUT_OF_RANGE}.")
        depth = bits or guess_bits(decoded.deep_values)
        opened = _reduce_to_8_bits(decoded, depth, is_guess=bits is None)
    problem = opened.problem
    if decoded.n_pages > 1:
        problem = (
            f"the file has {decoded.n_pages} pages or frames, of which only the first is read. "
            "Save each as an image of its own"
        )
    return OpenedImage(image=_on_white(opened.image), problem=problem)


def open_image(
    source: ImageSource, bits: int | None = None, side: int | None = None
) -> Image.Image:
    """Return the image of `read_image`."""
    return read_image(source, bits, side).image


def find_bit_depth(sources: Sequence[ImageSource]) -> int | None:
    """Return one bit depth for all the 16-bit images among these, or None if there are none."""
    deep = [source for source in sources if _is_deep(source)]
    depths = []
    for index in subsample_evenly(np.arange(len(deep)), max_rows=MAX_DEPTH_SAMPLES):
        values = _decode(deep[index], side=None).deep_values
        if values is not None:
            depths.append(bit_depth.depth_of_image(values))
    return bit_depth.depth_of_data_set(depths) if depths else None


def check_image(path: Path) -> None:
    """Raise `InputError` if the file's header shows that it is not an image, or is too large."""
    with _open_checked(path):
        pass


def thumbnail(source: ImageSource, side: int) -> Array:
    """Return the whole image, resized to uint8 pixels of shape (side, side, 3)."""
    return np.asarray(open_image(source, side=side).resize((side, side)))


def _decode(source: Any, side: int | None) -> _Decoded:
    """Decode a file or a PIL image."""
    with _open_checked(source) as stored:
        if side and isinstance(source, Path):
            min_side = JPEG_OVERSAMPLING * side
            stored.draft(None, (min_side, min_side))
        has_16_bit_colour = _has_16_bit_colour(source, stored)
        image = _load_upright(stored)
        n_pages = _count_pages(stored)
    if image.mode == "F":
        raise InputError(
            f"{image_name(source)} has floating-point pixels. Save it with 8 or 16 bits."
        )
    decoded = _Decoded(image=image, n_pages=n_pages, deep_values=None)
    if image.mode.startswith("I"):  # 16 or 32 bits, which `convert` would clip to white
        return decoded._replace(deep_values=np.asarray(image))
    if has_16_bit_colour and (isinstance(source, Path) or _equals_file(image, source.filename)):
        return _add_low_bytes(decoded, Path(image_name(source)))
    return decoded


def _is_deep(source: ImageSource) -> bool:
    """Return whether the image has more than 8 bits, without decoding it."""
    if isinstance(source, np.ndarray):
        return False
    with _open_checked(source) as stored:
        return stored.mode.startswith("I") or _has_16_bit_colour(source, stored)


def _has_16_bit_colour(source: Path | Image.Image, stored: Image.Image) -> bool:
    if isinstance(source, Path):
        return bit_depth.has_16_bit_colour(stored)
    # A PIL image forgets its depth when it is decoded, so only its file can tell.
    with suppress(OSError, TypeError):
        path = Path(getattr(source, "filename", ""))
        if path.is_file():
            with _open_lazily(path) as undecoded:
                return bit_depth.has_16_bit_colour(undecoded)
    return False


def _equals_file(upright: Image.Image, filename: str) -> bool:
    """Return whether a PIL image still has the pixels of the file that it was opened from."""
    with _open_checked(Path(filename)) as stored:
        return np.array_equal(np.asarray(upright), np.asarray(_load_upright(stored)))


def _add_low_bytes(decoded: _Decoded, path: Path) -> _Decoded:
    """Return the image with the 16-bit values of its colour file, as far as Pillow has them."""
    high_bytes = np.asarray(decoded.image).astype(np.uint16) << 8
    with _open_checked(path) as stored:
        if not bit_depth.select_low_bytes(stored):
            # Pillow rounds some of these formats, so that 4,095 would count as 4,096.
            rounded_down = high_bytes.clip(min=1) - 1
            return decoded._replace(deep_values=rounded_down, has_low_bytes=False)
        return decoded._replace(deep_values=high_bytes | np.asarray(_load_upright(stored)))


def _count_pages(image: Any) -> int:
    """Return the number of pages or frames, without previews; 1 if the caller has chosen one."""
    # The other images in an MPO file, as phones write it, are previews and maps of depth or gain.
    if image.format == "MPO" or not getattr(image, "is_animated", False) or image.tell() > 0:
        return 1
    n_pages = 1
    with suppress(Exception):  # damage after the first page does not make that one unreadable
        if image.format != "TIFF":
            return image.n_frames
        try:
            for page in range(1, image.n_frames):
                image.seek(page)
                if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & TIFF_PREVIEW_OR_MASK:
                    n_pages += 1
        finally:
            image.seek(0)
    return n_pages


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
            f"{image_name(source)} is not a readable image ({error}). Replace or remove it."
        ) from error


def _open_lazily(source: Path | Image.Image) -> AbstractContextManager[Image.Image]:
    if isinstance(source, Path):
        return Image.open(source, formats=PILLOW_FORMATS)
    return nullcontext(source)  # the caller's image must stay open


def image_name(source: ImageSource) -> str:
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


def _reduce_to_8_bits(decoded: _Decoded, depth: int, is_guess: bool) -> OpenedImage:
    values = decoded.deep_values
    assert values is not None
    image = decoded.image
    is_colour = not image.mode.startswith("I")
    if not is_colour or (depth < bit_depth.FULL_DEPTH and decoded.has_low_bytes):
        image = bit_depth.to_8_bits(values, depth)

    own_depth = bit_depth.depth_of_image(values)
    problem = ""
    if not bit_depth.is_16_bit(values):
        problem = f"the image {OUT_OF_RANGE}"
    elif own_depth > depth:
        problem = f"the image has values beyond the {depth} bits of the training images"
    elif is_guess and own_depth < depth:
        problem = f"the image is read too dark, as {depth} bits"
    elif depth < bit_depth.FULL_DEPTH and not decoded.has_low_bytes:
        problem = "the low bits of this kind of file cannot be read. Save it as an RGB PNG"
    return OpenedImage(image=image, problem=problem)


def _on_white(image: Image.Image) -> Image.Image:
    """Return the image in RGB, with white for its transparent areas."""
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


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
