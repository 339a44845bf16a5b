"""What a run folder says about itself, and the rule that it holds one experiment."""

import hashlib
import json
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
from joblib import cpu_count
from pydantic import BaseModel

from nusa import __version__
from nusa.errors import InputError
from nusa.scaling import Scale
from nusa_experiments.data.classes import Classes, Split
from nusa_experiments.data.dataset import Dataset
from nusa_experiments.data.loading import TABLE_OPTIONS, choose_scale, features_name
from nusa_experiments.methods import changed_parameters
from nusa_experiments.paths import RUNS
from nusa_experiments.settings import Settings, join_items
from nusa_experiments.shell import nusa_command

Protocol = Literal["seen", "unseen", "not stated"]
LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "pyod", "numba")


class Description(BaseModel):
    """Stored once for each run folder."""

    # What every result in the folder shares.
    features: str  # the data set's fingerprint
    scale: Scale
    engine: str
    evaluate_on: str

    name: str
    data_options: dict[str, Any]
    classes: Classes
    meta: dict[str, Any]
    n_train: int
    n_columns: int
    labels: list[int]  # of the evaluation rows
    config: str | None = None  # the settings file of the last run
    commands: list[str] = []
    environments: list[dict[str, str]] = []

    def protocol(self, split: Split) -> Protocol:
        """Whether the backbone saw any of the split's unknown classes."""
        if (seen := self.meta.get("backbone_classes")) is None:
            return "not stated"
        return "seen" if set(seen) & set(self.classes.others(split)) else "unseen"

    def command(self, verb: str, *words: str) -> str:
        """A command line with the same data and settings."""
        options = {**self.data_options, "config": self.config}
        if verb == "run":
            study = {"engine": self.engine, "evaluate_on": self.evaluate_on}
            options |= {k: v for k, v in study.items() if v != Settings.model_fields[k].default}
        flags = []
        for key, value in options.items():
            if value is not None:
                text = join_items(value) if isinstance(value, list | tuple) else str(value)
                flags += [f"--{key.replace('_', '-')}", text]
        return nusa_command(verb, *flags, *words)

    def check_matches(self, stored: "Description", folder: Path) -> None:
        """Refuse to mix this experiment with the one that `folder` holds."""
        different = [
            f"--{key.replace('_', '-')} {getattr(stored, key)}, not {getattr(self, key)}"
            for key in ("scale", "engine", "evaluate_on")
            if getattr(stored, key) != getattr(self, key)
        ]
        if stored.features != self.features:
            now, then = self.data_options, stored.data_options
            changed = [
                f"{key} was {then.get(key, 'not set')} and is {now.get(key, 'not set')}"
                for key in sorted((now.keys() | then.keys()) - {"scale"})
                if json.dumps(now.get(key)) != json.dumps(then.get(key))
            ]
            different.append(f"other features ({'; '.join(changed) or 'the file has changed'})")
        elif stored.meta.get("backbone_classes") != self.meta.get("backbone_classes"):
            different.append("other backbone_classes in the features' meta")
        if different:
            raise InputError(
                f"{folder} holds a run with {' and '.join(different)}. "
                "Use its settings, or another --out."
            )

    def default_folder(self, settings: Settings) -> Path:
        """Named after the features, with a hash of all that must not be mixed."""
        fixed = self.model_dump(include={"features", "scale", "engine", "evaluate_on"})
        key = [fixed, self.meta.get("backbone_classes"), changed_parameters(settings)]
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        return RUNS / f"{self.name}-{digest[:8]}"


def describe(settings: Settings, dataset: Dataset, config: Path | None = None) -> Description:
    """The description of a run of these settings on this data."""
    features = features_name(settings)
    options = settings.model_dump(
        include={*TABLE_OPTIONS, "scale", "division_seed"}, exclude_defaults=True, mode="json"
    )
    return Description(
        features=dataset.fingerprint(),
        scale=choose_scale(settings, dataset),
        engine=settings.engine,
        evaluate_on=settings.evaluate_on,
        name=Path(features).stem,
        data_options={"features": features, **options},
        classes=dataset.classes,
        meta=dataset.meta,
        n_train=len(dataset.parts["train"].y),
        n_columns=dataset.n_columns,
        config=str(config) if config else None,
        labels=np.asarray(dataset.parts[settings.evaluate_on].y).tolist(),
    )


def environment() -> dict[str, str]:
    """The versions and hardware of this process."""
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):  # on Linux, `platform` does not know the model
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0]
    memory = psutil.virtual_memory().total / 2**30
    return {
        "hardware": f"{processor.strip().lstrip(': ')}, {cpu_count()} cores, {memory:.0f} GiB",
        "system": platform.system(),
        "nusa": __version__,
        "python": platform.python_version(),
        **{library: version(library) for library in LIBRARIES},
    }
