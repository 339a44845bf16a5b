"""The description of a run: its data, the settings that its results share, and its history."""

import json
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil
from joblib import cpu_count
from pydantic import BaseModel, ConfigDict

from nusa import __version__
from nusa.data.classes import Classes, ClassSplit
from nusa.data.dataset import Dataset
from nusa.io.options import DataOptions
from nusa.settings.settings import Experiment
from nusa.support.hashing import hash_arrays
from nusa_experiments.config.shell import as_flags, nusa_command

# Whether the backbone was trained on any of a class split's unknown classes.
Protocol = Literal["seen", "unseen", "not stated"]

RECORDED_LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "pyod", "numba")
BYTES_PER_GIB = 2**30

# The fields of `Description` that have another key in a store. A key must never change.
STORED_KEYS = {
    "fingerprint": "features",
    "ood_sizes": "outside",
    "ood_hash": "outside_hash",
    "dependent_samples": "related_rows",
    "backbone_head_classes": "own_head_for",
    "backbone_head_hash": "own_head_hash",
}


class Invocation(NamedTuple):
    """The command line that started a run, and its settings file. The report shows them."""

    command: str
    config: Path | None


class Description(BaseModel):
    """What a run folder stores once, for all its results."""

    model_config = ConfigDict(
        alias_generator=lambda name: STORED_KEYS.get(name, name), populate_by_name=True
    )

    # The experiment. A run with other values needs another folder.
    fingerprint: str  # of the data set
    scale: Literal["none", "standard"]
    engine: str
    evaluate_on: str
    ood_sizes: dict[str, int] = {}  # the number of samples in each OOD set
    ood_hash: str | None = None
    backbone_head_classes: ClassSplit | None = None  # the classes of the backbone's last layer
    backbone_head_hash: str | None = None

    # The data.
    name: str  # of the file or folder
    data_options: dict[str, Any]  # the options that read it again
    classes: Classes
    meta: dict[str, Any]  # as in a feature file
    n_train: int
    n_columns: int
    labels: list[int]  # of the evaluation samples
    dependent_samples: bool = False  # whether the samples are dependent: in groups or time blocks
    embeddings: bool = False  # whether the features are embeddings

    # The history of the folder.
    config: str | None = None  # the settings file of the last run
    commands: list[str] = []
    environments: list[dict[str, str]] = []

    @property
    def source(self) -> str:
        """The name of the data set, for a title."""
        return self.meta.get("source", self.name)

    @property
    def n_ood_samples(self) -> int:
        """The number of samples in all OOD sets together."""
        return sum(self.ood_sizes.values())

    @property
    def unknown_names(self) -> tuple[str, ...]:
        """The names of all that can be unknown: the classes, followed by the OOD sets."""
        return (*self.classes.names, *self.ood_sizes)

    def unknown_indices(self, split: ClassSplit) -> list[int]:
        """Return the indices into `unknown_names` of what is unknown in a class split.

        These are its unknown classes, or the OOD sets if every class is known.
        """
        known = set(split)
        indices = [index for index, label in enumerate(self.classes.values) if label not in known]
        if indices:
            return indices
        return list(range(len(self.classes.values), len(self.unknown_names)))

    def protocol(self, split: ClassSplit) -> Protocol:
        """Return whether the backbone was trained on any unknown class of a class split."""
        backbone_classes = self.meta.get("backbone_classes")
        if backbone_classes is None:
            return "not stated"
        unknown_classes = self.classes.others(split)
        if unknown_classes:
            seen = not set(backbone_classes).isdisjoint(unknown_classes)
        else:
            seen = self.meta.get("backbone_saw_outliers", False)
        return "seen" if seen else "unseen"

    def run_command(self, *words: str) -> str:
        """Return a `nusa run` command with the same data and settings, followed by `words`."""
        options = self.data_options | {"engine": self.engine, "evaluate_on": self.evaluate_on}
        if self.config:
            # Defaults are spelled out, because a flag may have overridden the file with one.
            defaults = DataOptions().model_dump(include={"scale", "division_seed"})
            options = defaults | options | {"config": self.config}
        else:
            defaults = Experiment().model_dump()
            options = {
                key: value
                for key, value in options.items()
                if key not in defaults or value != defaults[key]
            }
        return nusa_command("run", *as_flags(options), *words)


def describe(
    data: Dataset, fingerprint: str, experiment: Experiment, has_dependent_samples: bool
) -> Description:
    """Return the description of a run, without a history.

    Parameters
    ----------
    data : Dataset
        The data, with its train and evaluation splits.
    fingerprint : str
        The fingerprint of the data before duplicates were removed.
    experiment : Experiment
        The settings of the run.
    has_dependent_samples : bool
        Whether the samples are dependent: in groups or time blocks.
    """
    head_classes = None
    head_hash = None
    if layer := data.backbone_layer():
        head_classes, weight, bias = layer
        head_hash = hash_arrays({"weight": weight, "bias": bias})
    path = Path(data.options.get("features", "data"))
    return Description(
        fingerprint=fingerprint,
        scale="standard" if data.scale == "standard" else "none",
        engine=experiment.engine,
        evaluate_on=experiment.evaluate_on,
        ood_sizes={name: len(x) for name, x in data.ood_sets.items()},
        ood_hash=_hash_ood_sets(data),
        backbone_head_classes=head_classes,
        backbone_head_hash=head_hash,
        name=path.stem or path.resolve().name,
        data_options=data.options,
        classes=Classes(
            values=data.classes.values, names=data.classes.names, textual=data.classes.textual
        ),
        meta=data.meta,
        n_train=len(data.parts["train"].y),
        n_columns=data.n_columns,
        labels=data.parts[experiment.evaluate_on].y.tolist(),
        dependent_samples=has_dependent_samples,
        embeddings=data.scale == "embedding",
    )


def _hash_ood_sets(data: Dataset) -> str | None:
    """Return one hash of the names and contents of all OOD sets, or None if there are none."""
    if not data.ood_sets:
        return None
    hashes = {
        name: data.ood_content_hashes.get(name) or hash_arrays({"": x})
        for name, x in data.ood_sets.items()
    }
    return hash_arrays({}, json.dumps(hashes))


def environment() -> dict[str, str]:
    """Return the hardware and the software versions of this process."""
    memory_gib = psutil.virtual_memory().total / BYTES_PER_GIB
    return {
        "hardware": f"{_processor_name()}, {cpu_count()} cores, {memory_gib:.0f} GiB",
        "system": platform.system(),
        "nusa": __version__,
        "python": platform.python_version(),
        **{library: version(library) for library in RECORDED_LIBRARIES},
    }


def _processor_name() -> str:
    """Return the model of the CPU. On Linux, `platform` knows only its architecture."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return (platform.processor() or platform.machine()).strip()
