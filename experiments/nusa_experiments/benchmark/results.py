"""A benchmark's results: a record for each checkpoint and method, and what is missing."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nusa.pages.tables import MeanAndSd
from nusa_experiments.evaluation.metrics import OOD_METRICS

if TYPE_CHECKING:
    import pandas as pd


class OODSet(NamedTuple):
    """An OOD set that was scored."""

    name: str
    group: str
    n_images: int


class MissingSet(NamedTuple):
    """A set that the benchmark names, but that is not under the root."""

    name: str
    group: str  # empty for a validation set
    reason: str  # what was not found, and where to get it


class CheckpointSummary(NamedTuple):
    """A checkpoint, and the accuracy of its own logits. That is None without a last layer."""

    name: str
    backbone: str
    preprocessing: str
    known: str  # its class split, or empty if all classes are known
    accuracy: float | None
    accuracy_with_val: float | None  # on the test images and a given validation set together


class Trial(NamedTuple):
    """One point of a tuning grid."""

    parameters: dict[str, Any]
    val_auroc: float


@dataclass(frozen=True, kw_only=True)
class MethodResult:
    """One method's result with one checkpoint.

    Attributes
    ----------
    metrics : dict
        By OOD set, each metric.
    trials : list of Trial
        The points of the tuning grid that suit the data. Empty if the method was not tuned.
    head : str
        Whose last layer it read: "backbone", "trained" for a small network's, or empty for none.
    """

    metrics: dict[str, dict[str, float]]
    trials: list[Trial]
    head: str

    @property
    def chosen(self) -> Trial | None:
        """The first trial with the highest validation AUROC."""
        return max(self.trials, key=lambda trial: trial.val_auroc, default=None)


@dataclass(kw_only=True)
class BenchmarkResult:
    """What `run_benchmark` returns.

    Attributes
    ----------
    title : str
        The benchmark's title.
    folder : Path
        The folder with benchmark.csv, report.html and tables/.
    sets : list of OODSet
        The `name`, `group` and `n_images` of each OOD set that was scored.
    missing : list of MissingSet
        The `name`, `group` and `reason` of each set that was not found.
    checkpoints : list of CheckpointSummary
        The `name` and `accuracy` of each checkpoint, and how it was run.
    results : dict
        By method and then by checkpoint, a `MethodResult`.
    skipped : dict of str to str
        The default methods that do not suit the features, each with its reason.
    failures : list of str
        A message for each result that could not be computed.
    notes : list of str
        The departures from the benchmark, which are printed with every table.
    """

    title: str
    folder: Path
    sets: list[OODSet]
    missing: list[MissingSet]
    checkpoints: list[CheckpointSummary] = field(default_factory=list)
    results: dict[str, dict[str, MethodResult]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def methods(self) -> list[str]:
        """The methods that have a result with every checkpoint. Only they are averaged."""
        return [name for name, by in self.results.items() if len(by) == len(self.checkpoints)]

    @property
    def groups(self) -> dict[str, list[str]]:
        """The names of the scored sets, by group."""
        groups: dict[str, list[str]] = {}
        for each in self.sets:
            groups.setdefault(each.group, []).append(each.name)
        return groups

    @property
    def partial_groups(self) -> set[str]:
        """The groups that lack a set or a class split."""
        return {each.group for each in self.missing if each.group}

    def mean(self, method: str, metric: str, sets: list[str]) -> MeanAndSd:
        """Return a metric's mean over some sets, as its mean and deviation over the checkpoints.

        Parameters
        ----------
        method : str
            One of `methods`.
        metric : {"auroc", "aupr", "fpr95", "tpr_at_5", "aupr_in", "oscr"}
            The metric.
        sets : list of str
            The names of OOD sets, such as `groups["near"]`. Each counts once.

        Returns
        -------
        MeanAndSd
            Its `value`, and its `sd`, which is None with one checkpoint.
        """
        results = self.results[method].values()
        return over_checkpoints(
            [float(np.mean([result.metrics[name][metric] for name in sets])) for result in results]
        )

    def records(self) -> list[dict[str, Any]]:
        """Return the rows of benchmark.csv: one for each checkpoint, method and OOD set."""
        missing = "; ".join(each.name for each in self.missing)
        records = []
        for checkpoint in self.checkpoints:
            for method, by_checkpoint in self.results.items():
                if result := by_checkpoint.get(checkpoint.name):
                    records += [
                        {
                            "weights": checkpoint.name,
                            "method": method,
                            "set": each.name,
                            "group": each.group,
                            **{name: result.metrics[each.name].get(name) for name in OOD_METRICS},
                            "accuracy": checkpoint.accuracy,
                            "tuned": format_trial(result.chosen),
                            "head": result.head,
                            "partial": each.group in self.partial_groups,
                            "missing": missing,
                        }
                        for each in self.sets
                    ]
        return records

    def to_frame(self) -> "pd.DataFrame":
        """Return the rows of benchmark.csv as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self.records())


def over_checkpoints(values: list[float]) -> MeanAndSd:
    """Return the mean and the standard deviation, which divides by n as OpenOOD's does."""
    return MeanAndSd(float(np.mean(values)), sd=float(np.std(values)) if len(values) > 1 else None)


def format_trial(trial: Trial | None) -> str:
    """Return a trial's parameters as `name=value name=value`."""
    parameters = trial.parameters if trial else {}
    return " ".join(f"{name}={value}" for name, value in parameters.items())
