"""Embed a set of images once, into memory-mapped files that a later run completes or reuses."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from nusa.data.embedding import report_image_problems
from nusa.preprocessing.backbone import Backbone
from nusa.support.arrays import Array
from nusa.support.files import atomic_write
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressCallback, ProgressLogger
from nusa_experiments.benchmark.images import Images

CHUNK_SIZE = 2048  # an interrupted run resumes after the last finished chunk of images
PROGRESS_FILE = "progress.json"
HASH_LENGTH = 16
PROBE_FILE = "probe.npy"
PROBE_SHAPE = (2, 90, 120, 3)  # not square, so that another crop shows
PROBE_TOLERANCE = 1e-3  # for the rounding of another device, as a share of the largest feature


class Features(NamedTuple):
    """What a network makes of a set of images."""

    x: Array  # the input of its last layer
    layers: dict[str, Array]  # the pooled outputs of earlier layers, by name


class _Progress(NamedTuple):
    """How many rows of a folder's files are written, and which layers they hold."""

    n_done: int
    layers: list[str]


def network_folder(parent: Path, backbone: Backbone) -> Path:
    """Return the folder for a network's features.

    Equal weights are not enough, since the network's code may have been edited. So a folder is
    reused only if the network still gives the same features for two fixed images.
    """
    images = np.random.default_rng(0).integers(256, size=PROBE_SHAPE, dtype=np.uint8)
    embedded = backbone.embed(list(images), lambda done, total: None)
    probe = np.hstack([embedded.x, *embedded.layers.values()])
    settings = json.dumps([backbone.header.get("own"), list(embedded.layers)], sort_keys=True)
    stem = hash_arrays(backbone.weights(), settings)[:HASH_LENGTH]

    for folder in (parent / f"{stem}-{number}" for number in count()):
        if not folder.exists():
            with atomic_write(folder / PROBE_FILE) as temporary:
                np.save(temporary, probe)
        with suppress(OSError, ValueError, EOFError):
            difference = np.abs(np.load(folder / PROBE_FILE) - probe).max()
            if difference <= PROBE_TOLERANCE * np.abs(probe).max():
                break
    return folder


def embed_once(
    backbone: Backbone, images: Images, parent: Path, title: str, logger: ProgressLogger
) -> Features:
    """Return the images' features, read-only, after embedding those that `parent` lacks."""
    folder = parent / hash_arrays({"ids": images.ids})[:HASH_LENGTH]
    folder.mkdir(exist_ok=True)
    progress = logger.progress(title)
    with FileLock(folder / "lock"):
        state = _read_progress(folder, len(images.y))
        while state.n_done < len(images.y):
            state = _embed_chunk(backbone, images, folder, state.n_done, progress, logger=logger)
            with atomic_write(folder / PROGRESS_FILE) as temporary:
                temporary.write_text(json.dumps(state._asdict()), encoding="utf-8")
        x, *layers = (np.load(path, mmap_mode="r") for path in _files(folder, state.layers))
    return Features(x=x, layers=dict(zip(state.layers, layers, strict=True)))


def _embed_chunk(
    backbone: Backbone,
    images: Images,
    folder: Path,
    start: int,
    progress: ProgressCallback,
    *,
    logger: ProgressLogger,
) -> _Progress:
    n_images = len(images.y)
    stop = min(start + CHUNK_SIZE, n_images)
    sources = images.sources[start:stop]
    embedded = backbone.embed(sources, lambda done, _: progress(start + done, n_images))
    report_image_problems(embedded.problems, sources, logger, max_share=1.0)
    layers = list(embedded.layers)
    arrays = [embedded.x, *embedded.layers.values()]
    for path, array in zip(_files(folder, layers), arrays, strict=True):
        shape = (n_images, array.shape[1])
        stored = np.lib.format.open_memmap(path, "r+" if start else "w+", array.dtype, shape)
        stored[start:stop] = array
        stored.flush()
    return _Progress(n_done=stop, layers=layers)


def _read_progress(folder: Path, n_images: int) -> _Progress:
    """Return the folder's progress, or none if a file is absent or damaged."""
    with suppress(OSError, ValueError, TypeError, EOFError):
        state = _Progress(**json.loads((folder / PROGRESS_FILE).read_bytes()))
        files = _files(folder, state.layers)
        if all(len(np.load(path, mmap_mode="r")) == n_images for path in files):
            return state
    (folder / PROGRESS_FILE).unlink(missing_ok=True)  # it must not vouch for the new files
    return _Progress(n_done=0, layers=[])


def _files(folder: Path, layers: list[str]) -> list[Path]:
    return [folder / "x.npy", *(folder / f"layer-{number}.npy" for number in range(len(layers)))]
