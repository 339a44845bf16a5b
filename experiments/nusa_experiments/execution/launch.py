"""Start a run from its settings, as both `nusa run` and `compare` do."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nusa.api.reading import read_dataset
from nusa.data.dataset import Dataset
from nusa.io.options import DataOptions
from nusa.settings.methods import check_methods
from nusa.settings.paths import BUNDLED_FEATURES, DEFAULT_FEATURES
from nusa.settings.settings import Experiment, Resources, Selection, Settings
from nusa.support.logger import ProgressLogger
from nusa_experiments.config.description import Invocation
from nusa_experiments.execution.runner import run_study
from nusa_experiments.execution.summary import RunSummary


def read_data(
    settings: Settings, logger: ProgressLogger, data: Any = None, labels: Any = None
) -> Dataset:
    """Read `data`, else the setting `features`, else the last extraction, else the bundled data."""
    if data is None:
        data = settings.features or _default_features()
    options = settings.only(DataOptions)
    if isinstance(data, str) and data == "bundled":
        dataset = read_dataset(BUNDLED_FEATURES, options, labels, settings.device, logger)
        # The path depends on the installation, so the run records the word.
        return replace(dataset, options=dataset.options | {"features": "bundled"})
    return read_dataset(data, options, labels, settings.device, logger)


def _default_features() -> str:
    return str(DEFAULT_FEATURES) if DEFAULT_FEATURES.exists() else "bundled"


def run_settings(
    settings: Settings,
    out: Path | None,
    redo: Sequence[str],
    logger: ProgressLogger,
    invocation: Invocation | None = None,
    *,
    data: Any = None,
    labels: Any = None,
) -> RunSummary:
    """Read the data with `read_data`, and carry out the run with `run_study`."""
    experiment = settings.only(Experiment)
    check_methods(experiment.methods, experiment.parameters)  # before the data, which may be slow
    return run_study(
        data=read_data(settings, logger, data, labels),
        selection=settings.only(Selection),
        experiment=experiment,
        resources=settings.only(Resources),
        out=out,
        redo=redo,
        logger=logger,
        invocation=invocation,
    )
