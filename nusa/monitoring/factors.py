"""Estimate the factors by which positive columns have grown or shrunk, without the labels.

Prices and amounts tend to change so. An offset cannot undo that, since small values move little.
"""

import numpy as np

from nusa.monitoring.offsets import MAX_ITERATIONS, MAX_UNMOVED_CLASSES, MIN_CLASS_SAMPLES
from nusa.monitoring.reference import ReferenceStatistics
from nusa.monitoring.scan import Samples
from nusa.pipeline import OpenSetPipeline
from nusa.support.arrays import Array

MIN_LOG_FACTOR = 0.15
CONVERGED_LOG_FACTOR = 0.02
MAX_SINGLE_COLUMNS = 3


def candidate_columns(samples: Samples, reference: ReferenceStatistics) -> list[list[int]]:
    """Return the sets of columns that may have been rescaled: a few alone, and all together.

    Each is larger than usual in most classes, or smaller in most.
    """
    columns = reference.numeric_columns
    centres = reference.centres_[reference.class_sizes_ > 0][:, columns]
    columns = columns[(centres > 0).all(axis=0) & ~(samples.x[:, columns] < 0).any(axis=0)]
    by_class = _log_ratios(samples, columns, reference)
    if not by_class.size:
        return []
    low, high = np.quantile(by_class, [MAX_UNMOVED_CLASSES, 1 - MAX_UNMOVED_CLASSES], axis=0)
    sizes = np.maximum(low, -high)
    changed = [int(columns[i]) for i in np.argsort(-sizes) if sizes[i] >= MIN_LOG_FACTOR]
    singles = [[column] for column in changed[:MAX_SINGLE_COLUMNS]]
    return singles if len(changed) <= 1 else [*singles, changed]


def estimate_factors(
    samples: Samples, columns: list[int], pipeline: OpenSetPipeline, reference: ReferenceStatistics
) -> tuple[dict[int, float], Samples]:
    """Return the factor of each of the columns, and the samples without the factors."""
    factors = np.ones(samples.x.shape[1])
    undone = samples
    for _ in range(MAX_ITERATIONS):
        by_class = _log_ratios(undone, np.array(columns), reference)
        step = np.median(by_class, axis=0) if by_class.size else np.zeros(len(columns))
        if np.abs(step).max() < CONVERGED_LOG_FACTOR:
            break
        factors[columns] *= np.exp(step)
        undone = samples.rescored(samples.x / factors, pipeline)
    return {column: float(factors[column]) for column in columns}, undone


def _log_ratios(samples: Samples, columns: Array, reference: ReferenceStatistics) -> Array:
    """Return for each large predicted class the log of its centre over its usual centre."""
    counts = np.bincount(samples.predicted, minlength=reference.n_classes)
    rows = []
    for label in np.flatnonzero((counts >= MIN_CLASS_SAMPLES) & (reference.class_sizes_ > 0)):
        members = samples.predicted == label
        offsets = reference.offsets(samples.x[members], samples.predicted[members])
        ratios = 1 + offsets[columns] / reference.centres_[label, columns]
        rows.append(np.log(np.where(ratios > 0, ratios, 1)))  # a column of zeros has no factor
    return np.array(rows)
