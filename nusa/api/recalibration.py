"""The work behind `Model.calibrate`: read recent known samples, and calibrate a copy on them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from nusa import __version__
from nusa.calibration.conformal import check_enough_samples, check_rate
from nusa.data.calibration_labels import CALIBRATION_SPLITS, read_known_samples
from nusa.data.classes import Classes
from nusa.data.dataset import Dataset, DataSplit
from nusa.data.labelled import LabelledSource, LabelMatcher
from nusa.data.reader import Reader
from nusa.io.options import Divide
from nusa.monitoring.calibration_checks import check_recent_samples, describe_loosening
from nusa.monitoring.reference import ReferenceStatistics
from nusa.pipeline import OpenSetPipeline
from nusa.splitting.policy import group_dependent_samples
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.logger import SILENT, ProgressLogger

if TYPE_CHECKING:
    from nusa.api.model import Model

MIN_GROUPS = 5  # fewer cannot show how much the groups differ
IMPRECISE_RATE_FACTOR = 2  # a warning is due if the real rate may be this many times the target


def recalibrate(
    model: "Model",
    samples: LabelledSource,
    reader: Reader,
    false_alarm_rate: float | None,
    divide: Divide | None,
) -> dict[str, Any]:
    """Return the fields of the model that change when it is calibrated on these samples."""
    logger = reader.logger
    rate = model.calibrator.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
    check_rate(rate)
    divide = _how_to_split(divide, model)

    # The new range guard decides which missing values are accepted.
    reader = replace(reader, schema=replace(reader.schema, allows_missing=True))
    fitted_columns = model.metadata.get("data_options", {})
    samples = replace(samples, fitted_columns=fitted_columns, splits=CALIBRATION_SPLITS)
    recent = read_known_samples(samples, reader, LabelMatcher(model.classes))
    batch = model.pipeline.read(recent.batch)
    check_enough_samples(batch.x, rate)
    before, scores = model.pipeline.predict_for_calibration(batch)
    classes = before.class_index if recent.y is None else recent.y
    groups = _group_samples(
        DataSplit(x=batch.x.astype(np.float64, copy=False), y=classes, group=recent.groups),
        model,
        divide,
        logger,
    )

    labels = None if recent.y is None else model.pipeline.classes_[recent.y]
    pipeline = model.pipeline.recalibrated(
        batch, labels, groups=groups, false_alarm_rate=rate, scores=scores, logger=logger
    )
    threshold = pipeline.fitted_calibrator().overall_threshold_
    for sentence in _describe_changes(model, pipeline):
        logger.warning(sentence)
    usual = model.reference or ReferenceStatistics.approximate(model.pipeline, model.profile)
    if doubt := check_recent_samples(model.pipeline, usual, batch, before, threshold.design_effect):
        logger.warning(doubt)

    settings = {"false_alarm_rate": float(rate), "threshold": "conformal"}
    record = {
        "samples": len(threshold.scores),
        "flagged_before": float(before.outlier.mean()),
        "nusa": __version__,
    }
    metadata = model.metadata | {
        "settings": model.metadata.get("settings", {}) | settings,
        "calibrated_again": record,
    }
    # Otherwise a review would go on reporting the shift that the model is now calibrated for.
    reference = ReferenceStatistics(pipeline).fit(batch.x, before.class_index)
    return {"pipeline": pipeline, "metadata": metadata, "reference": reference}


def _how_to_split(divide: Divide | None, model: "Model") -> Divide:
    """Return how to find dependent samples: by default as when the model was fitted."""
    if divide is None:
        options = model.metadata.get("data_options", {})
        return "blocks" if "time" in options else options.get("divide", "auto")
    if divide not in get_args(Divide):
        choices = format_names(get_args(Divide))
        raise InputError(f"{spell_option('divide')} must be one of {choices}, not {divide!r}.")
    return divide


def _group_samples(
    recent: DataSplit, model: "Model", divide: Divide, logger: ProgressLogger
) -> Array:
    """Return a group for each sample, by the policy that splits training data."""
    if recent.group is not None and (n_groups := len(np.unique(recent.group))) < MIN_GROUPS:
        raise InputError(
            f"The samples are of only {n_groups} group(s), and calibrating needs at least "
            f"{MIN_GROUPS}. Add samples of other groups."
        )
    classes = Classes(values=tuple(range(len(model.classes))), names=tuple(map(str, model.classes)))
    data = Dataset(parts={"train": recent}, classes=classes, schema=model.schema, divide=divide)
    grouped, how_split = group_dependent_samples(data, n_splits=1, logger=SILENT)
    if how_split == "blocks":
        logger.warning(
            "Near-duplicates and consecutive samples are taken as dependent, so they count as "
            f"fewer. Pass {spell_option('divide', 'random')} if they are independent."
        )
    groups = grouped.parts["train"].group
    assert groups is not None
    return groups


def _describe_changes(model: "Model", pipeline: OpenSetPipeline) -> list[str]:
    """Return a sentence on each choice that was made for the user, and on a rough threshold."""
    calibrator = pipeline.fitted_calibrator()
    assert pipeline.range_guard_ is not None
    sentences = describe_loosening(model.pipeline.range_guard_, pipeline.range_guard_, model.schema)
    if model.calibrator.threshold == "classical":
        sentences.append("A classical threshold uses no samples, so the new one is conformal.")
    if shared := calibrator.describe_shared_thresholds(list(map(str, model.classes))):
        sentences.append(shared)
    assert pipeline.summary_ is not None
    sizes = zip(model.classes, pipeline.summary_.n_samples, strict=True)
    if absent := [label for label, size in sizes if size == 0]:
        sentences.append(
            f"No sample is of these classes, so the rate may not hold for them: "
            f"{format_names(absent)}."
        )
    _, highest_rate = calibrator.rate_interval()
    if highest_rate > IMPRECISE_RATE_FACTOR * calibrator.false_alarm_rate:
        sentences.append(
            f"With so few independent samples, the real false-alarm rate may be up to "
            f"{highest_rate:.1%}. More samples would make it more exact."
        )
    return sentences
