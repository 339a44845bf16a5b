"""Find image files, and open them as people see them."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from nusa.arrays import Array
from nusa.errors import InputError
from nusa_experiments.data.limits import MAX_PIXELS
from nusa_experiments.feedback import Feedback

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
FORMATS = ["AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]
UNSUPPORTED = {".heic", ".heif"}  # photos all the same, which must not vanish as stray files

Source = Path | Array  # an image file, or its pixels (height, width, 3)


def open_image(source: Source) -> Image.Image:
    """An upright RGB image. What is transparent becomes white."""
    if not isinstance(source, Path):
        return Image.fromarray(source)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(source, formats=FORMATS) as file,
        ):
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError(f"more than {MAX_PIXELS:,} pixels")
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{source} is not a readable image ({error}). Mend or remove it."
        ) from error
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise InputError(f"{source} has floating-point pixels. Save it with 8 or 16 bits.")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def thumbnail(source: Source, side: int) -> Array:
    """The central square of an image as uint8 (side, side, 3)."""
    return np.asarray(ImageOps.fit(open_image(source), (side, side)))


def image_files(folder: Path, feedback: Feedback) -> list[Path]:
    """The images at any depth under `folder`, in order of their paths."""
    files = sorted(
        (
            path
            for path in folder.rglob("*")
            if path.is_file() and is_visible(path.relative_to(folder))
        ),
        key=lambda path: path.parts,
    )
    if photo := next((path for path in files if path.suffix.lower() in UNSUPPORTED), None):
        raise InputError(f"{photo}: HEIC cannot be read. Export the photos as JPEG.")
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    if strays := [path for path in files if path.suffix.lower() not in SUFFIXES]:
        feedback.say(f"Passed over {len(strays)} file(s) that are not images, such as {strays[0]}.")
    return images


def is_visible(relative: Path) -> bool:
    return not any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)
