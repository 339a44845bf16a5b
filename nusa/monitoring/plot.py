"""The scatter plot of a review: the samples, projected so that classes and groups lie apart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nusa.monitoring.scan import Samples
from nusa.support.arrays import Array

# What a dot's `group` is if it is not a group's number, which starts at 1.
PASSED = -1
UNGROUPED = 0

WIDTH, HEIGHT, MARGIN = 400, 300, 20
MIN_POINTS = 3
MAX_DOTS = 600  # of passed, of ungrouped and of grouped samples each
MAX_CLASS_LABELS = 12
SAMPLE_WEIGHT = 0.3  # of all samples together in the projection, where each centre weighs 1
VISIBLE_QUANTILES = (0.005, 0.995)

MAX_LABEL_LENGTH = 20
HALF_CHARACTER_WIDTH, LABEL_PADDING, LINE_HEIGHT = 4, 6, 15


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
    passed: Samples, flagged: Samples, groups: Array, classes: Sequence[Any]
) -> Plot | None:
    """Return the plot, given each flagged sample's group number; None if there are too few."""
    points = np.concatenate([passed.points, flagged.points])
    if len(points) < MIN_POINTS:
        return None
    point_groups = np.concatenate([np.full(len(passed.points), PASSED), groups])
    centres = _centres(passed, flagged, groups, classes)
    centre_points = np.array([centre.point for centre in centres]).reshape(-1, points.shape[1])

    axes = _projection(points, centre_points)
    low, high = np.quantile(points @ axes, VISIBLE_QUANTILES, axis=0)
    low = np.min([low, *centre_points @ axes], axis=0)
    high = np.max([high, *centre_points @ axes], axis=0)

    def to_page(values: Array) -> list[list[float]]:
        share = ((values @ axes - low) / np.where(high > low, high - low, 1)).clip(0, 1)
        return (MARGIN + share * [WIDTH - 2 * MARGIN, HEIGHT - 2 * MARGIN]).round(1).tolist()

    layers = (point_groups == PASSED, point_groups == UNGROUPED, point_groups > UNGROUPED)
    shown = np.concatenate([np.flatnonzero(layer)[:MAX_DOTS] for layer in layers])
    dots = [
        Dot(x, y, int(group))
        for (x, y), group in zip(to_page(points[shown]), point_groups[shown], strict=True)
    ]
    labels = [
        Label(x, y, centre.text, centre.group)
        for (x, y), centre in zip(to_page(centre_points), centres, strict=True)
    ]
    return Plot(dots=dots, labels=_without_overlaps(labels))


def _centres(
    passed: Samples, flagged: Samples, groups: Array, classes: Sequence[Any]
) -> list[_Centre]:
    """Return the median of each group, and then of each of the most frequent classes."""
    centres = []
    for group in np.unique(groups[groups > UNGROUPED]).tolist():
        median = np.median(flagged.points[groups == group], axis=0)
        centres.append(_Centre(median, str(group), group))
    class_sizes = np.bincount(passed.predicted)
    for index in np.argsort(-class_sizes, kind="stable")[:MAX_CLASS_LABELS]:
        if class_sizes[index]:
            median = np.median(passed.points[passed.predicted == index], axis=0)
            centres.append(_Centre(median, str(classes[index]), PASSED))
    return centres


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
    """Return the labels within the plot, moved by a line or left out so that none overlap."""
    placed: list[Label] = []
    for label in labels:
        is_short = len(label.text) <= MAX_LABEL_LENGTH
        text = label.text if is_short else f"{label.text[: MAX_LABEL_LENGTH - 1]}…"
        half_width = HALF_CHARACTER_WIDTH * len(text)
        x = min(max(label.x, half_width), WIDTH - half_width)
        for y in (label.y, label.y - LINE_HEIGHT, label.y + LINE_HEIGHT):
            candidate = Label(x, y, text, label.group)
            if not any(_overlap(candidate, other) for other in placed):
                placed.append(candidate)
                break
    return placed


def _overlap(a: Label, b: Label) -> bool:
    min_distance = HALF_CHARACTER_WIDTH * (len(a.text) + len(b.text)) + LABEL_PADDING
    return abs(a.x - b.x) < min_distance and abs(a.y - b.y) < LINE_HEIGHT
