"""What a run folder says about itself, and the rule that it holds one experiment."""

import hashlib
import json
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil
from joblib import cpu_count
from pydantic import BaseModel

from nusa import __version__
from nusa.data.classes import Classes, ClassSplit
from nusa.data.dataset import Dataset
from nusa.settings.paths import RUNS
from nusa.settings.settings import Experiment
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa_experiments.config.shell import as_flags, nusa_command

Protocol = Literal["seen", "unseen", "not stated"]
LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "pyod", "numba")


class Invocation(NamedTuple):
    """How a run was asked for. It is only recorded, for the report."""

    command: str
    config: Path | None


class Description(BaseModel):
    """Stored once for each run folder."""

    # What every result in the folder shares.
    features: str  # the data set's fingerprint
    scale: Literal["none", "standard"]
    engine: str
    evaluate_on: str
    outside: dict[str, int] = {}  # the rows of each outside set
    outside_hash: str | None = None
    own_head_for: ClassSplit | None = (
        None  # the known classes that the backbone's last layer serves
    )
    own_head_hash: str | None = None

    name: str
    data_options: dict[str, Any]
    classes: Classes
    meta: dict[str, Any]
    n_train: int
    n_columns: int
    labels: list[int]  # of the evaluation rows
    related_rows: bool = False  # they come in groups or blocks
    embeddings: bool = False
    begun_in_format: int = 1
    config: str | None = None  # the settings file of the last run
    commands: list[str] = []
    environments: list[dict[str, str]] = []

    @property
    def source(self) -> str:
        return self.meta.get("source", self.name)

    @property
    def unknown_names(self) -> tuple[str, ...]:
        """All that can be unknown: the classes, then the outside sets."""
        return (*self.classes.names, *self.outside)

    def unknowns(self, split: ClassSplit) -> list[int]:
        """Among those, the hidden classes; or the outside sets if every class is known."""
        known, values = set(split), self.classes.values
        hidden = [position for position, value in enumerate(values) if value not in known]
        return hidden or list(range(len(values), len(values) + len(self.outside)))

    def protocol(self, split: ClassSplit) -> Protocol:
        """Whether the backbone saw any of the split's unknown classes."""
        if (seen := self.meta.get("backbone_classes")) is None:
            return "not stated"
        others = self.classes.others(split)
        saw = set(seen) & set(others) if others else self.meta.get("backbone_saw_outliers")
        return "seen" if saw else "unseen"

    def run_command(self, *words: str) -> str:
        """A command line with the same data and settings."""
        options = {**self.data_options, "engine": self.engine, "evaluate_on": self.evaluate_on}
        if self.config:  # a flag may have set one of these back to its default
            options = {"scale": "auto", "division_seed": 0, **options, "config": self.config}
        else:
            defaults = Experiment().model_dump()
            options = {k: v for k, v in options.items() if k not in defaults or v != defaults[k]}
        return nusa_command("run", *as_flags(options), *words)

    def check_matches(self, stored: "Description", folder: Path) -> None:
        """Refuse to mix this experiment with the one that `folder` holds."""
        different = [
            f"{spell_option(key, getattr(stored, key))}, not {getattr(self, key)}"
            for key in ("scale", "engine", "evaluate_on")
            if getattr(stored, key) != getattr(self, key)
        ]
        if stored.features != self.features:
            now, then = self.data_options, stored.data_options
            changed = [
                f"{key} was {then.get(key, 'not set')} and is {now.get(key, 'not set')}"
                for key in sorted((now.keys() | then.keys()) - {"scale", "outside"})
                if json.dumps(now.get(key)) != json.dumps(then.get(key))
            ]
            different.append(f"other features ({'; '.join(changed) or 'the file has changed'})")
        elif stored.meta.get("backbone_classes") != self.meta.get("backbone_classes"):
            different.append("other backbone_classes in the features' meta")
        elif stored.outside_hash != self.outside_hash:
            different.append(f"other outside sets ({', '.join(stored.outside) or 'none'})")
        elif stored.own_head_hash != self.own_head_hash:
            different.append("another last layer of the backbone, or none")
        if different:
            raise InputError(
                f"{folder} holds a run with {' and '.join(different)}. "
                f"Use its settings, or another {spell_option('out')}."
            )

    def default_folder(self, changed_parameters: dict[str, dict[str, Any]]) -> Path:
        """Named after the features, with a hash of all that must not be mixed."""
        fixed = self.model_dump(include={"features", "scale", "engine", "evaluate_on"})
        key = [fixed, self.meta.get("backbone_classes"), changed_parameters]
        key += filter(None, [self.outside_hash, self.own_head_hash])
        hashed = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        return RUNS / f"{self.name}-{hashed[:8]}"


def describe(data: Dataset, fingerprint: str, experiment: Experiment, related: bool) -> Description:
    """The description of a run on these divided rows."""
    source = Path(data.options.get("features", "data"))
    outside = {
        name: data.ood_content_hashes.get(name) or hash_arrays({"": x})
        for name, x in data.ood_sets.items()
    }
    layer = data.backbone_layer()
    return Description(
        features=fingerprint,
        scale="standard" if data.scale == "standard" else "none",
        engine=experiment.engine,
        evaluate_on=experiment.evaluate_on,
        outside={name: len(x) for name, x in data.ood_sets.items()},
        outside_hash=hash_arrays({}, json.dumps(outside)) if outside else None,
        own_head_for=layer[0] if layer else None,
        own_head_hash=hash_arrays({"weight": layer[1], "bias": layer[2]}) if layer else None,
        name=source.stem or source.resolve().name,
        data_options=data.options,
        classes=Classes(data.classes.values, data.classes.names, data.classes.textual),
        meta=data.meta,
        n_train=len(data.parts["train"].y),
        n_columns=data.n_columns,
        labels=data.parts[experiment.evaluate_on].y.tolist(),
        related_rows=related,
        embeddings=data.scale == "embedding",
        begun_in_format=2,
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
