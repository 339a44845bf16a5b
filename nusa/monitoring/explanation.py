"""Explain an outlier by occlusion: reset one column to its typical value, and see what changes."""

import numpy as np

from nusa.data.batch import Batch
from nusa.monitoring.profile import TYPICAL, ColumnProfile
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction
from nusa.support.arrays import Array, batch_slices

MAX_CANDIDATES = 12  # the most unusual columns of a sample, which are the ones tried
MAX_NAMED = 3
MIN_RELATIVE_IMPORTANCE = 0.25  # for a column to be named beside the most important one
IN_RANGE_WEIGHT = 0.5  # in an out-of-range sample, for a column that is not the cause of that
NO_SINGLE_CAUSE = "no single column explains it: the combination of values is unusual"


def explain_outliers(
    pipeline: OpenSetPipeline, profile: ColumnProfile, batch: Batch, prediction: Prediction
) -> Array:
    """Return for each flagged sample the columns that most make it an outlier, and else ""."""
    pipeline = pipeline.without_layers()  # resetting a column changes no layer
    explanations = np.full(len(prediction), "", object)
    flagged = np.flatnonzero(prediction.outlier & (prediction.problem == ""))
    n_candidates = min(MAX_CANDIDATES, profile.n_columns)
    for batch_rows in batch_slices(
        len(flagged), values_per_row=8 * n_candidates * batch.x.shape[1]
    ):
        rows = flagged[batch_rows]
        labels = prediction.class_index[rows]
        deviations = profile.deviation(batch.x[rows], labels)
        causes = _find_causes(pipeline, profile, batch.x[rows], labels, deviations)
        for row, label, columns in zip(rows, labels, causes, strict=True):
            descriptions = (profile.describe_cell(batch, row, column, label) for column in columns)
            explanations[row] = "; ".join(descriptions) or NO_SINGLE_CAUSE
    return explanations


def _find_causes(
    pipeline: OpenSetPipeline, profile: ColumnProfile, x: Array, labels: Array, deviations: Array
) -> list[list[int]]:
    """Return for each sample up to `MAX_NAMED` columns, the most important first."""
    assert pipeline.range_guard_ is not None
    n_samples, n_features = x.shape
    candidates = np.argsort(-deviations, axis=1, kind="stable")[:, :MAX_CANDIDATES]
    n_candidates = candidates.shape[1]

    # occluded[i, j] is sample i with its j-th candidate column reset.
    occluded = np.repeat(x[:, None], n_candidates, axis=1)
    typical_values = profile.usual_values_[labels[:, None], TYPICAL, candidates]
    occluded[np.arange(n_samples)[:, None], np.arange(n_candidates), candidates] = typical_values
    occluded = occluded.reshape(-1, n_features)

    distances = pipeline.range_guard_.distance(x)
    occluded_distances = pipeline.range_guard_.distance(occluded).reshape(candidates.shape)

    # Scoring takes most of the time, and counts only for an unusual value of a sample in range.
    is_unusual = np.take_along_axis(deviations, candidates, axis=1) > 0
    is_tried = is_unusual & (distances == 0)[:, None]
    scores = pipeline.outlier_score(Batch(np.concatenate([x, occluded[is_tried.ravel()]])))
    score_drops = np.zeros(candidates.shape)
    score_drops[is_tried] = scores[is_tried.nonzero()[0]] - scores[n_samples:]

    causes = []
    for i, columns in enumerate(candidates):
        importance = _importance(
            deviation=deviations[i, columns],
            score_drop=score_drops[i],
            distance_drop=distances[i] - occluded_distances[i],
            out_of_range=distances[i] > 0,
        )
        top = np.argsort(-importance, kind="stable")[:MAX_NAMED]
        is_important = importance[top] >= MIN_RELATIVE_IMPORTANCE * importance.max()
        is_important &= importance[top] > 0
        causes.append(columns[top[is_important]].tolist())
    return causes


def _importance(
    deviation: Array, score_drop: Array, distance_drop: Array, out_of_range: bool
) -> Array:
    """Return how much each candidate column of one sample is to blame. A usual value never is."""
    if out_of_range:  # the detector's score may be blind to an extreme value
        importance = deviation * np.where(distance_drop > 0, 1, IN_RANGE_WEIGHT)
    else:
        importance = score_drop
    # If resetting one value does not help, as when several are unusual, each counts as it deviates.
    return importance if importance.max() > 0 else deviation
