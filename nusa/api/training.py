"""The work behind `Model.fit`: from a `Dataset` to all that a model holds."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nusa import __version__
from nusa.data.calibration_labels import read_calibration_samples
from nusa.data.classes import ClassSplit
from nusa.data.dataset import Dataset
from nusa.fitting import ModelConfig, fit_pipeline, reader_like
from nusa.monitoring.profile import ColumnProfile
from nusa.monitoring.reference import ReferenceStatistics
from nusa.persistence.model_file import ModelContents
from nusa.persistence.pipeline_state import pipeline_from_state, pipeline_to_state
from nusa.support.errors import spell_option
from nusa.support.logger import ProgressLogger

if TYPE_CHECKING:
    from nusa.api.own_estimator import OwnEstimator

RECORDED_LIBRARIES = ("numpy", "scipy", "scikit-learn", "torch")


def fit_model(
    data: Dataset,
    config: ModelConfig,
    logger: ProgressLogger,
    *,
    label_name: object,
    known: Sequence[str],
    calibration_x: Any,
    outliers: Any,
    estimator: "OwnEstimator | None",
) -> ModelContents:
    """Return the fields of a fitted model. `Model.fit` describes the arguments.

    `label_name` is the name of the labels, if they came as a named series and not as a column.
    """
    label = data.options.get("label", label_name)
    label = label if isinstance(label, str) else None
    reader = reader_like(data, logger)
    if calibration_x is not None:
        classes = _known_classes(data, known)
        calibration_x = read_calibration_samples(calibration_x, reader, data, classes, label)
    fitted = fit_pipeline(
        data,
        config,
        logger,
        known=known,
        calibration_x=calibration_x,
        outliers=None if outliers is None else reader.read_all(outliers).x,
        new_estimator=estimator.prepare if estimator else None,
    )
    if estimator:
        estimator.store(fitted)
    if "weights" in data.meta and not data.embedder:
        logger.warning(
            "The backbone's weights are not next to the feature file, so the model takes "
            "features but no images."
        )

    # Rebuilt from its stored state, the pipeline is exactly the one that a file gives back, and
    # holds nothing else of the training data.
    pipeline = pipeline_from_state(*pipeline_to_state(fitted.pipeline, fitted.labels))
    profile = None
    if _has_meaningful_columns(data):
        profile = ColumnProfile(pipeline.schema_).fit(fitted.x, fitted.y)
    metadata: dict[str, Any] = {
        "settings": config.model_dump(mode="json"),
        "features": data.meta,
        "data_options": _data_options_to_store(data, label, known),
        "environment": _library_versions(),
    }
    if estimator:
        metadata["estimator"] = estimator.name
    if outliers is not None:
        metadata["outliers"] = True  # so that a review's command asks for them again
    return ModelContents(
        classes=fitted.labels,
        pipeline=pipeline,
        embedder=data.embedder,
        profile=profile,
        metadata=metadata,
        reference=ReferenceStatistics(pipeline).fit(fitted.x, fitted.y),
    )


def _known_classes(data: Dataset, names: Sequence[str]) -> ClassSplit:
    if names:
        return data.classes.parse(names, spell_option("known"))
    outlier_labels = [] if data.outlier_label is None else [data.outlier_label]
    return data.classes.others(data.classes.parse(outlier_labels, spell_option("outlier_label")))


def _data_options_to_store(
    data: Dataset, label: str | None, known: Sequence[str]
) -> dict[str, Any]:
    """Return the options of `nusa fit` that read the same data, without the data's folder."""
    options = data.options | {"label": label, "known": list(known), "outside": None}
    if "features" in options:
        options["features"] = Path(data.options["features"]).name
    return {name: value for name, value in options.items() if value}


def _has_meaningful_columns(data: Dataset) -> bool:
    """Return False if all features are dimensions of an embedding, which explain nothing."""
    is_embedding = data.scale == "embedding" or data.embedder is not None
    return bool(data.schema.columns) or not is_embedding


def _library_versions() -> dict[str, str]:
    versions = {"nusa": __version__}
    for name in RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):  # the light install has no torch
            versions[name] = version(name)
    return versions
