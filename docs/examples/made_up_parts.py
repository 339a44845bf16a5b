"""Draw photos of a made-up metal washer, some with a defect: `python made_up_parts.py parts`.

The folder is laid out as a category of MVTec AD is.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 256
OUTER_RADIUS, INNER_RADIUS = 108, 36
METAL, TABLE, SCRATCH, STAIN = (168, 172, 180), (40, 46, 52), (70, 70, 76), (150, 92, 40)


def draw_part(rng: np.random.Generator, defect: str = "good") -> tuple[Image.Image, Image.Image]:
    """Return a photo that is "good" or has a "scratch" or a "stain", and the mask of that."""
    centre = SIDE / 2 + rng.normal(0, 1.5, 2)
    y, x = np.mgrid[:SIDE, :SIDE]
    radius = np.hypot(x - centre[0], y - centre[1])
    grooves = 5 * np.sin(radius * 1.3 + rng.uniform(0, 2 * np.pi))
    light = 0.12 * (x - y)
    is_metal = (radius > INNER_RADIUS) & (radius < OUTER_RADIUS)
    pixels = np.where(is_metal[..., None], (grooves + light)[..., None] + METAL, TABLE)

    mask = Image.new("L", (SIDE, SIDE))
    angle, direction = rng.uniform(0, 2 * np.pi, 2)
    spot = centre + rng.uniform(62, 82) * np.array([np.cos(angle), np.sin(angle)])
    if defect == "scratch":
        reach = 16 * np.array([np.cos(direction), np.sin(direction)])
        ImageDraw.Draw(mask).line([*(spot - reach), *(spot + reach)], fill=255, width=3)
    elif defect == "stain":
        ImageDraw.Draw(mask).circle(tuple(spot), 8, fill=255)
    pixels[np.asarray(mask) > 0] = SCRATCH if defect == "scratch" else STAIN

    pixels = pixels * rng.uniform(0.94, 1.06) + rng.normal(0, 4, pixels.shape)
    photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return photo.filter(ImageFilter.GaussianBlur(0.7)), mask


def write_parts(folder: Path, n_train: int = 60, n_test: int = 10) -> Path:
    """Write good training photos, and `n_test` test photos of each kind, with their masks."""
    rng = np.random.default_rng(0)
    counts = {"train/good": n_train} | {f"test/{k}": n_test for k in ("good", "scratch", "stain")}
    for name, count in counts.items():
        kind = Path(name).name
        for number in range(count):
            photo, mask = draw_part(rng, kind)
            images = {f"{name}/{number:03}.png": photo}
            if kind != "good":
                images[f"ground_truth/{kind}/{number:03}_mask.png"] = mask
            for path, image in images.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                image.save(folder / path, compress_level=1)
    return folder


if __name__ == "__main__":
    write_parts(Path(sys.argv[1]))
