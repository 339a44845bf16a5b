"""The outliers of a batch that no shift explains: how unlikely they are, and their groups."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nusa.monitoring.clustering import (
    SCATTERED,
    cluster_points,
    flagged_neighbour_shares,
    nearest_indices,
    without_rings,
)
from nusa.monitoring.drift import SIGNIFICANCE_LEVEL, ExcessTest, Severity
from nusa.monitoring.scan import Reservoir, Samples, Scan
from nusa.monitoring.shift import Shift
from nusa.monitoring.space import ReviewSpace
from nusa.pipeline import OpenSetPipeline
from nusa.support.arrays import Array

UNGROUPED = 0  # in place of a group's number, which starts at 1
GROUP_SIGNIFICANCE_LEVEL = 0.05  # once the batch as a whole has shown a new class
# An outlier whose neighbours mostly passed is likely a false alarm at the edge of a known class.
# The second limit is tried if the first leaves no group, as when a new class overlaps a known one.
MIN_FLAGGED_NEIGHBOUR_SHARES = (0.4, 0.1)
FAR_SHARE = 0.25  # of a reservoir's size, for the samples that are far out of range


class Cluster(NamedTuple):
    """A cluster of outliers."""

    is_member: Array  # for each flagged sample of the batch
    subsample: Samples  # some of the members, without any shift
    points: Array  # of the subsample
    p_value: float


class Outliers:
    """All flagged samples of a batch, scored again as they would be without a shift.

    Parameters
    ----------
    scan : Scan
        Has seen the batch.
    pipeline : OpenSetPipeline
        Scores the samples.
    test : ExcessTest
        For that batch.
    shift : Shift, optional
        Is undone first.

    Attributes
    ----------
    severities, predicted : ndarray of shape (n_flagged,)
        The `Severity` and the predicted class of each flagged sample.
    """

    def __init__(
        self, scan: Scan, pipeline: OpenSetPipeline, test: ExcessTest, shift: Shift | None = None
    ) -> None:
        self._scan = scan
        self._test = test
        self._shift = shift
        # A moved sample may have had another predicted class, so the classes' totals are unknown.
        self._by_class = shift is None or not shift.changes_numbers
        # A few far samples must not get lost among the false alarms of a large batch.
        self._near = Reservoir()
        self._far = Reservoir(FAR_SHARE)

        severities = [np.zeros(0, np.int8)]
        predicted = [np.zeros(0, np.int32)]
        guard = pipeline.range_guard_
        for flagged in scan.flagged_samples():
            samples = flagged if shift is None else shift.undo(flagged, pipeline)
            distance = np.zeros(len(samples.x)) if guard is None else guard.distance(samples.x)
            severities.append(test.severities(samples.outlier, samples.score, distance))
            predicted.append(flagged.predicted.astype(np.int32))
            self._near.add(samples.select(samples.outlier & (severities[-1] < Severity.FAR_OUT)))
            self._far.add(samples.select(severities[-1] >= Severity.FAR_OUT))
        self.severities = np.concatenate(severities)
        self.predicted = np.concatenate(predicted)

    @property
    def count(self) -> int:
        """The number of samples that are still flagged."""
        return int(np.count_nonzero(self.severities))

    @cached_property
    def p_value(self) -> float:
        """The chance of such outliers, if all samples were of known classes."""
        return self.p_value_without([])

    def p_value_without(self, clusters: list[Cluster]) -> float:
        """Return that chance for the outliers that are in none of these clusters."""
        severities = self.severities.copy()
        for cluster in clusters:
            severities[cluster.is_member] = Severity.PASSED
        return self._test.p_value(severities, self.predicted, by_class=self._by_class)

    @property
    def are_too_many(self) -> bool:
        """Whether false alarms cannot explain them."""
        return self.p_value <= SIGNIFICANCE_LEVEL

    def clusters(self, space: ReviewSpace, passed: Samples) -> list[Cluster]:
        """Return the clusters that false alarms cannot explain, the largest first.

        `passed` are the samples of the scan's subsample that pass without the shift.
        """
        subsample = self._near.samples.followed_by(self._far.samples)
        points = space.transform(subsample.x)
        passed_weight = self._near.share_kept / self._scan.all.share_kept
        passed_points = space.transform(passed.x)
        shares = flagged_neighbour_shares(points, passed_points, passed_weight)
        for min_share in MIN_FLAGGED_NEIGHBOUR_SHARES:
            labels = np.full(len(points), SCATTERED)
            labels[shares >= min_share] = cluster_points(points[shares >= min_share], space)
            labels = without_rings(points, labels, passed_points, passed.predicted)
            if clusters := self._significant_clusters(space, subsample, points, labels):
                return clusters
        return []

    def _significant_clusters(
        self, space: ReviewSpace, subsample: Samples, points: Array, labels: Array
    ) -> list[Cluster]:
        if (labels == SCATTERED).all():
            return []
        all_labels = self._follow_nearest(space, points, labels)

        clusters = []
        for label in np.unique(all_labels[all_labels != SCATTERED]):
            is_member = all_labels == label
            p_value = self._test.group_p_value(
                self.severities, self.predicted, is_member, by_class=self._by_class
            )
            if p_value <= GROUP_SIGNIFICANCE_LEVEL:
                kept = labels == label
                clusters.append(Cluster(is_member, subsample.select(kept), points[kept], p_value))
        return sorted(clusters, key=lambda cluster: -cluster.is_member.sum())

    def _follow_nearest(self, space: ReviewSpace, points: Array, labels: Array) -> Array:
        """Return for each flagged sample the label of the nearest of these points."""
        batches = []
        for samples in self._scan.flagged_samples():
            x = samples.x if self._shift is None else self._shift.original_values(samples)
            batches.append(labels[nearest_indices(space.transform(x), points)].astype(np.int8))
        return np.where(self.severities > Severity.PASSED, np.concatenate(batches), SCATTERED)
