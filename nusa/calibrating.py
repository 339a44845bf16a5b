"""Set a pipeline's range guard and thresholds, from the scores of its calibration samples."""

from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nusa.calibration.calibrator import ConformalCalibrator, RawScores
from nusa.calibration.range_guard import RangeGuard, false_alarm_budget
from nusa.calibration.scores import CalibrationScores
from nusa.calibration.summary import CalibrationSummary
from nusa.detectors.base import Detector, HasClassicalThreshold
from nusa.detectors.encoder_layers import layer_terms_of
from nusa.detectors.registry import method_name
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger


class Calibration(NamedTuple):
    """A fitted calibrator, and its results on the calibration samples."""

    calibrator: ConformalCalibrator
    summary: CalibrationSummary | None


@dataclass(frozen=True)
class CalibrationSamples:
    """Known samples, each scored by parts that never saw it."""

    scores: CalibrationScores
    true_classes: Array | None  # from 0 to n_classes − 1; None if they have no labels
    groups: Array  # the same for dependent samples
    out_of_fold: bool = False

    def take(self, rows: Array) -> Self:
        """Return some of the samples."""
        return replace(
            self,
            scores=self.scores.take(rows),
            true_classes=None if self.true_classes is None else self.true_classes[rows],
            groups=self.groups[rows],
        )


def fit_calibrators(
    calibrator: ConformalCalibrator,
    samples: CalibrationSamples,
    detector: Detector,
    n_classes: int,
    embeddings: bool,
) -> tuple[Calibration, Calibration | None]:
    """Fit a copy of the calibrator, and a second for samples without the encoder's layers.

    The second is None unless the detector reads layers, and can do without them.
    """
    classical_threshold = None
    if calibrator.threshold == "classical":
        if not isinstance(detector, HasClassicalThreshold):
            raise InputError(f"{method_name(detector)} has no classical threshold.")
        classical_threshold = detector.classical_threshold(calibrator.false_alarm_rate)

    def calibrate(raw: RawScores) -> Calibration:
        fitted = copy(calibrator).fit(
            raw,
            n_classes,
            groups=samples.groups,
            embeddings=embeddings,
            widen_rare=detector.protects_rare_classes,
            classical_threshold=classical_threshold,
        )
        flagged = fitted.flag_calibration_samples(raw)
        summary = CalibrationSummary.count(
            samples.true_classes, raw.predicted, flagged, n_classes, samples.out_of_fold
        )
        return Calibration(calibrator=fitted, summary=summary)

    calibration = calibrate(samples.scores.with_layers)
    terms = layer_terms_of(detector)
    if terms and all(term.is_optional for term in terms):
        return calibration, calibrate(samples.scores.without_layers)
    return calibration, None


def calibrate_range_guard(
    guard: RangeGuard, x: Array, groups: Array, false_alarm_rate: float
) -> Array:
    """Calibrate the range guard on held-out samples, and return how far out of range each is."""
    guard.calibrate(x, groups, false_alarm_rate)
    distance = guard.distance(x)
    # A category that only calibration samples have is in the schema, and so has no distance. But
    # these samples stand for future ones with a new category, which will be flagged.
    distance[guard.calibration_flags_ & (distance == 0)] = 1
    return distance


def samples_to_keep(is_far_out: Array, false_alarm_rate: float, logger: ProgressLogger) -> Array:
    """Return a mask of all recent samples, less those far out if they are too many to be known."""
    n_far_out = is_far_out.sum()
    if n_far_out <= false_alarm_budget(false_alarm_rate, len(is_far_out)):
        return np.ones(len(is_far_out), bool)
    logger.warning(
        f"{n_far_out:,} of the {len(is_far_out):,} samples lie very far from all others. They are "
        "taken as unknown ones and left out, so their like stays flagged."
    )
    return ~is_far_out
