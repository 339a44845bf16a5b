"""Find and read the features that the settings name."""

from collections.abc import Mapping
from pathlib import Path

from nusa.errors import InputError
from nusa.scaling import Scale
from nusa_experiments.data.cells import SUFFIXES
from nusa_experiments.data.dataset import Dataset
from nusa_experiments.data.features import read_features
from nusa_experiments.data.tables import read_table
from nusa_experiments.feedback import SILENT, Feedback
from nusa_experiments.paths import BUNDLED_FEATURES, DEFAULT_FEATURES
from nusa_experiments.settings import Settings

STUDY_SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}
TABLE_OPTIONS = ("label", "drop", "keep", "group", "decimal")


def features_name(settings: Settings) -> str:
    """The value of --features in force: the given one, else the last extraction, else bundled."""
    return settings.features or (str(DEFAULT_FEATURES) if DEFAULT_FEATURES.exists() else "bundled")


def features_path(settings: Settings) -> Path:
    name = features_name(settings)
    return BUNDLED_FEATURES if name == "bundled" else Path(name)


def load_dataset(
    settings: Settings, feedback: Feedback = SILENT, shares: Mapping[str, float] = STUDY_SHARES
) -> Dataset:
    """Read the features; a table is divided by `shares`."""
    path = features_path(settings)
    if path.is_dir():
        raise InputError(f"{path} is a folder. For images: nusa extract-features --data {path}")
    if not path.exists():
        raise InputError(f"--features {path}: no such file.")
    if path.suffix.lower() in SUFFIXES:
        dataset = read_table(path, settings, shares, feedback)
    elif path.suffix.lower() == ".npz":
        if given := [name for name in TABLE_OPTIONS if getattr(settings, name)]:
            raise InputError(f"--{given[0]} is for tables, and the features are {path.name}.")
        dataset = read_features(path)
    else:
        raise InputError(f"--features {path}: expected .npz, {', '.join(SUFFIXES)}.")
    rows = ", ".join(f"{len(part.y):,} {name}" for name, part in dataset.parts.items())
    source = (
        f" ({dataset.meta['source']})"
        if "backbone" in dataset.meta and "source" in dataset.meta
        else ""
    )
    feedback.say(
        f"Features: {features_name(settings)}{source}. {len(dataset.classes.values)} classes, "
        f"{dataset.n_columns} columns; rows: {rows}."
    )
    return dataset


def choose_scale(settings: Settings, dataset: Dataset) -> Scale:
    """Resolve --scale auto."""
    return dataset.meta.get("scale", "standard") if settings.scale == "auto" else settings.scale
