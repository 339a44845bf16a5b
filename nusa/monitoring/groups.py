"""Describe a cluster of outliers to the user, as a candidate new class."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nusa.monitoring.diagnosis import Diagnosis, commonest_class
from nusa.monitoring.outliers import Cluster
from nusa.monitoring.profile import ColumnProfile
from nusa.support.arrays import Array

MAX_COLUMNS_SHOWN = 4
MAX_EXAMPLES = 12
MAJORITY = 0.5


class Group(NamedTuple):
    """A cluster of flagged samples that false alarms do not explain, and may be a new class.

    Attributes
    ----------
    group : int
        Its number, from 1 for the largest.
    size : int
        The number of its samples.
    nearest_class : object
        The known class that most of them are nearest to.
    columns : list of str
        Descriptions of the columns that set it apart from that class.
    examples : list
        Texts or images from all over it, in order from its centre to its edge.
    p_value : float
        The chance of so many such outliers from the false alarms of its nearest classes. It is
        not corrected for the search for groups.
    mixed : bool
        Whether it varies more than a known class does, so that it may hold several kinds.
    class_absent : bool
        Whether the batch has hardly any ordinary sample of the nearest class. The group may then
        be that class, changed.
    """

    group: int
    size: int
    nearest_class: Any
    columns: list[str]
    examples: list[Any]
    p_value: float
    mixed: bool
    class_absent: bool


def describe_groups(
    diagnosis: Diagnosis, profile: ColumnProfile | None, classes: list[Any]
) -> list[Group]:
    """Return a description of each cluster."""
    groups = []
    for number, cluster in enumerate(diagnosis.clusters, start=1):
        label = commonest_class(cluster)
        group = Group(
            group=number,
            size=int(cluster.is_member.sum()),
            nearest_class=classes[label],
            columns=_unusual_columns(cluster.subsample.x, label, profile) if profile else [],
            examples=spread_evenly(items_from_centre(cluster)),
            p_value=cluster.p_value,
            mixed=diagnosis.space.is_wider_than_a_class(cluster.points),
            class_absent=diagnosis.has_vanished(label),
        )
        groups.append(group)
    return groups


def items_from_centre(cluster: Cluster) -> list[Any]:
    """Return a cluster's texts or images, from its centre to its edge."""
    distances = np.linalg.norm(cluster.points - cluster.points.mean(axis=0), axis=1)
    return distinct_items(cluster.subsample.items[np.argsort(distances, kind="stable")])


def distinct_items(items: Array) -> list[Any]:
    """Return the texts or images among these, with each text once."""
    by_identity = {item if isinstance(item, str) else id(item): item for item in items}
    return [item for item in by_identity.values() if item is not None]


def spread_evenly(items: list[Any]) -> list[Any]:
    """Return up to `MAX_EXAMPLES` items at equal steps, with the first and the last."""
    positions = np.linspace(0, len(items) - 1, min(MAX_EXAMPLES, len(items)))
    return [items[round(position)] for position in positions]


def _unusual_columns(x: Array, label: int, profile: ColumnProfile) -> list[str]:
    """Describe the columns in which a group's typical values are most unusual for a class."""
    frame = pd.DataFrame(x[:, : profile.n_columns], dtype=float)
    medians = frame.median().mask(frame.isna().mean() > MAJORITY)
    typical = np.array([float(f"{value:.4g}") for value in medians])
    for column in profile.schema.categorical:
        typical[column] = frame[column].mode(dropna=False)[0]
    [deviation] = profile.deviation(typical[None], np.array([label]))
    for column in profile.schema.categorical:  # a category that few members share tells nothing
        if frame[column].value_counts(normalize=True, dropna=False).max() <= MAJORITY:
            deviation[column] = 0
    most_unusual = np.argsort(-deviation, kind="stable")[:MAX_COLUMNS_SHOWN]
    return [profile.describe(label, c, typical[c]) for c in most_unusual if deviation[c] > 0]
