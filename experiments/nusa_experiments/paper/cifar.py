"""CIFAR-10's own batch files, as a folder or an archive, in the Python or the binary version."""

import io
import pickle
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np

from nusa.settings.paths import DOWNLOADS
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
BATCHES = {"train": [f"data_batch_{i}" for i in range(1, 6)], "test": ["test_batch"]}
FOLDERS = (".", "cifar-10-batches-py", "cifar-10-batches-bin")
MAX_BATCH_BYTES = 2**26  # twice a real one
PIXELS = 3 * 32 * 32


def download(logger: ProgressLogger) -> Path:
    """The archive, fetched and checked by torchvision unless it is already here."""
    from torchvision.datasets import CIFAR10, utils

    logger.info(f"Getting CIFAR-10 (170 MB) into {DOWNLOADS}.")
    try:
        utils.download_url(CIFAR10.url, DOWNLOADS, CIFAR10.filename, CIFAR10.tgz_md5)
    except (OSError, RuntimeError, HTTPException) as error:
        raise InputError(
            f"CIFAR-10 could not be downloaded ({error}). Get {CIFAR10.url} another way and pass "
            "--data with the archive, its unpacked folder, or a folder of class folders."
        ) from error
    return DOWNLOADS / CIFAR10.filename


def is_cifar(path: Path) -> bool:
    """Whether `path` is an archive or a batch folder, and not a folder of images."""
    return path.is_file() or any(any((path / f).glob("data_batch_*")) for f in FOLDERS)


def read(path: Path) -> tuple[tuple[str, ...], dict[str, tuple[Array, Array]]]:
    """The class names, and the images (n, 32, 32, 3) and labels of "train" and "test"."""
    try:
        batches = {
            Path(name).stem: _decode(f"{path}: {name}", data) for name, data in _contents(path)
        }
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise InputError(f"{path} is truncated, or is not CIFAR-10's archive.") from error
    parts = {}
    for part, names in BATCHES.items():
        if missing := [name for name in names if name not in batches]:
            raise InputError(
                f"{path} lacks CIFAR-10's {missing[0]}. If it holds images, unpack it first."
            )
        pixels, labels = (np.concatenate([batches[n][i] for n in names]) for i in (0, 1))
        parts[part] = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels.astype(np.int64)
    return CLASSES, parts


def _contents(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each batch file's name and bytes. An archive is read in place: nothing is unpacked."""

    def wanted(name: str, size: int) -> bool:
        batch = any(name.removesuffix(".bin") in names for names in BATCHES.values())
        if batch and size > MAX_BATCH_BYTES:
            raise InputError(f"{path}: {name} is too large to be a CIFAR-10 batch.")
        return batch

    if path.is_dir():
        for file in (file for folder in FOLDERS for file in (path / folder).glob("*_batch*")):
            if wanted(file.name, file.stat().st_size):
                yield file.name, file.read_bytes()
        return
    with tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name).name
            is_batch = member.isfile() and wanted(name, member.size)
            if is_batch and (content := archive.extractfile(member)):
                yield name, content.read()


class _Record:
    """Stands in for any NumPy object in a pickle, and only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.contents = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.contents = state


class _BatchUnpickler(pickle.Unpickler):
    """Imports nothing, so a file can neither run code nor allocate more than its size."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _encoding: text.encode("latin-1")
        if module.split(".")[0] == "numpy":
            return _Record
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _decode(where: str, data: bytes) -> tuple[Array, Array]:
    # A damaged pickle can raise nearly anything, and all of it means the same.
    with suppress(Exception):
        if where.endswith(".bin"):
            records = np.frombuffer(data, np.uint8).reshape(-1, 1 + PIXELS)
            pixels, labels = records[:, 1:], records[:, 0]
        else:
            loaded = _BatchUnpickler(io.BytesIO(data), encoding="bytes").load()
            batch = {k.decode() if isinstance(k, bytes) else k: v for k, v in loaded.items()}
            raw = next(c for c in batch["data"].contents if isinstance(c, bytes | bytearray))
            pixels = np.frombuffer(raw, np.uint8).reshape(-1, PIXELS)
            labels = np.array([int(label) for label in batch["labels"]])
        if len(pixels) == len(labels) and 0 <= labels.min() <= labels.max() < len(CLASSES):
            return pixels, labels
    raise InputError(f"{where} is damaged, or holds more than a CIFAR-10 batch's plain data.")
