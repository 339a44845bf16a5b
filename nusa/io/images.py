"""Find image files, and open them as people see them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from nusa.io.limits import MAX_PIXELS
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
FORMATS = ["AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]
UNSUPPORTED = {".heic", ".heif"}  # photos all the same, which must not vanish as stray files
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
BLANK, NOISE = 1, 2  # the kinds of image or text that show nothing; 0 is any other
DEPTHS = (8, 12, 16)  # the bits that cameras and instruments put into a 16-bit file
MARGIN = 3  # a reduced JPEG is still this many times the size that is wanted

ImageSource = (
    Path | Array | Image.Image
)  # an image file, pixels (height, width, 3) or an open image


def open_image(
    source: ImageSource, bits: int | None = None, side: int | None = None
) -> Image.Image:
    """An upright RGB image. What is transparent becomes white.

    16-bit grey is taken to use `bits` of them, or else the fewest of `DEPTHS` that hold it.
    A JPEG file that is bound for `side` pixels is decoded at a reduced size.
    """
    if isinstance(source, np.ndarray):
        return Image.fromarray(source)
    name = source if isinstance(source, Path) else getattr(source, "filename", "") or "An image"
    with _opened(source, name) as file:
        if side and isinstance(source, Path):
            file.draft(None, (MARGIN * side,) * 2)
        image = _upright(file)
    if image.mode.startswith("I"):  # which `convert` would clip to white
        values = np.asarray(image)
        if bits is None and not 0 <= values.min() <= values.max() < 2**16:
            raise InputError(f"{name} has pixels outside 0 to 65,535. Save it with 8 or 16 bits.")
        bits = bits or next(depth for depth in DEPTHS if values.max() < 2**depth)
        image = Image.fromarray((values.clip(0, 65535) >> (bits - 8)).astype(np.uint8))
    elif image.mode == "F":
        raise InputError(f"{name} has floating-point pixels. Save it with 8 or 16 bits.")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def check_image(path: Path) -> None:
    """Refuse a file that is no image, or too large, from its header alone."""
    with _opened(path, path):
        pass


@contextmanager
def _opened(source: Path | Image.Image, name: object) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(source, formats=FORMATS)
            if isinstance(source, Path)
            else nullcontext(source) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"more than {MAX_PIXELS:,} pixels")
            yield image
    except Exception as error:  # each decoder fails in its own way
        raise InputError(f"{name} is not a readable image ({error}). Mend or remove it.") from error


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # with damaged tags it stays as stored
        return image.transpose(TURNS[image.getexif()[ExifTags.Base.Orientation]])
    return image.copy()


def thumbnail(source: ImageSource, side: int) -> Array:
    """The whole image as uint8 (side, side, 3)."""
    return np.asarray(open_image(source, side=side).resize((side, side)))


def blank_or_noise(image: Image.Image) -> int:
    """BLANK for one colour, NOISE where no pixel says anything of the next, and otherwise 0.

    Backbones put both among ordinary photos, so only the pixels can tell.
    """
    if np.ptp(np.array(image.getextrema()), axis=1).max() <= 4:
        return BLANK
    grey = np.asarray(image.convert("L"))
    likeness = []
    for lines in (grey, grey.T):
        pixels = lines[:: -(-len(lines) // 64)].astype(np.float32)
        pixels -= pixels.mean()
        likeness.append(abs((pixels[:, 1:] * pixels[:, :-1]).sum()) / ((pixels**2).sum() or 1))
    return NOISE if max(likeness) < 0.15 and grey.std() > 1 else 0


def image_files(folder: Path, logger: ProgressLogger) -> list[Path]:
    """The images at any depth under `folder`, in order of their paths."""
    files = list(_files(folder, ()))
    if photo := next((path for path in files if path.suffix.lower() in UNSUPPORTED), None):
        raise InputError(f"{photo}: HEIC cannot be read. Export the photos as JPEG.")
    if strays := [path for path in files if not is_image(path)]:
        logger.warning(
            f"Passed over {len(strays)} file(s) that are not images, such as {strays[0]}."
        )
    return list(filter(is_image, files))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def entries(folder: Path) -> list[Path]:
    """What a folder holds, but for hidden things. A link that leads nowhere is an error."""
    found = [p for p in folder.iterdir() if not p.name.startswith(".") and p.name != "__MACOSX"]
    if broken := [path for path in found if not path.exists()]:
        raise InputError(f"{broken[0]} is a link that leads nowhere. Mend or remove it.")
    return sorted(found, key=lambda path: path.name)


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in (*above, folder.parent.resolve())) and (
        above or folder.is_symlink()
    ):
        raise InputError(f"{folder} is a link to a folder that holds it. Remove that loop.")
    for path in entries(folder):
        if path.is_dir():
            yield from _files(path, (*above, real))
        elif path.is_file():
            yield path
