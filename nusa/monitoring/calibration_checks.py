"""Warn if recent samples are not what calibrating again needs: new samples of the known classes."""

from tempfile import TemporaryFile

import numpy as np
from scipy.special import ndtr

from nusa.calibration.range_guard import RangeGuard
from nusa.data.batch import Batch
from nusa.monitoring import statistics
from nusa.monitoring.diagnosis import Diagnosis
from nusa.monitoring.drift import SIGNIFICANCE_LEVEL
from nusa.monitoring.reference import ReferenceStatistics
from nusa.monitoring.scan import Scan
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import format_names

MAX_FLAGGED_SHARE = 0.5  # beyond it, the bulk of the samples is unlike the training samples
MAX_AUROC_OF_UNSEEN = 0.45  # recent scores against earlier ones; lower suggests training samples


def check_recent_samples(
    pipeline: OpenSetPipeline,
    reference: ReferenceStatistics | None,
    batch: Batch,
    prediction: Prediction,
    design_effect: int,
) -> str:
    """Return a warning about some samples, or "", given the old pipeline's prediction for them.

    A shift of the known classes and a new class both raise the share that is flagged. They are
    told apart as in a review.
    """
    assert pipeline.calibrator_ is not None
    with TemporaryFile() as scratch:
        scan = Scan(len(pipeline.classes_), scratch)
        scan.add(batch, prediction)
        diagnosis = Diagnosis(scan, pipeline, reference)
    flagged_share = prediction.outlier.mean()
    flagged = f"The old model flags {flagged_share:.0%} of them"
    if diagnosis.new_class:
        return (
            f"The samples look as if they hold unknown ones. {flagged}, which no shift of the "
            "known classes explains. The new model takes those for known, and is blind to their "
            "like. Review the samples, and calibrate without the unknown ones."
        )
    if not diagnosis.is_settled:
        return (
            f"The samples may hold unknown ones. {flagged}, and a shift explains only a part of "
            "that. Check that they are all known, or the new model is blind to the others."
        )
    if flagged_share > MAX_FLAGGED_SHARE:
        return (
            f"The samples have moved far. {flagged}, so the new one will detect fewer outliers. "
            "Fitting again on recent samples restores that."
        )
    earlier = pipeline.calibrator_.overall_threshold_
    n_recent = len(prediction) / design_effect
    n_earlier = len(earlier.scores) / earlier.design_effect
    if _scores_lower(prediction.score, earlier.scores, n_recent, n_earlier):
        return (
            "The samples score lower than those that calibrated the model before. If it was fitted "
            "on some of them, the new model will flag more known samples than its rate says."
        )
    return ""


def describe_loosening(old: RangeGuard | None, new: RangeGuard, schema: Schema) -> list[str]:
    """Return a sentence for each kind of check that is looser in the new range guard."""
    if old is None:
        return ["The model had no range guard. The new one has the ranges of these samples."]

    def names(columns: Array) -> str:
        return format_names(
            f"'{schema.columns[column].name}'" if column < len(schema.columns) else column + 1
            for column in columns.tolist()
        )

    has_moved = (new.lower_bounds_ < old.lower_bounds_) | (new.upper_bounds_ > old.upper_bounds_)
    changes = {
        "A wider range of values is now accepted in": (
            old.numeric_columns_[has_moved[: len(old.numeric_columns_)]]
        ),
        "A missing value is now accepted in": (
            np.setdiff1d(old.complete_columns_, new.complete_columns_)
        ),
        "Any new category is now accepted in": (
            np.setdiff1d(old.closed_columns_, new.closed_columns_)
        ),
    }
    sentences = [
        f"{change} the column(s) {names(columns)}."
        for change, columns in changes.items()
        if len(columns)
    ]
    if len(new.flagged_kinds_) < len(old.flagged_kinds_):
        sentences.append("Some samples are blank or noise, so their like is now accepted.")
    return sentences


def _scores_lower(scores: Array, earlier: Array, n_recent: float, n_earlier: float) -> bool:
    """Return whether the scores are clearly below the earlier ones, by a Mann–Whitney test."""
    is_recent = np.arange(len(scores) + len(earlier)) < len(scores)
    auroc = statistics.auroc(np.concatenate([scores, earlier]), is_recent).value
    standard_error = np.sqrt((1 / n_recent + 1 / n_earlier) / 12)  # if both are alike
    p_value = ndtr((auroc - 0.5) / standard_error)
    return bool(auroc < MAX_AUROC_OF_UNSEEN and p_value <= SIGNIFICANCE_LEVEL)
