"""`nusa run`, for the command and for Python: here settings become what each part takes."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from nusa.api.reading import read_dataset
from nusa.data.dataset import Dataset
from nusa.io.options import DataOptions, parse_list
from nusa.settings.methods import check_methods
from nusa.settings.paths import BUNDLED_FEATURES, DEFAULT_FEATURES
from nusa.settings.settings import Experiment, Resources, Selection, Settings
from nusa.support.errors import InputError
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger
from nusa_experiments.config.description import Invocation
from nusa_experiments.evaluation.advice import Advice, advise
from nusa_experiments.evaluation.metrics import METRICS
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study
from nusa_experiments.execution.runner import Summary, run_study
from nusa_experiments.store.csv_files import metric_rows, outside_rows
from nusa_experiments.store.loading import load_studies


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` gives.

    `ranking` has each method's mean metrics, best first; `metrics` and `outside` are the run
    folder's CSV files as data frames. `recommended` is a method's name, or None where the results
    support none, and `advice` says why. `skipped` has the reason for each method that cannot suit
    the data, and `failures` all that went wrong.
    """

    ranking: pd.DataFrame
    metrics: pd.DataFrame
    outside: pd.DataFrame
    recommended: str | None
    advice: str
    skipped: dict[str, str]
    failures: list[str]

    def __repr__(self) -> str:
        return f"{self.ranking.round(3)}\n\n{self.advice}"

    def _repr_html_(self) -> str:
        from html import escape

        return f"{self.ranking.round(3)._repr_html_()}<p>{escape(self.advice)}</p>"


def compare(
    data: Any,
    labels: Any = None,
    *,
    out: str | Path | None = None,
    redo: Sequence[str] | str = (),
    **settings: Any,
) -> Comparison:
    """Hide some classes, and see which method notices them.

    `data` is a `Dataset`, or anything that `nusa.read` takes. The `settings` are those of
    `nusa run`, such as `n_unknown=2` or `methods=["knn", "lof"]`. With `out`, the run folder is
    kept there.
    """
    checked = Settings.checked(settings, "compare")
    usable = [group.model_fields for group in (DataOptions, Selection, Experiment, Resources)]
    if idle := set(settings).difference(*usable):
        raise InputError(f"compare has no use for '{min(idle)}'.")
    with nullcontext(out) if out else TemporaryDirectory() as folder:
        summary = run_settings(
            checked, Path(folder), parse_list(redo), DEFAULT_LOGGER, data=data, labels=labels
        )
        advised = advised_studies(summary)
    for name, reason in summary.failed():
        DEFAULT_LOGGER.warning(f"Failed: {name}: {reason}")
    results = [result for study, _, _ in advised for result in study.results.values()]
    # Results under different protocols are never averaged together; the fairest is shown.
    _, ranking, advice = advised[-1] if advised else (None, None, None)
    return Comparison(
        _ranking_frame(ranking),
        pd.DataFrame(metric_rows(results, summary.description)),
        pd.DataFrame(outside_rows(results, summary.description)),
        advice.method if advice else None,
        advice.text if advice else "No split has a result from every method.",
        summary.skipped,
        [f"{name}: {reason}" for name, reason in summary.failed()],
    )


def read_features(
    settings: Settings, logger: ProgressLogger, data: Any = None, labels: Any = None
) -> Dataset:
    """The data in force: what is given, else the last extraction, else the bundled features."""
    if data is None:
        data = settings.features or (
            str(DEFAULT_FEATURES) if DEFAULT_FEATURES.exists() else "bundled"
        )
    bundled = isinstance(data, str) and data == "bundled"
    source = BUNDLED_FEATURES if bundled else data
    found = read_dataset(source, settings.only(DataOptions), labels, settings.device, logger)
    return replace(found, options=found.options | {"features": "bundled"}) if bundled else found


def run_settings(
    settings: Settings,
    out: Path | None,
    redo: Sequence[str],
    logger: ProgressLogger,
    invocation: Invocation | None = None,
    data: Any = None,
    labels: Any = None,
) -> Summary:
    """Read the data, and compute the results that the settings select and the folder lacks."""
    selection, experiment = settings.only(Selection), settings.only(Experiment)
    check_methods(experiment.methods, experiment.parameters)  # before anything costly
    data = read_features(settings, logger, data, labels)
    resources = settings.only(Resources)
    return run_study(data, selection, experiment, resources, out, redo, logger, invocation)


def advised_studies(summary: Summary) -> list[tuple[Study, Ranking | None, Advice | None]]:
    """The results of a run's own jobs, under each protocol that they fall under."""
    studies = (study.only(summary.jobs) for study in load_studies([summary.folder]))
    ranked = ((study, Ranking.of(study)) for study in studies if study.results)
    return [(study, ranking, advise(ranking) if ranking else None) for study, ranking in ranked]


def _ranking_frame(ranking: Ranking | None) -> pd.DataFrame:
    rows = {
        method: {
            metric: ranking.mean(method, metric)
            for metric in METRICS
            if ranking.has(method, metric)
        }
        | {"seconds": ranking.seconds(method)}
        for method in (ranking.methods if ranking else ())
        if ranking
    }
    frame = pd.DataFrame(list(rows.values()), columns=[*METRICS, "seconds"])
    return frame.set_axis(pd.Index(list(rows), name="method"))
