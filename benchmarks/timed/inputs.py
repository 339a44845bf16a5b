"""Made-up inputs. Each function writes its file or folder once, and returns the path."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from timed.timing import BENCHMARKS

N_CLASSES = 5
N_COLUMNS = 24
CLUSTERS_PER_CLASS = 2
CLUSTER_SPREAD = 0.8  # of the clusters' centres, in standard deviations of a cluster
UNKNOWN_EVERY = 10  # in a batch with an unknown class, every tenth row is of it
EMBEDDING_WIDTH = 384
EMBEDDING_RANK = 48
WORDS = """
    account address advice airport answer balance bank battery bill booking bridge budget cable
    camera card change charge city coffee country credit date delivery dinner doctor door engine
    family flight friend garden holiday hotel house insurance kitchen lesson letter light market
    message money morning music number office order parcel payment phone picture price problem
    question receipt river school screen station street ticket train weather window a about after
    and can for from have how I is my not please that the to was what when with you
""".split()  # noqa: SIM905
WORDS_PER_TEXT = (5, 25)
TOPIC_CONCENTRATION = 0.3
PHOTO_SIZE = (512, 384)
COLOUR_GRID = 6  # an image is interpolated from this many colours each way
COLOUR_NOISE = 30
PIXEL_NOISE = 4


def _generators(name: str, size: int) -> tuple[np.random.Generator, np.random.Generator]:
    """Return one generator for the classes, which all inputs share, and one for the samples."""
    return np.random.default_rng(0), np.random.default_rng([size, *name.encode()])


@cache
def table(name: str, n_rows: int, with_unknown: bool = False) -> Path:
    """Write a CSV of overlapping classes, each of two Gaussian clusters in correlated columns."""
    classes, rng = _generators(name, n_rows)
    centres = classes.normal(0, CLUSTER_SPREAD, (N_CLASSES + 1, CLUSTERS_PER_CLASS, N_COLUMNS))
    centres[N_CLASSES] *= 2  # the unknown class lies further out
    mixing = np.eye(N_COLUMNS) + classes.normal(0, 1 / N_COLUMNS**0.5, (N_COLUMNS, N_COLUMNS))
    y = rng.integers(N_CLASSES, size=n_rows)
    if with_unknown:
        y[::UNKNOWN_EVERY] = N_CLASSES
    x = rng.normal(centres[y, rng.integers(CLUSTERS_PER_CLASS, size=n_rows)]) @ mixing
    frame = pd.DataFrame(x.round(4)).add_prefix("c").assign(label=[f"class {i}" for i in y])
    path = Path(f"table-{name}-{n_rows}.csv")
    frame.to_csv(path, index=False)
    return path


@cache
def embeddings(name: str, n_samples: int) -> Path:
    """Write a feature file of classes that mostly vary in a subspace, as real embeddings do."""
    classes, rng = _generators(name, n_samples)
    centres = classes.normal(0, CLUSTER_SPREAD, (N_CLASSES, EMBEDDING_RANK))
    directions = classes.normal(0, 1 / EMBEDDING_RANK**0.5, (EMBEDDING_RANK, EMBEDDING_WIDTH))
    y = rng.integers(N_CLASSES, size=n_samples)
    x = rng.normal(rng.normal(centres[y]) @ directions).astype(np.float32)
    path = Path(f"embeddings-{name}-{n_samples}.npz")
    np.savez(path, **({"train_x": x, "train_y": y} if name == "train" else {"x": x}))
    return path


@cache
def texts(name: str, n_texts: int) -> Path:
    """Write a CSV of short texts, whose classes favour different words."""
    classes, rng = _generators(name, n_texts)
    topics = classes.dirichlet(np.full(len(WORDS), TOPIC_CONCENTRATION), N_CLASSES)
    y = rng.integers(N_CLASSES, size=n_texts)
    text = [" ".join(rng.choice(WORDS, rng.integers(*WORDS_PER_TEXT), p=topics[i])) for i in y]
    path = Path(f"texts-{name}-{n_texts}.csv")
    pd.DataFrame({"text": text, "label": y}).to_csv(path, index=False)
    return path


@cache
def photos(name: str, n_photos: int) -> Path:
    """Write class folders of JPEG files."""
    return write_images(Path(f"photos-{name}-{n_photos}"), n_photos, range(N_CLASSES))


def write_images(
    folder: Path, n_images: int, labels: range, size: tuple[int, int] = PHOTO_SIZE
) -> Path:
    """Write class folders of smooth colours with some grain. Each class has its own colours."""
    classes, rng = _generators(str(folder), n_images)
    grids = classes.uniform(0, 255, (labels.stop, 1, 1, 3))
    for number, label in enumerate(np.resize(labels, n_images)):
        colours = rng.normal(grids[label], COLOUR_NOISE, (COLOUR_GRID, COLOUR_GRID, 3))
        smooth = np.asarray(_as_image(colours).resize(size))
        grain = PIXEL_NOISE * rng.standard_normal((*smooth.shape[:2], 1), np.float32)
        path = folder / str(label) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        _as_image(smooth + grain).save(path)
    return folder


@cache
def parts(name: str, n_photos: int) -> Path:
    """Write a folder of photos of the manual's made-up washer."""
    draw_part = runpy.run_path(BENCHMARKS.parent / "docs/examples/made_up_parts.py")["draw_part"]
    _, rng = _generators(name, n_photos)
    folder = Path(f"parts-{name}-{n_photos}")
    folder.mkdir()
    for number in range(n_photos):
        photo, _ = draw_part(rng)
        photo.save(folder / f"{number}.png", compress_level=1)
    return folder


def _as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
