"""Score each training sample by parts that were fitted without it, to calibrate on small data."""

from copy import deepcopy
from typing import Any

import numpy as np

from nusa.calibration.calibrator import RawScores
from nusa.calibration.scores import CalibrationScores
from nusa.classifiers.base import Classifier
from nusa.data.batch import Batch
from nusa.detectors.auto.layer_term import take_rows
from nusa.parts import PartFitter
from nusa.support.arrays import Array
from nusa.support.logger import ProgressLogger


def score_out_of_fold(
    fitter: PartFitter,
    samples: Batch,
    y: Array,
    folds: Array,
    *,
    repaired: Array,
    outlier_x: Array | None,
    logger: ProgressLogger,
) -> CalibrationScores:
    """Return each sample's score and class from parts that were fitted on the other folds.

    They are fitted on `repaired`, the samples with their corrupt cells replaced, but score the
    samples as they are, since new ones will not be repaired.
    """
    empty = RawScores(
        score=np.empty(len(y)), predicted=np.empty(len(y), int), guard_distance=np.zeros(len(y))
    )
    results = CalibrationScores(with_layers=empty, without_layers=deepcopy(empty))
    progress = logger.progress("Calibrating out of fold")
    used_folds = np.unique(folds)
    for n_done, fold in enumerate(used_folds, start=1):
        held_out = folds == fold
        training_classes, training_y = np.unique(y[~held_out], return_inverse=True)
        training_layers = take_rows(samples.layers, ~held_out)
        parts = fitter.fit(repaired[~held_out], training_y, training_layers, outlier_x)
        forward = parts.forward(samples.x[held_out], take_rows(samples.layers, held_out))
        size_factor = (~held_out).mean() ** parts.detector.sample_size_exponent
        for result, raw in zip(results, forward.calibration_scores(fitter.n_classes), strict=True):
            result.score[held_out] = raw.score / size_factor
            result.predicted[held_out] = training_classes[raw.predicted]
        progress(n_done, len(used_folds))
    return results


def raise_scores(scores: CalibrationScores, rows: Array, others: CalibrationScores) -> None:
    """Give these rows their score and class in `others`, in place, where that score is higher."""
    for raw, other in zip(scores, others, strict=True):
        is_higher = other.score > raw.score[rows]
        raw.score[rows[is_higher]] = other.score[is_higher]
        raw.predicted[rows[is_higher]] = other.predicted[is_higher]


def predict_out_of_fold(classifier: Classifier[Any], x: Array, y: Array, folds: Array) -> Array:
    """Return each sample's class from a copy of the classifier, fitted on the other folds."""
    predicted = np.empty(len(x), int)
    for fold in np.unique(folds):
        held_out = folds == fold
        fitted = deepcopy(classifier).fit(x[~held_out], y[~held_out])
        predicted[held_out] = fitted.classify(x[held_out]).predicted
    return predicted
