"""Estimate an offset by which all known classes have moved, without the samples' labels."""

import numpy as np

from nusa.monitoring.reference import ReferenceStatistics
from nusa.monitoring.scan import Samples
from nusa.pipeline import OpenSetPipeline
from nusa.support.arrays import Array

MIN_SAMPLES = 20
MIN_PASSED_SHARE = 0.2  # with fewer, the known classes are not where they were
MAX_ITERATIONS = 6
RESTORED_RATE = 2  # times the false-alarm rate; with no more flagged, the offsets are right

# Offsets, in standard deviations within a class
LARGE_OFFSET = 0.5  # is reported even if it causes no outliers
SMALL_OFFSET = 0.2  # is reported if it explains them
CONVERGED_OFFSET = 0.05

MIN_CLASS_SAMPLES = 5  # to tell whether a class has moved
MIN_PROGRESS = 0.5  # the share of the common offset by which it then has
MAX_UNMOVED_CLASSES = 1 / 3
MIN_EMBEDDING_ERRORS = 2  # standard errors
MAX_EMBEDDING_RESIDUAL = 1.1  # the variance about the classes' centres, relative to the usual one


def estimate_offsets(
    samples: Samples, pipeline: OpenSetPipeline, reference: ReferenceStatistics, has_excess: bool
) -> tuple[Array, Samples]:
    """Return the offset of each feature, and the samples without the offsets.

    In turn, it takes the robust mean of the residuals of the samples that pass, subtracts it, and
    predicts again. If the known classes are in place it stays at zero, whatever else is there.
    """
    assert pipeline.calibrator_ is not None
    offsets, undone = _refine(samples, np.zeros(samples.x.shape[1]), pipeline, reference)
    is_restored = undone.outlier.mean() <= RESTORED_RATE * pipeline.calibrator_.false_alarm_rate
    if is_restored or not (has_excess and offsets.any() and len(reference.numeric_columns)):
        return offsets, undone

    # A classifier may be far wrong about shifted samples, so also start without it.
    start = np.zeros(len(offsets))
    for _ in range(MAX_ITERATIONS):
        start = reference.offsets(samples.x, reference.nearest_classes(samples.x - start))
    estimates = [(offsets, undone), _refine(samples, start, pipeline, reference)]
    return min(estimates, key=lambda estimate: np.median(estimate[1].score))


def is_typical(samples: Samples, reference: ReferenceStatistics) -> Array:
    """Return which samples to measure: those that pass, or all if too few do."""
    is_described = reference.describes(samples.predicted)
    passed = is_described & ~samples.outlier
    is_enough = passed.sum() >= max(MIN_PASSED_SHARE * len(passed), MIN_SAMPLES // 2)
    return passed if is_enough else is_described


def is_shared(
    undone: Samples, offsets: Array, features: Array, reference: ReferenceStatistics
) -> bool:
    """Return whether most classes have moved by at least half of these features' offsets.

    Unknown samples that pass seem to move only the few classes that they are taken for.
    """
    samples = undone.select(reference.describes(undone.predicted))
    scales = reference.pooled_scales()
    features = features[scales[features] > 0]
    residuals = samples.x[:, features] - reference.centres_[samples.predicted][:, features]
    direction = offsets[features] / scales[features] ** 2
    progress = 1 + np.nan_to_num(residuals) @ direction / (offsets[features] @ direction)
    by_class = class_medians(progress, samples.predicted)
    return not by_class or bool(np.quantile(by_class, MAX_UNMOVED_CLASSES) >= MIN_PROGRESS)


def has_embedding_moved(
    undone: Samples, offsets: Array, reference: ReferenceStatistics, error: float
) -> bool:
    """Return whether an embedding's offset is notable, and puts the samples back in their classes.

    Many new classes also have a mean offset, but stay far from the known ones without it.
    """
    dimensions = reference.embedding_dimensions
    samples = undone.select(reference.describes(undone.predicted))
    residuals = (samples.x - reference.centres_[samples.predicted])[:, dimensions]
    usual_variance = (reference.scales_[samples.predicted][:, dimensions] ** 2).sum()
    is_notable = _embedding_size(offsets, reference) >= max(
        SMALL_OFFSET, MIN_EMBEDDING_ERRORS * error
    )
    return is_notable and bool((residuals**2).sum() <= MAX_EMBEDDING_RESIDUAL * usual_variance)


def largest_offsets(columns: Array, sizes: Array, least: float) -> dict[int, float]:
    """Return the sizes of the offsets that reach `least`, by column; the largest first."""
    order = np.argsort(-np.abs(sizes), kind="stable")
    return {int(columns[i]): float(sizes[i]) for i in order if abs(sizes[i]) >= least}


def class_medians(values: Array, labels: Array) -> list[Array]:
    """Return the median of the values in each class that has enough of them."""
    large = np.flatnonzero(np.bincount(labels) >= MIN_CLASS_SAMPLES)
    return [np.median(values[labels == label], axis=0) for label in large]


def _refine(
    samples: Samples, offsets: Array, pipeline: OpenSetPipeline, reference: ReferenceStatistics
) -> tuple[Array, Samples]:
    columns = reference.numeric_columns
    scales = reference.pooled_scales()[columns]
    undone = samples.rescored(samples.x - offsets, pipeline) if offsets.any() else samples
    for _ in range(MAX_ITERATIONS):
        typical = undone.select(is_typical(undone, reference))
        if not len(typical.x):
            break
        step = reference.offsets(typical.x, typical.predicted)
        size = np.abs(step[columns] / scales).max(initial=_embedding_size(step, reference))
        if size < (CONVERGED_OFFSET if offsets.any() else SMALL_OFFSET / 2):
            break
        offsets = offsets + step
        undone = samples.rescored(samples.x - offsets, pipeline)
    return offsets, undone


def _embedding_size(offsets: Array, reference: ReferenceStatistics) -> float:
    """Return the length of the embedding's offset, in radii of a class."""
    dimensions = reference.embedding_dimensions
    radius = np.linalg.norm(reference.pooled_scales()[dimensions])
    return float(np.linalg.norm(offsets[dimensions]) / radius) if radius > 0 else 0.0
