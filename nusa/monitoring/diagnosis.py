"""Decide what a batch shows: nothing, a new class, a shift of the known classes, or both."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nusa.monitoring.drift import SIGNIFICANCE_LEVEL, ExcessTest
from nusa.monitoring.offsets import LARGE_OFFSET, largest_offsets
from nusa.monitoring.outliers import UNGROUPED, Cluster, Outliers
from nusa.monitoring.reference import ReferenceStatistics
from nusa.monitoring.scan import Scan
from nusa.monitoring.shift import ShiftFinder
from nusa.monitoring.space import ReviewSpace
from nusa.pipeline import OpenSetPipeline
from nusa.support.arrays import Array

MINOR_SHIFT = 0.25  # a change of shares that causes less of the excess outliers hides nothing

# Under any other shift, a group is a new class only if all of these hold.
MAX_UNEXPLAINED_SHARE = 0.4  # of the batch is still flagged when the shift is undone
MIN_GROUP_DISTANCE = 2  # in some column from its nearest class, in that class's deviations
MIN_REMAINING_SHARE = 0.25  # of its nearest class's usual share of the batch still passes

# A group has taken a vanished class's place if both of these hold.
MAX_SIZE_RATIO = 3  # of its size to the class's usual one
MAX_ABSENT_CLASSES = 1 / 3  # have vanished with no group in their place


class MovedClass(NamedTuple):
    """A known class that has moved by itself."""

    label: int
    size: int
    columns: dict[int, float]  # the large offsets, in standard deviations; the largest first


class Diagnosis:
    """What a scanned batch shows.

    1. Test whether it has more outliers than false alarms explain (`ExcessTest`).
    2. Look for a shift of the known classes (`ShiftFinder`).
    3. Undo the shift. If too many outliers remain, there is a new class, and they are clustered.
    4. In a table, take a cluster for a moved class if its nearest class has vanished.

    A shift that is not the same in all classes cannot be undone. So after a shift, the remaining
    outliers count as a new class only if they are a distinct minority, and the rest is in order.

    Parameters
    ----------
    scan : Scan
        Has seen the batch.
    pipeline : OpenSetPipeline
        Made the predictions.
    reference : ReferenceStatistics or None
        Without it, step 2 is skipped.

    Attributes
    ----------
    test : ExcessTest
        Of step 1.
    p_value : float
        Of step 1.
    shift : Shift or None
        Of step 2.
    samples : Samples
        The scan's subsample, without the shift.
    n_unexplained : int or None
        The flagged samples that still are when the shift is undone. None if that was not needed.
    new_class : bool
        Of step 3.
    clusters : list of Cluster
        The candidate new classes.
    moved_classes : list of MovedClass
        Of step 4.
    is_settled : bool
        False if too many outliers remain after a shift, but they do not count as a new class.
    is_inconclusive : bool
        Whether the outliers would be too many, if the samples were not taken as dependent.
    """

    def __init__(
        self, scan: Scan, pipeline: OpenSetPipeline, reference: ReferenceStatistics | None
    ) -> None:
        assert pipeline.calibrator_ is not None
        self.scan = scan
        self.pipeline = pipeline
        self.reference = reference
        self.test = ExcessTest(pipeline.calibrator_, scan.class_counts)
        outliers = Outliers(scan, pipeline, self.test)
        self.p_value = outliers.p_value

        self.samples = scan.all.samples
        self.shift = None
        self.n_unexplained = None
        if reference is not None:
            self.shift = ShiftFinder(pipeline, reference, outliers.are_too_many).find(self.samples)
        if self.shift is not None and outliers.are_too_many:
            undone = self.shift.undo(self.samples, pipeline)
            self.samples = undone._replace(outlier=undone.outlier & self.samples.outlier)
            outliers = Outliers(scan, pipeline, self.test, self.shift)
            self.n_unexplained = outliers.count

        self.clusters: list[Cluster] = []
        self.moved_classes: list[MovedClass] = []
        self.new_class = False
        self.is_settled = True
        self.is_inconclusive = False
        if outliers.are_too_many:
            self._explain(outliers)
        elif self.shift is None:
            p_value = self.test.for_independent_samples().p_value(
                outliers.severities, outliers.predicted
            )
            self.is_inconclusive = p_value <= SIGNIFICANCE_LEVEL

    @cached_property
    def space(self) -> ReviewSpace:
        """The space in which the samples are clustered."""
        return ReviewSpace(self.pipeline, self.samples, self.reference)

    def group_numbers(self) -> Array:
        """Return for each flagged sample its cluster's number from 1, or `UNGROUPED`."""
        numbers = np.full(self.scan.flagged.n_seen, UNGROUPED, np.int8)
        for number, cluster in enumerate(self.clusters, start=1):
            numbers[cluster.is_member] = number
        return numbers

    def has_vanished(self, label: int) -> bool:
        """Return whether far fewer samples pass as a known class than its size suggests."""
        passed = self.samples.predicted[~self.samples.outlier]
        usual_count = len(passed) * self._usual_share(label)
        return bool((passed == label).sum() + 1 < MIN_REMAINING_SHARE * usual_count)

    def _usual_share(self, label: int) -> float:
        """Return a class's share of the calibration samples, or 0 if that is not known."""
        summary = self.pipeline.summary_
        return summary.n_samples[label] / sum(summary.n_samples) if summary else 0.0

    def _explain(self, outliers: Outliers) -> None:
        """Decide what the outliers are, given that there are too many."""
        is_minority = outliers.count <= MAX_UNEXPLAINED_SHARE * self.scan.all.n_seen
        n_flagged = self.scan.flagged.n_seen
        excess = n_flagged - self.test.rate * self.scan.all.n_seen
        has_moved = self.shift is not None and (
            self.shift.changes_numbers
            or self.shift.cannot_be_undone
            or n_flagged - outliers.count > MINOR_SHIFT * excess
        )
        if has_moved and not is_minority:
            self.is_settled = False
            return
        clusters = outliers.clusters(self.space, self.samples.select(~self.samples.outlier))
        moved = [] if has_moved else self._in_place_of_classes(clusters)
        if not (has_moved or moved):
            self.new_class = True
            self.clusters = clusters
            return

        self.moved_classes = [self._moved_class(cluster) for cluster in moved]
        distinct = [cluster for cluster in clusters if is_minority and self._is_distinct(cluster)]
        self.is_settled = outliers.p_value_without(moved + distinct) > SIGNIFICANCE_LEVEL
        self.clusters = distinct if self.is_settled else []
        self.new_class = bool(self.clusters)

    def _in_place_of_classes(self, clusters: list[Cluster]) -> list[Cluster]:
        """Return the clusters that are best explained as known classes that have moved."""
        reference = self.reference
        if (
            reference is None
            or len(reference.embedding_dimensions)
            or reference.centre_kind == "mean"
        ):
            return []
        vanished = set(filter(self.has_vanished, range(reference.n_classes)))
        moved = [
            cluster
            for cluster in clusters
            if (label := commonest_class(cluster)) in vanished
            and cluster.is_member.sum()
            <= MAX_SIZE_RATIO * self._usual_share(label) * self.scan.all.n_seen
            and self._moved_class(cluster).columns
        ]
        absent = vanished - set(map(commonest_class, moved))
        return moved if len(absent) <= MAX_ABSENT_CLASSES * reference.n_classes else []

    def _moved_class(self, cluster: Cluster) -> MovedClass:
        """Return how a cluster differs from its nearest class."""
        reference = self.reference
        assert reference is not None
        label = commonest_class(cluster)
        columns = reference.numeric_columns
        offsets = reference.offsets(cluster.subsample.x, np.full(len(cluster.points), label))
        sizes = offsets[columns] / reference.scales_[label, columns]
        large = largest_offsets(columns, sizes, LARGE_OFFSET)
        return MovedClass(label=label, size=int(cluster.is_member.sum()), columns=large)

    def _is_distinct(self, cluster: Cluster) -> bool:
        """Return whether a cluster is more than a known class that has moved in its own way."""
        reference = self.reference
        assert reference is not None
        label = commonest_class(cluster)
        if cluster.p_value > SIGNIFICANCE_LEVEL or self.has_vanished(label):
            return False
        if len(reference.embedding_dimensions):
            return not self.space.is_wider_than_a_class(cluster.points)
        offsets = self._moved_class(cluster).columns.values()
        return max(map(abs, offsets), default=0) >= MIN_GROUP_DISTANCE


def commonest_class(cluster: Cluster) -> int:
    """Return the index of the known class that most of a cluster's members are nearest to."""
    return int(np.bincount(cluster.subsample.predicted).argmax())
