"""The three sets of defect photos, each laid out as a category of MVTec AD is.

The data folder has a checkout of each of these GitHub repositories:

    bottle/        doanthai161/Bottle-Anomaly-Detection: MVTec AD (Bergmann and others)
    juice-bottle/  jasonjin34/logicAD at df2b4bb: MVTec LOCO (Bergmann and others)
    tiles/         abin24/Magnetic-tile-defect-datasets. (Huang, Qiu and Yuan)
"""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

SETS = ("bottle", "juice-bottle", "tiles")
MAX_EXPOSURE_GAP = 150  # between the running numbers of two photos of one tile
TILE_TRAIN_SHARE = 0.4  # of the tiles without a defect
TILE_TEST_SHARE = 0.2


def lay_out(data: Path, name: str, out: Path) -> Path:
    """Return a folder of links to the set's photos and masks, which is made if it is missing."""
    links = {"bottle": _bottle, "juice-bottle": _juice_bottle, "tiles": _tiles}[name]
    folder = out / name
    for link, target in links(data / name):
        if not (folder / link).is_symlink():
            (folder / link).parent.mkdir(parents=True, exist_ok=True)
            (folder / link).symlink_to(target.resolve())
    return folder


def object_of(photo: Path) -> str:
    """Return what tells the photographed object from others. Only a tile has several photos."""
    tile, has_exposure, _ = photo.stem.partition("-")
    return tile if has_exposure else f"{photo.parent.name}/{photo.stem}"


def is_held_back(photo: Path) -> bool:
    """Return whether a test photo is in the half that no choice was made on. Tiles stay whole."""
    name = photo.stem.partition("-")[0]
    return zlib.crc32(name.encode()) % 2 == 1


def _bottle(root: Path) -> Iterator[tuple[Path, Path]]:
    root = root / "data/bottle/bottle"
    for path in root.glob("*/*/*.png"):
        yield path.relative_to(root), path


def _juice_bottle(root: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the validation photos as good test photos, which the copy lacks."""
    root = root / "datasets/juice_bottle"
    for path in root.glob("*/*/*.png"):
        split, *rest = path.relative_to(root).parts
        yield Path("test" if split == "validation" else split, *rest), path


def _tiles(root: Path) -> Iterator[tuple[Path, Path]]:
    """Keep all exposures of a tile in one split, and test a tile with a defect in any of them."""
    photos = sorted(root.glob("MT_*/Imgs/*.jpg"), key=_running_number)
    gaps = np.diff([_running_number(photo) for photo in photos])
    tiles = np.split(np.array(photos), np.flatnonzero(gaps > MAX_EXPOSURE_GAP) + 1)
    draws = np.random.default_rng(0).random(len(tiles))
    for number, (tile, draw) in enumerate(zip(tiles, draws, strict=True)):
        kinds = [photo.parts[-3].removeprefix("MT_").lower() for photo in tile]
        if set(kinds) != {"free"} or draw < TILE_TEST_SHARE:
            split = "test"
        elif draw < TILE_TEST_SHARE + TILE_TRAIN_SHARE:
            split = "train"
        else:
            continue  # left out, to keep PatchCore's memory bank like those of the other sets
        for photo, kind in zip(tile, kinds, strict=True):
            stem = f"{number:03}-{photo.stem}"
            yield Path(split, "good" if kind == "free" else kind, f"{stem}.jpg"), photo
            if kind != "free":
                yield Path("ground_truth", kind, f"{stem}_mask.png"), photo.with_suffix(".png")


def _running_number(photo: Path) -> int:
    return int(photo.stem.rpartition("_")[2])
