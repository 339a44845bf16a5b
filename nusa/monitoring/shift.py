"""Find a shift of the known classes: columns that moved or went missing, or a moved embedding.

A new class adds samples and leaves the known ones where they were. A shift moves the known ones.
So each change is measured on the samples that the model takes for known, and is checked by undoing
it and scoring the samples again.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from nusa.monitoring.clustering import cluster_points
from nusa.monitoring.drift import SIGNIFICANCE_LEVEL
from nusa.monitoring.factors import candidate_columns, estimate_factors
from nusa.monitoring.imputation import fit_imputation, impute
from nusa.monitoring.offsets import (
    LARGE_OFFSET,
    MAX_UNMOVED_CLASSES,
    MIN_PASSED_SHARE,
    MIN_SAMPLES,
    RESTORED_RATE,
    SMALL_OFFSET,
    class_medians,
    estimate_offsets,
    has_embedding_moved,
    is_shared,
    is_typical,
    largest_offsets,
)
from nusa.monitoring.reference import ReferenceStatistics, has_events
from nusa.monitoring.scan import Samples
from nusa.monitoring.space import ReviewSpace
from nusa.pipeline import OpenSetPipeline
from nusa.preprocessing.column_encoder import MISSING
from nusa.preprocessing.schema import UNSEEN
from nusa.splitting.dependence import MAX_CORRELATION, serial_correlation, standardized_columns
from nusa.support.arrays import Array, subsample_evenly

MIN_EXPLAINED_EXCESS = 0.5  # the share of the excess outliers that undoing a shift must remove
MAX_ONE_CLASS_SHARE = 0.8  # a batch with more of one class cannot show that several have moved
MAX_CLUSTERED = 500  # samples, to count the classes of such a batch
MIN_RELATIVE_OFFSET = 0.15  # of the largest one, whose error would otherwise be reported
MAX_RELATIVE_OFFSET = 3  # the largest offset counts as at most this, for that purpose
# A column has spread out if its median residual is this many standard deviations. It was 0.67.
SPREAD_RESIDUAL = 1.2

# Rises in the share of samples
MIN_MISSING_RISE = 0.05  # with a missing value or a category that training never saw
MIN_CATEGORY_RISE = 0.25  # with a known category
MIN_EFFECT_SIZE = 0.2  # Cohen's h, so that a share that was large must rise more
MAX_UNEXPLAINED = 0.3  # that are still flagged when their value is replaced by a usual one


class ShareChange(NamedTuple):
    """A missing value or a category that has become more frequent in a column."""

    column: int
    code: int  # `MISSING`, `UNSEEN` or a category's index
    share: float
    usual_share: float  # NaN if the model does not hold it
    coefficients: Array | None  # of the regression that fills in a numeric column


@dataclass(frozen=True)
class Shift:
    """How the known classes have changed.

    Attributes
    ----------
    reference : ReferenceStatistics
        What they were.
    changes : list of ShareChange
        The missing values and categories that are more frequent.
    offsets : ndarray of shape (n_features,) or None
        What has been added to each feature, if anything has.
    moved_columns : dict of int to float
        The columns with a notable offset, and that in standard deviations; the largest first.
    spread_columns : list of int
        The columns whose values no longer fit their classes, as after a change of unit.
    factors : dict of int to float
        What some columns have been multiplied by, after any offset was added.
    """

    reference: ReferenceStatistics
    changes: list[ShareChange]
    offsets: Array | None = None
    moved_columns: dict[int, float] = field(default_factory=dict)
    spread_columns: list[int] = field(default_factory=list)
    factors: dict[int, float] = field(default_factory=dict)

    @property
    def changes_numbers(self) -> bool:
        """Whether more has changed than the shares of missing values and categories."""
        return self.offsets is not None or bool(self.spread_columns or self.factors)

    @property
    def cannot_be_undone(self) -> bool:
        """Whether a numeric column is missing so often that it cannot be filled in well."""
        return any(
            change.coefficients is None and change.column in self.reference.numeric_columns
            for change in self.changes
        )

    def undo(self, samples: Samples, pipeline: OpenSetPipeline) -> Samples:
        """Return the samples as they would have been without the shift, scored again."""
        return samples.rescored(self.original_values(samples), pipeline)

    def original_values(self, samples: Samples) -> Array:
        """Return the values that the samples would have had without the shift."""
        x = samples.x.astype(np.float64)
        for column, factor in self.factors.items():
            x[:, column] /= factor
        if self.offsets is not None:
            x -= self.offsets
        for change in self.changes:
            rows = has_events(samples.x, np.array([[change.column, change.code]]))[:, 0]
            x[rows, change.column] = impute(
                x[rows], samples.predicted[rows], change.column, change.coefficients, self.reference
            )
        if self.spread_columns:
            x[:, self.spread_columns] = np.nan
            centres = self.reference.centres_[self.reference.nearest_classes(x)]
            x[:, self.spread_columns] = centres[:, self.spread_columns]
        return x


class ShiftFinder:
    """Compares a subsample of a batch with the reference statistics.

    1. Find the missing values and categories whose share has risen, and replace them by usual ones.
    2. Estimate an offset that all classes share (`estimate_offsets`).
    3. Keep the columns whose offset is significant, and is either large or explains the outliers.
    4. If that leaves many outliers, see whether a few columns that have spread out explain them.
    5. If not, see whether a factor on some columns does (`estimate_factors`).

    Parameters
    ----------
    pipeline : OpenSetPipeline
        Scores the samples.
    reference : ReferenceStatistics
        What the known classes were.
    has_excess : bool
        Whether the batch has significantly more outliers than the false alarms explain.
    """

    def __init__(
        self, pipeline: OpenSetPipeline, reference: ReferenceStatistics, has_excess: bool
    ) -> None:
        assert pipeline.calibrator_ is not None
        self.pipeline = pipeline
        self.calibrator = pipeline.calibrator_
        self.reference = reference
        self.has_excess = has_excess

    def find(self, samples: Samples) -> Shift | None:
        """Return the shift that these samples show, if there is one."""
        if self.reference.describes(samples.predicted).sum() < MIN_SAMPLES:
            return None
        if self.reference.is_approximate and not self.has_excess:
            return None  # rough figures can only explain outliers
        design_effect = self._design_effect(samples)
        changes = self._share_changes(samples, design_effect)
        if changes:
            samples = Shift(self.reference, changes).undo(samples, self.pipeline)
        moved = self._moved(samples, changes, design_effect)
        return (
            self._spread(samples, changes, moved)
            or self._rescaled(samples, changes, moved, design_effect)
            or moved
            or (Shift(self.reference, changes) if changes else None)
        )

    def _rescaled(
        self,
        samples: Samples,
        changes: list[ShareChange],
        moved: Shift | None,
        design_effect: float,
    ) -> Shift | None:
        """Return a shift with factors, if they explain most of the outliers that `moved` leaves."""
        if not self.has_excess or self.reference.is_approximate:
            return None
        left = moved.undo(samples, self.pipeline) if moved else samples
        if moved and left.outlier.mean() <= RESTORED_RATE * self.calibrator.false_alarm_rate:
            return None
        best = None
        fewest = left
        for columns in candidate_columns(samples, self.reference):
            factors, undone = estimate_factors(samples, columns, self.pipeline, self.reference)
            shift = self._moved(undone, changes, design_effect) or Shift(self.reference, changes)
            shift = replace(shift, factors=factors)
            undone = shift.undo(samples, self.pipeline)
            if undone.outlier.mean() < fewest.outlier.mean():
                best, fewest = shift, undone
        if self._is_one_of_several(samples, fewest.predicted):
            return None  # any single cluster can be scaled onto a known class
        return best if self._explains_excess(left, fewest) else None

    def _spread(
        self, samples: Samples, changes: list[ShareChange], moved: Shift | None
    ) -> Shift | None:
        """Return a shift of a few columns that have spread out, unless `moved` explains all."""
        reference = self.reference
        columns = reference.numeric_columns
        if not (self.has_excess and len(columns) > 1) or reference.centre_kind == "mean":
            return None
        labels = reference.nearest_classes(samples.x)
        residuals = np.abs(samples.x - reference.centres_[labels])[:, columns]
        residuals = np.nan_to_num(residuals / reference.scales_[labels][:, columns])
        by_class = class_medians(residuals, labels)
        if len(by_class) < min(reference.n_classes, 2):
            return None
        has_spread = np.quantile(by_class, MAX_UNMOVED_CLASSES, axis=0) >= SPREAD_RESIDUAL
        if not 0 < has_spread.sum() <= len(columns) / 2:
            return None
        shift = Shift(reference, changes, spread_columns=columns[has_spread].tolist())
        undone = shift.undo(samples, self.pipeline)
        if not self._explains_excess(samples, undone):
            return None
        if moved is not None and self._explains_excess(samples, moved.undo(samples, self.pipeline)):
            return None
        return shift

    def _design_effect(self, samples: Samples) -> float:
        """Return how many samples count as one, by the model or by their serial correlation."""
        x = standardized_columns(samples.x)
        correlation = serial_correlation(x, samples.predicted, in_time_order=False)
        r = min(correlation.value, MAX_CORRELATION) if correlation.is_significant else 0
        return max(self.calibrator.overall_threshold_.design_effect, (1 + r) / (1 - r))

    def _relative_error(self, labels: Array, design_effect: float) -> float:
        """Return the standard error of a mean's difference from the reference, at variance one."""
        shares = np.bincount(labels) / len(labels)
        variance = 1 / len(labels) + (shares[labels] / self.reference.class_sizes_[labels]).mean()
        return float(np.sqrt(design_effect * variance))

    def _critical_value(self, n_tests: int) -> float:
        """Return the z that a change must reach. If it only explains an excess, less will do."""
        return float(norm.isf(SIGNIFICANCE_LEVEL / 2 / (1 if self.has_excess else 2 * n_tests)))

    def _share_changes(self, samples: Samples, design_effect: float) -> list[ShareChange]:
        samples = samples.select(self.reference.describes(samples.predicted))
        events = self.reference.events_
        if not len(events):
            return []
        occurs = has_events(samples.x, events)
        shares = occurs.mean(axis=0)
        usual_shares = self.reference.event_shares_[samples.predicted].mean(axis=0)
        usual = np.nan_to_num(usual_shares).clip(0, 1)
        # After the arcsine transform, the variance of a share no longer depends on its size.
        rise = 2 * (np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(usual)))
        error = self._relative_error(samples.predicted, design_effect)
        least_rise = np.where(
            np.isin(events[:, 1], (MISSING, UNSEEN)), MIN_MISSING_RISE, MIN_CATEGORY_RISE
        )
        has_risen = rise > max(self._critical_value(len(events)) * error, MIN_EFFECT_SIZE)
        has_risen &= shares - usual >= least_rise
        changes = {
            index: ShareChange(
                column=int(events[index, 0]),
                code=int(events[index, 1]),
                share=float(shares[index]),
                usual_share=float(usual_shares[index]),
                coefficients=fit_imputation(samples, int(events[index, 0]), self.reference),
            )
            for index in np.flatnonzero(has_risen)[np.argsort((usual - shares)[has_risen])]
        }
        if not changes:
            return []
        undone = Shift(self.reference, list(changes.values())).undo(samples, self.pipeline)
        return [
            change
            for index, change in changes.items()
            if self._is_of_known_samples(occurs[:, index], samples.outlier, undone.outlier)
        ]

    def _is_of_known_samples(self, affected: Array, flagged: Array, still_flagged: Array) -> bool:
        """Return whether the samples with some value are otherwise like the others."""
        still_flagged = flagged & still_flagged
        if self.reference.is_approximate:  # the value may always have been as frequent
            elsewhere = 0 if affected.all() else flagged[~affected].mean()
            otherwise = max(elsewhere, still_flagged[affected].mean())
            return flagged[affected].mean() - otherwise > MAX_UNEXPLAINED
        if affected.all():
            return True
        return still_flagged[affected].mean() - still_flagged[~affected].mean() < MAX_UNEXPLAINED

    def _moved(
        self, samples: Samples, changes: list[ShareChange], design_effect: float
    ) -> Shift | None:
        """Return the shift with the offsets that these samples have, if they have any."""
        reference = self.reference
        offsets, undone = estimate_offsets(samples, self.pipeline, reference, self.has_excess)
        labels = undone.predicted[is_typical(undone, reference)]
        if not offsets.any() or len(labels) < MIN_SAMPLES // 2:
            return None
        scales = reference.pooled_scales(np.bincount(labels, minlength=reference.n_classes))
        error = self._relative_error(labels, design_effect)
        # If hardly a sample passes, the question is no longer whether they have moved, but where.
        is_displaced = self.has_excess and (~samples.outlier).mean() < MIN_PASSED_SHARE
        explains = self._explains_excess(samples, undone)

        columns = reference.numeric_columns
        sizes = offsets[columns] / scales[columns]
        least = SMALL_OFFSET if is_displaced else self._least_offset(explains, error)
        least = max(
            least, MIN_RELATIVE_OFFSET * np.abs(sizes).clip(max=MAX_RELATIVE_OFFSET).max(initial=0)
        )
        moved = largest_offsets(columns, sizes, least)
        embedding_moved = explains and has_embedding_moved(undone, offsets, reference, error)
        if not (moved or embedding_moved):
            return None
        features = reference.embedding_dimensions if embedding_moved else np.array(list(moved))
        if not is_displaced and not is_shared(undone, offsets, features, reference):
            return None
        is_everywhere = embedding_moved or len(moved) > len(columns) / 2
        if (is_everywhere or not self.has_excess) and self._is_one_of_several(samples, labels):
            return None  # any single cluster can be moved onto a known class
        if not embedding_moved:
            offsets[reference.embedding_dimensions] = 0
        return Shift(reference, changes, offsets, moved)

    def _is_one_of_several(self, samples: Samples, labels: Array) -> bool:
        """Return whether the samples look like one class, where the model has several."""
        n_classes = self.reference.n_classes
        if n_classes == 1 or np.bincount(labels).max() <= MAX_ONE_CLASS_SHARE * len(labels):
            return False
        # After a large shift, the classifier may take several classes for one.
        space = ReviewSpace(self.pipeline, samples, self.reference)
        points = space.transform(subsample_evenly(samples.x, MAX_CLUSTERED))
        n_clusters = cluster_points(points, space).max() + 1
        return bool(n_clusters < max(n_classes / 2, 2))

    def _least_offset(self, explains_excess: bool, error: float) -> float:
        """Return the least offset to report in a column, in standard deviations."""
        if self.reference.is_approximate and not explains_excess:
            return np.inf
        significant = self._critical_value(max(len(self.reference.numeric_columns), 1)) * error
        return max(significant, SMALL_OFFSET if explains_excess else LARGE_OFFSET)

    def _explains_excess(self, samples: Samples, undone: Samples) -> bool:
        excess = samples.outlier.mean() - self.calibrator.false_alarm_rate
        removed = samples.outlier.mean() - undone.outlier.mean()
        return bool(self.has_excess and removed >= MIN_EXPLAINED_EXCESS * excess > 0)
