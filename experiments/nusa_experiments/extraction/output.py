"""Where `extract-features` writes: an .npz file or a folder of .npy files, and the weights."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nusa.data.dataset import Dataset
from nusa.data.feature_files import feature_arrays, read_meta, write_features
from nusa.io.limits import MAX_CELLS
from nusa.io.npz import array_names, npy_path
from nusa.persistence.tensor_file import check_overwrite_tensors
from nusa.persistence.weights_file import save_backbone, weights_path_for
from nusa.preprocessing.backbone import Backbone
from nusa.settings.paths import DEFAULT_FEATURES
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.output import Output

FOLDER_RECORD = ".features-files.json"
# The arrays that a reader would take for a part of the features, whoever wrote them.
FEATURE_PREFIXES = ("train_", "val_", "test_", "outside_", "head_", "classes", "meta")


@dataclass(frozen=True)
class FeatureOutput(ABC):
    """The features at `path`, and the backbone's weights that go with them."""

    path: Path

    @property
    @abstractmethod
    def checkpoint(self) -> Path:
        """The file from which an interrupted training resumes."""

    @abstractmethod
    def check(self, data: Path | None, ood_names: Iterable[str]) -> None:
        """Raise `InputError` if the features of this data could not be written. Call it first."""

    @abstractmethod
    def allocate(self, name: str, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
        """Return an empty matrix for `Backbone.embed_into`."""

    @abstractmethod
    def write(self, dataset: Dataset, backbone: Backbone | None) -> None:
        """Write the features, and the backbone if it can be stored."""

    def _check_weights(self) -> None:
        check_overwrite_tensors(weights_path_for(self.path), "backbone")

    def _save_weights(self, backbone: Backbone | None) -> None:
        if backbone:
            save_backbone(weights_path_for(self.path), backbone)


class FeatureFile(FeatureOutput):
    """An .npz file, whose arrays are held in memory."""

    @property
    def checkpoint(self) -> Path:
        """The file of the same name with the suffix .checkpoint."""
        return self.path.with_suffix(".checkpoint")

    def check(self, data: Path | None, ood_names: Iterable[str]) -> None:
        """Refuse to replace a file that `extract-features` did not write."""
        self._output().check(self.path)
        self._check_weights()
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def allocate(self, name: str, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
        """Return a matrix in memory, unless it is too large to be read from an .npz."""
        n_rows, n_columns = shape
        if n_rows * n_columns > MAX_CELLS:
            raise InputError(
                f"{n_rows:,} images of {n_columns:,} features are past the {MAX_CELLS:,} cells "
                f"that an .npz may hold. Write a folder, with --out {self.path.with_suffix('')}."
            )
        return np.empty(shape, dtype)

    def write(self, dataset: Dataset, backbone: Backbone | None) -> None:
        """Write the file, and the weights next to it."""
        with self._output().writing(self.path) as [temporary]:
            write_features(temporary, dataset)
            self._save_weights(backbone)

    def _output(self) -> Output:
        return Output.for_file(
            self.path, "a feature file", lambda path: "weights" in read_meta(path)
        )


class FeatureFolder(FeatureOutput):
    """A folder with an .npy file for each array. No array is ever held in memory."""

    @property
    def checkpoint(self) -> Path:
        """A file in the folder."""
        return self.path / "training.checkpoint"

    def check(self, data: Path | None, ood_names: Iterable[str]) -> None:
        """Refuse a folder that holds the images, or features from anywhere else."""
        if data and data.resolve() == self.path.resolve():
            raise InputError(f"--out {self.path} is the folder of the images. Choose another.")
        for name in ood_names:
            if "/" in name or "\\" in name:
                raise InputError(f"--outside {name}: a name in a folder cannot have a slash.")
        self._output().check(*self._present_files())
        self._check_weights()
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def allocate(self, name: str, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
        """Return a matrix in a nameless file, which is gone whenever this process ends."""
        folder = self.path if self.path.is_dir() else self.path.parent
        with tempfile.TemporaryFile(dir=folder) as file:
            return np.memmap(file, dtype, "w+", shape=shape)

    def write(self, dataset: Dataset, backbone: Backbone | None) -> None:
        """Replace all arrays and the weights, and remove those of an earlier extraction."""
        arrays = {npy_path(self.path, name): x for name, x in feature_arrays(dataset).items()}
        paths = sorted(arrays, key=lambda path: arrays[path].nbytes)
        outdated = [path for path in self._present_files() if path not in arrays]
        output = self._output()
        output.check(*outdated)
        with output.writing(*paths) as temporaries:
            for path, temporary in zip(paths, temporaries, strict=True):
                with temporary.open("wb") as file:
                    np.save(file, arrays[path], allow_pickle=False)
            self._save_weights(backbone)
        for path in outdated:
            path.unlink()

    def _present_files(self) -> list[Path]:
        names = array_names(self.path) if self.path.is_dir() else []
        return [npy_path(self.path, name) for name in names if name.startswith(FEATURE_PREFIXES)]

    def _output(self) -> Output:
        record = self.path / FOLDER_RECORD
        return Output(record=record, kind="an array of features")


def choose_output(out: Path | None, has_known_classes: bool) -> FeatureOutput:
    """Return the output that `--out` names: a folder if it is one, or has no suffix."""
    if out is None:
        if has_known_classes:
            raise InputError(
                "--known needs --out FILE.npz. Other commands read the default file unasked, and "
                "these features suit only one class split."
            )
        if DEFAULT_FEATURES.exists():
            raise InputError(
                f"{DEFAULT_FEATURES} exists. Choose another file with --out, or pass "
                f"--out {DEFAULT_FEATURES} to replace it."
            )
        out = DEFAULT_FEATURES
    if out.suffix == ".npz" and not out.is_dir():
        return FeatureFile(out)
    if out.suffix.lower() != ".npz" and (out.is_dir() or not (out.suffix or out.exists())):
        return FeatureFolder(out)
    raise InputError(f"--out {out} must name an .npz file, or a folder.")
