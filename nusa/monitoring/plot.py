"""The scatter plot of a review: the samples, projected so that classes and groups lie apart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nusa.monitoring.diagnosis import Diagnosis, commonest_class
from nusa.monitoring.outliers import UNGROUPED
from nusa.pages.names import shorten_all
from nusa.support.arrays import Array

PASSED = -1  # a dot's `group`, like `UNGROUPED`, where it is not a group's number

WIDTH, HEIGHT, MARGIN = 400, 300, 20
MIN_POINTS = 3
MAX_DOTS = 600  # of passed, of ungrouped and of grouped samples each
MAX_CLASS_LABELS = 12
SAMPLE_WEIGHT = 0.3  # of all samples together in the projection, where each centre weighs 1
VISIBLE_QUANTILES = (0.005, 0.995)

MAX_LABEL_LENGTH = 20
HALF_CHARACTER_WIDTH, LABEL_PADDING, LINE_HEIGHT = 4, 6, 15
LABEL_MOVES = (0, -1, 1, -2, 2, -3, 3)  # in lines


class Dot(NamedTuple):
    """A sample's place in the plot."""

    x: float
    y: float
    group: int


class Label(NamedTuple):
    """The name of a class or a group, at its place in the plot."""

    x: float
    y: float
    text: str
    group: int


class Plot(NamedTuple):
    """All that the page draws."""

    dots: list[Dot]
    labels: list[Label]


class _Centre(NamedTuple):
    point: Array
    text: str
    group: int


def scatter_plot(
    diagnosis: Diagnosis, grouped_keys: pd.Series, classes: Sequence[Any]
) -> Plot | None:
    """Return the plot, given the keys of all samples in a group; None if there are too few."""
    samples = diagnosis.samples
    if len(samples.x) < MIN_POINTS:
        return None
    others = samples.select(~pd.Series(samples.keys).isin(grouped_keys).to_numpy())
    other_points = diagnosis.space.transform(others.x)
    points = np.concatenate([other_points, *(cluster.points for cluster in diagnosis.clusters)])
    point_groups = np.where(others.outlier, UNGROUPED, PASSED)
    centres = []
    for number, cluster in enumerate(diagnosis.clusters, start=1):
        point_groups = np.append(point_groups, np.full(len(cluster.points), number))
        centres.append(_Centre(np.median(cluster.points, axis=0), str(number), number))
    passed = ~others.outlier
    centres += _class_centres(diagnosis, other_points[passed], others.predicted[passed], classes)
    centre_points = np.array([centre.point for centre in centres]).reshape(-1, points.shape[1])

    axes = _projection(points, centre_points)
    low, high = np.quantile(points @ axes, VISIBLE_QUANTILES, axis=0)
    low = np.min([low, *centre_points @ axes], axis=0)
    high = np.max([high, *centre_points @ axes], axis=0)

    def to_page(values: Array) -> list[list[float]]:
        share = ((values @ axes - low) / np.where(high > low, high - low, 1)).clip(0, 1)
        return (MARGIN + share * [WIDTH - 2 * MARGIN, HEIGHT - 2 * MARGIN]).round(1).tolist()

    layers = (point_groups == PASSED, point_groups == UNGROUPED, point_groups > UNGROUPED)
    rng = np.random.default_rng(0)  # the batch may be sorted
    shown = np.concatenate([rng.permutation(np.flatnonzero(layer))[:MAX_DOTS] for layer in layers])
    dots = [
        Dot(x, y, int(group))
        for (x, y), group in zip(to_page(points[shown]), point_groups[shown], strict=True)
    ]
    labels = [
        Label(x, y, centre.text, centre.group)
        for (x, y), centre in zip(to_page(centre_points), centres, strict=True)
    ]
    return Plot(dots=dots, labels=_without_overlaps(labels))


def _class_centres(
    diagnosis: Diagnosis, points: Array, predicted: Array, classes: Sequence[Any]
) -> list[_Centre]:
    """Return the centre of each group's nearest class, and then of the most frequent classes."""
    sizes = np.bincount(predicted, minlength=len(classes))
    nearest = list(dict.fromkeys(map(commonest_class, diagnosis.clusters)))
    frequent = [label for label in np.argsort(-sizes, kind="stable") if label not in nearest]
    reference = diagnosis.reference
    centres = []
    for label in nearest + frequent[: max(MAX_CLASS_LABELS - len(nearest), 0)]:
        if sizes[label]:
            point = np.median(points[predicted == label], axis=0)
        elif reference and not reference.is_approximate and reference.class_sizes_[label]:
            [point] = diagnosis.space.transform(reference.centres_[[label]])
        else:
            continue
        centres.append(_Centre(point, str(classes[label]), PASSED))
    names = shorten_all((centre.text for centre in centres), MAX_LABEL_LENGTH)
    return [centre._replace(text=name) for centre, name in zip(centres, names, strict=True)]


def _projection(points: Array, centres: Array) -> Array:
    """Return two principal axes of the centres. The points decide what the centres leave open."""
    centred_centres = centres - centres.mean(axis=0) if len(centres) else centres
    weighted_points = (points - np.median(points, axis=0)) * SAMPLE_WEIGHT / len(points) ** 0.5
    stacked = np.concatenate([centred_centres, weighted_points])
    _, _, components = np.linalg.svd(stacked, full_matrices=False)
    axes = np.zeros((points.shape[1], 2))  # one feature gives only one axis
    axes[:, : len(components[:2])] = components[:2].T
    return axes


def _without_overlaps(labels: Sequence[Label]) -> list[Label]:
    """Return the labels within the plot, moved by a few lines or left out so that none overlap."""
    placed: list[Label] = []
    for label in labels:
        half_width = HALF_CHARACTER_WIDTH * len(label.text)
        x = min(max(label.x, half_width), WIDTH - half_width)
        for lines in LABEL_MOVES:
            candidate = label._replace(x=x, y=round(label.y + lines * LINE_HEIGHT, 1))
            is_inside = LINE_HEIGHT / 2 <= candidate.y <= HEIGHT - LINE_HEIGHT / 2
            if is_inside and not any(_overlap(candidate, other) for other in placed):
                placed.append(candidate)
                break
    return placed


def _overlap(a: Label, b: Label) -> bool:
    min_distance = HALF_CHARACTER_WIDTH * (len(a.text) + len(b.text)) + LABEL_PADDING
    return abs(a.x - b.x) < min_distance and abs(a.y - b.y) < LINE_HEIGHT - 1
