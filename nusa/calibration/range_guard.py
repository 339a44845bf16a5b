"""The range guard: a sample far from all training samples is an outlier, whatever the detector."""

from typing import Self

import numpy as np

from nusa.calibration.feature_ranges import (
    Check,
    FeatureRanges,
    SampleStatistics,
    Violations,
    ViolationsByCheck,
    merge_violations,
)
from nusa.io.images import BLANK, NOISE
from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.splitting.stratified import stratified_folds
from nusa.support.arrays import Array, State, apply_in_batches, subsample_evenly
from nusa.support.disclosure import Disclosure
from nusa.support.state import StoresArrays

RATE_SHARE = 0.2  # the share of the false-alarm rate that the range guard may use
BLANK_RATE_SHARE = RATE_SHARE / 4  # and the share that blank images may use, and noise too
DEFAULT_CV_SAMPLES = 5000
N_FOLDS = 5
# A column counts as complete if at most this many groups of known samples lack its value. So one
# empty cell changes nothing, whether it falls among the training or the calibration samples.
MAX_MISSING_GROUPS = 3
SAFETY_FACTOR = 2  # on the largest excess seen, if the budget allows no false alarm at all


def false_alarm_budget(false_alarm_rate: float, n_samples: int) -> float:
    """Return how many of `n_samples` held-out known samples the range guard may flag."""
    return RATE_SHARE * false_alarm_rate * (n_samples + 1)


class RangeGuard(StoresArrays):
    """Flags samples that are out of the range of the training data.

    Scores that are read from logits or angles do not rise as a sample moves away from all data,
    and may even fall. So, whatever the detector says, a sample is out of range if it has:

    - a value beyond its column's training range by more than a margin, which is about as wide as
      the range itself; or such a distance from the mean, or such a length (see `FeatureRanges`);
    - another value in a column that never varied;
    - a missing value in a column that almost never had one;
    - a category that training never saw;
    - for images and text: one colour only, pure noise, or no words.

    `fit` measures the ranges. `calibrate` then loosens or switches off each check that would flag
    more than a few held-out known samples, so that all checks together use at most about a fifth
    of the false-alarm rate.

    Parameters
    ----------
    cv_samples : int, default=5000
        `fit` also checks up to this many training samples against the ranges of the other folds,
        and `calibrate` adds them to its evidence. 0 suits a large calibration set.
    blank_share, noise_share : float, default=1.0
        The shares of the training images (or texts) that are blank, and that are noise. Each kind
        is flagged only if it is rare, so by default neither is.

    Attributes
    ----------
    ranges_ : FeatureRanges
        Set by `fit`. It is not saved.
    calibration_flags_ : ndarray of bool
        Which of the samples given to `calibrate` violate a check that stayed on. It is not saved.
    statistics_ : SampleStatistics
        Turns the `numeric_columns_` into measurements: themselves, and two statistics.
    lower_bounds_, upper_bounds_ : ndarray of shape (n_measurements,)
        A measurement outside these is out of range.
    margins_ : ndarray of shape (n_measurements,)
        The unit in which `distance` measures how far outside it is.
    complete_columns_ : ndarray
        The columns in which a missing value is out of range.
    closed_columns_ : ndarray
        The categorical columns in which a new category is out of range.
    flagged_kinds_ : ndarray
        Which of `BLANK` and `NOISE` are out of range.
    """

    stored_attributes = (
        "numeric_columns_",
        "lower_bounds_",
        "upper_bounds_",
        "margins_",
        "complete_columns_",
        "closed_columns_",
        "flagged_kinds_",
    )
    disclosure = Disclosure(
        "single values",
        "Bounds from which each numeric column's exact minimum and maximum can be worked out, and "
        "its mean and deviation.",
    )

    def __init__(
        self,
        cv_samples: int = DEFAULT_CV_SAMPLES,
        blank_share: float = 1.0,
        noise_share: float = 1.0,
    ) -> None:
        self.cv_samples = cv_samples
        self.blank_share = blank_share
        self.noise_share = noise_share

    def fit(
        self,
        x: Array,
        groups: Array,
        schema: Schema,
        embeddings: bool,
        repaired: Array | None = None,
    ) -> Self:
        """Measure the ranges of the training samples.

        Parameters
        ----------
        x : ndarray of shape (n_samples, n_columns)
            The samples as the schema gives them, before the encoder.
        groups : ndarray of shape (n_samples,)
            An integer for each sample. Dependent samples have the same one.
        schema : Schema
            Describes the columns.
        embeddings : bool
            Whether the features are embeddings.
        repaired : ndarray of shape (n_samples, n_columns), optional
            `x` with its corrupt cells replaced. The ranges are then measured on these.

        Returns
        -------
        self
        """
        repaired = x if repaired is None else repaired
        self.ranges_ = FeatureRanges(schema, embeddings).fit(repaired)
        self.statistics_ = self.ranges_.statistics_
        self.numeric_columns_ = schema.numeric
        self._cv_groups = np.zeros(0, int)
        self._cv_violations: list[ViolationsByCheck] = []
        if self.cv_samples:
            rows = subsample_evenly(np.arange(len(x)), self.cv_samples)
            self._cv_groups = groups[rows]
            self._cv_violations = self._cross_validate(x[rows], repaired[rows], groups[rows])
        return self

    def calibrate(self, x: Array, groups: Array, false_alarm_rate: float) -> Self:
        """Set the checks from known samples that `fit` did not see.

        Parameters
        ----------
        x : ndarray of shape (n_samples, n_columns)
            Those samples, as the schema gives them.
        groups : ndarray of shape (n_samples,)
            An integer from 0 for each. They are numbered apart from the training groups.
        false_alarm_rate : float
            The rate of the whole pipeline, of which the range guard uses a part.

        Returns
        -------
        self
        """
        sample_ids = len(self._cv_groups) + np.arange(len(x))
        violations = [*self._cv_violations, self.ranges_.find_violations(x, sample_ids)]
        first_free_group = self._cv_groups.max(initial=-1) + 1
        all_groups = np.concatenate([self._cv_groups, first_free_group + groups])
        flagged = self._set_checks(merge_violations(violations), all_groups, false_alarm_rate)
        self.calibration_flags_ = flagged[sample_ids]
        return self

    def calibrate_out_of_fold(
        self, x: Array, repaired: Array, groups: Array, false_alarm_rate: float
    ) -> Array:
        """Set the checks from the training samples alone, and return which of them they flag.

        Parameters
        ----------
        x, repaired, groups : ndarray
            As given to `fit`. Each sample is checked against the ranges of the other folds.
        false_alarm_rate : float
            The rate of the whole pipeline, of which the range guard uses a part.

        Returns
        -------
        ndarray of bool, of shape (n_samples,)
        """
        violations = merge_violations(self._cross_validate(x, repaired, groups))
        return self._set_checks(violations, groups, false_alarm_rate)

    def distance(self, x: Array, blank_or_noise: Array | None = None) -> Array:
        """Return 0 for each sample that is in range, and otherwise more the farther out it is.

        The distance is the largest excess over a bound, in margins, plus 1 for each other
        violation.

        Parameters
        ----------
        x : ndarray of shape (n_samples, n_columns)
            The samples as the schema gives them.
        blank_or_noise : ndarray of shape (n_samples,), optional
            For images and text, `BLANK`, `NOISE` or 0 for each sample.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        distance = apply_in_batches(self._batch_distance, x, values_per_row=4 * x.shape[1])
        if blank_or_noise is None:
            return distance
        return distance + np.isin(blank_or_noise, self.flagged_kinds_)

    def state(self) -> State:
        """Return the calibrated checks as named arrays."""
        return super().state() | self.statistics_.state()

    def restore(self, state: State) -> None:
        """Take the arrays that `state()` returned, in place of fitting and calibrating.

        Parameters
        ----------
        state : dict of str to ndarray
            Those arrays.
        """
        super().restore(state)
        self.statistics_ = SampleStatistics()
        self.statistics_.restore(state)

    def _batch_distance(self, x: Array) -> Array:
        measurements = self.statistics_.transform(x[:, self.numeric_columns_].astype(np.float64))
        # `fmax` ignores NaN, so a missing value exceeds no bound.
        outside = np.fmax(self.lower_bounds_ - measurements, measurements - self.upper_bounds_)
        largest_excess = np.fmax(outside / self.margins_, 0).max(axis=1)
        n_new_missing = np.isnan(x[:, self.complete_columns_]).sum(axis=1)
        n_new_categories = (x[:, self.closed_columns_] == UNSEEN).sum(axis=1)
        return largest_excess + (n_new_missing + n_new_categories)

    def _cross_validate(self, x: Array, repaired: Array, groups: Array) -> list[ViolationsByCheck]:
        """Return each fold's violations of the ranges of the other folds."""
        folds = stratified_folds(np.zeros(len(x), int), groups, N_FOLDS, seed=0)
        violations = []
        for fold in np.unique(folds):
            held_out = folds == fold
            others = repaired if held_out.all() else repaired[~held_out]  # one group is one fold
            ranges = FeatureRanges(self.ranges_.schema, self.ranges_.embeddings).fit(others)
            violations.append(ranges.find_violations(x[held_out], np.flatnonzero(held_out)))
        return violations

    def _set_checks(
        self, violations: ViolationsByCheck, groups: Array, false_alarm_rate: float
    ) -> Array:
        """Spend the budget of false alarms on the checks, and return which samples they flag.

        The yes-or-no checks come first, and the margins are widened to fit what is left.
        """
        ranges = self.ranges_
        n_measurements = len(ranges.maximum_)
        n_columns = ranges.schema.n_features
        _, groups = np.unique(groups, return_inverse=True)
        budget = false_alarm_budget(false_alarm_rate, len(groups))
        flagged = np.zeros(len(groups), bool)

        is_checked = {}
        for check, n_positions, max_groups in (
            (Check.CONSTANT_CHANGED, n_measurements, len(groups)),
            (Check.MISSING, n_columns, MAX_MISSING_GROUPS),
            (Check.NEW_CATEGORY, n_columns, len(groups)),
        ):
            entries = violations[check]
            budget_left = budget - flagged.sum()
            is_checked[check] = rarely_violated(
                entries, groups, n_positions, budget_left, max_groups
            )
            flagged[entries.sample[is_checked[check][entries.position]]] = True
        self.complete_columns_ = np.flatnonzero(is_checked[Check.MISSING])
        closed = [column for column in ranges.categories_ if is_checked[Check.NEW_CATEGORY][column]]
        self.closed_columns_ = np.array(closed, int)

        beyond = violations[Check.BEYOND_RANGE]
        flagged[beyond.sample[np.isinf(beyond.excess)]] = True  # these must not widen any margin
        beyond = beyond.select(~flagged[beyond.sample])
        largest_excess = np.zeros(len(groups))
        np.maximum.at(largest_excess, beyond.sample, beyond.excess)
        widening = margin_widening(largest_excess, groups, budget - flagged.sum())
        is_widened = ranges.is_heavy_tailed_ | np.isin(np.arange(n_measurements), beyond.position)
        self._set_bounds(
            widening=np.where(is_widened, widening, 1),
            must_stay_constant=ranges.is_constant_ & is_checked[Check.CONSTANT_CHANGED],
        )

        shares = {BLANK: self.blank_share, NOISE: self.noise_share}
        rare = [kind for kind in shares if shares[kind] <= BLANK_RATE_SHARE * false_alarm_rate]
        self.flagged_kinds_ = np.array(rare, int)
        return flagged | (largest_excess > widening)

    def _set_bounds(self, widening: Array, must_stay_constant: Array) -> None:
        ranges = self.ranges_

        def allowed_excess(margin: Array) -> Array:
            widened = np.minimum(widening * margin, ranges.max_margin_)
            return np.where(must_stay_constant, ranges.rounding_, widened)

        self.lower_bounds_ = ranges.minimum_ - allowed_excess(ranges.margin_below_)
        self.upper_bounds_ = ranges.maximum_ + allowed_excess(ranges.margin_above_)
        self.margins_ = np.minimum(ranges.margin_below_, ranges.margin_above_)


def rarely_violated(
    entries: Violations, groups: Array, n_positions: int, budget: float, max_groups: int
) -> Array:
    """Return the positions whose check can stay on without flagging more samples than `budget`.

    Checks are switched on in the order of how many groups violated them: none, one, and so on up
    to `max_groups`. To count just the violations that were seen would be too hopeful, since a check
    that no held-out sample violated may be violated by a new one. By the Good-Turing estimate, the
    checks that up to c groups violated will flag as many new samples as those with up to c + 1
    flagged here.
    """
    group_position_pairs = np.unique(groups[entries.sample] * n_positions + entries.position)
    n_groups = np.bincount(group_position_pairs % n_positions, minlength=n_positions)
    is_checked = np.zeros(n_positions, bool)
    for count in np.unique(n_groups[n_groups <= max_groups]):
        expected_flags = len(np.unique(entries.sample[n_groups[entries.position] <= count + 1]))
        if expected_flags > budget:
            break
        is_checked = n_groups <= count
    return is_checked


def margin_widening(largest_excess: Array, groups: Array, budget: float) -> float:
    """Return the factor, at least 1, by which margins must widen to flag no more than `budget`.

    A new sample exceeds the k-th largest excess of n independent samples with probability
    k / (n + 1). Dependent samples count as one, so k shrinks with the number of groups.
    """
    n_groups = groups.max() + 1
    k = int(budget * (n_groups + 1) / (len(groups) + 1))
    excess = np.sort(largest_excess)[-k] if k > 0 else SAFETY_FACTOR * largest_excess.max()
    return max(excess, 1)
