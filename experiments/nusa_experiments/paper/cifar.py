"""Read CIFAR-10's batch files, from a folder or an archive, in the Python or the binary version."""

import io
import pickle
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nusa.data.image_folders import LabelledImages
from nusa.settings.paths import DOWNLOADS
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger

NAME = "CIFAR-10"  # feature and weights files store it as their "source"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
SIDE = 32
VALUES_PER_IMAGE = 3 * SIDE * SIDE

BATCH_NAMES = {"train": [f"data_batch_{i}" for i in range(1, 6)], "test": ["test_batch"]}
BATCH_FOLDERS = (".", "cifar-10-batches-py", "cifar-10-batches-bin")
BINARY_SUFFIX = ".bin"
MAX_BATCH_BYTES = 2**26  # twice the size of a real batch


class _BatchFile(NamedTuple):
    """The decoded contents of one batch file."""

    pixels: Array  # (images, VALUES_PER_IMAGE): all red values, then green, then blue
    labels: Array


def download(logger: ProgressLogger) -> Path:
    """Return the path of the archive, which torchvision downloads and verifies if needed."""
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
    """Return whether `path` is a file, which is taken for the archive, or has batch files."""
    return path.is_file() or any(any((path / name).glob("data_batch_*")) for name in BATCH_FOLDERS)


def read(path: Path) -> dict[str, LabelledImages]:
    """Return the images of "train" and "test", each as pixels of shape (32, 32, 3)."""
    files = _files_in_folder(path) if path.is_dir() else _files_in_archive(path)
    try:
        batches = {Path(name).stem: _decode(path, name, content) for name, content in files}
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise InputError(f"{path} is truncated, or is not CIFAR-10's archive.") from error
    splits = {}
    for split, names in BATCH_NAMES.items():
        if missing := [name for name in names if name not in batches]:
            raise InputError(
                f"{path} lacks CIFAR-10's {missing[0]}. If it holds images, unpack it first."
            )
        pixels = np.concatenate([batches[name].pixels for name in names])
        labels = np.concatenate([batches[name].labels for name in names])
        images = pixels.reshape(-1, 3, SIDE, SIDE).transpose(0, 2, 3, 1)
        splits[split] = LabelledImages(sources=list(images), y=labels.astype(np.int64))
    return splits


def _files_in_folder(root: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each batch file."""
    for folder in BATCH_FOLDERS:
        for file in (root / folder).glob("*_batch*"):
            if _is_batch_name(file.name):
                _check_size(root, file.name, file.stat().st_size)
                yield file.name, file.read_bytes()


def _files_in_archive(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each batch file. Nothing is unpacked to the disk."""
    with tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name).name
            if member.isfile() and _is_batch_name(name):
                _check_size(path, name, member.size)
                if file := archive.extractfile(member):
                    yield name, file.read()


def _is_batch_name(file_name: str) -> bool:
    return any(file_name.removesuffix(BINARY_SUFFIX) in names for names in BATCH_NAMES.values())


def _check_size(path: Path, file_name: str, n_bytes: int) -> None:
    if n_bytes > MAX_BATCH_BYTES:
        raise InputError(f"{path}: {file_name} is too large to be a CIFAR-10 batch.")


def _decode(path: Path, file_name: str, content: bytes) -> _BatchFile:
    decode = _decode_binary if file_name.endswith(BINARY_SUFFIX) else _decode_pickle
    with suppress(Exception):  # a damaged pickle can raise nearly any type
        batch = decode(content)
        labels_are_valid = batch.labels.min() >= 0 and batch.labels.max() < len(CLASSES)
        if labels_are_valid and len(batch.pixels) == len(batch.labels):
            return batch
    raise InputError(
        f"{path}: {file_name} is damaged, or holds more than a CIFAR-10 batch's plain data."
    )


def _decode_binary(content: bytes) -> _BatchFile:
    """Decode records of one label byte followed by the pixels."""
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + VALUES_PER_IMAGE)
    return _BatchFile(pixels=records[:, 1:], labels=records[:, 0])


def _decode_pickle(content: bytes) -> _BatchFile:
    """Decode a pickled dict, whose "data" is a NumPy array and whose "labels" is a list."""
    loaded = _SafeUnpickler(io.BytesIO(content), encoding="bytes").load()
    fields = {k.decode() if isinstance(k, bytes) else k: value for k, value in loaded.items()}
    buffer = next(item for item in fields["data"].state if isinstance(item, bytes | bytearray))
    return _BatchFile(
        pixels=np.frombuffer(buffer, np.uint8).reshape(-1, VALUES_PER_IMAGE),
        labels=np.array([int(label) for label in fields["labels"]]),
    )


class _NumPyStub:
    """Stands in for any NumPy object in a pickle, and only keeps the state that it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.state = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class _SafeUnpickler(pickle.Unpickler):
    """Imports nothing, so that a file can neither run code nor allocate more than its size."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _encoding: text.encode("latin-1")
        if module.split(".")[0] == "numpy":
            return _NumPyStub
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")
