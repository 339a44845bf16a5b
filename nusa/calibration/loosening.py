"""Loosen a calibrated range guard, as far as recent known samples need.

Only the range guard's stored state is read, so this works on a loaded model. No check is tightened:
what the training samples allowed stays allowed, however few the recent samples are.
"""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from nusa.calibration.feature_ranges import Violations, nearest_quantiles
from nusa.calibration.range_guard import (
    MAX_MISSING_GROUPS,
    RangeGuard,
    false_alarm_budget,
    margin_widening,
    rarely_violated,
)
from nusa.data.batch import Batch
from nusa.io.images import BLANK, NOISE
from nusa.preprocessing.corrupt_cells import CorruptCells
from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.support.arrays import Array, apply_in_batches

# A bound follows this central part of the recent values, so that a few wild ones cannot move it.
CENTRAL_QUANTILES = [0.05, 0.95]
MAX_WIDENING = 60  # in margins; for a Gaussian about 300 deviations, as in `FeatureRanges`


class RecalibratedGuard(NamedTuple):
    """A range guard, and what it makes of the recent samples that it was set from."""

    guard: RangeGuard
    distance: Array  # above 0 for those that are out of range
    is_far_out: Array  # those that no bound may be moved to take in


def recalibrate_guard(
    guard: RangeGuard | None,
    recent: Batch,
    groups: Array,
    false_alarm_rate: float,
    *,
    schema: Schema,
    embeddings: bool,
) -> RecalibratedGuard:
    """Return a range guard that flags no more of the recent samples than its budget allows.

    That is a loosened copy of `guard`. If there is none, the samples stand in for training samples.
    `groups` has an integer from 0 for each sample, the same for dependent ones.
    """
    x = recent.x.astype(np.float64, copy=False)
    kinds = recent.blank_or_noise
    if guard is not None:
        return _loosen(guard, x, groups, false_alarm_rate, kinds)
    shares = [1.0 if kinds is None else float((kinds == kind).mean()) for kind in (BLANK, NOISE)]
    repaired = CorruptCells().fit(x, np.zeros(len(x), int), schema, embeddings).repair(x)
    guard = RangeGuard(0, *shares).fit(x, groups, schema, embeddings, repaired)
    flags = guard.calibrate_out_of_fold(x, repaired, groups, false_alarm_rate)
    return RecalibratedGuard(guard, flags.astype(float), is_far_out=np.zeros(len(x), bool))


def _loosen(
    guard: RangeGuard,
    x: Array,
    groups: Array,
    false_alarm_rate: float,
    blank_or_noise: Array | None,
) -> RecalibratedGuard:
    """Keep the checks that the samples rarely violate, and loosen the others.

    A check of missing values, new categories or blank images is switched off. A bound moves out
    to a margin beyond the central 90% of the recent values, and farther if their tail needs it.
    """
    guard = deepcopy(guard)
    budget = _Budget(groups, false_alarm_budget(false_alarm_rate, len(x)))
    if blank_or_noise is not None:
        is_kept = budget.spend_on(blank_or_noise[:, None] == guard.flagged_kinds_)
        guard.flagged_kinds_ = guard.flagged_kinds_[is_kept]
    is_kept = budget.spend_on(np.isnan(x[:, guard.complete_columns_]), MAX_MISSING_GROUPS)
    guard.complete_columns_ = guard.complete_columns_[is_kept]
    is_kept = budget.spend_on(x[:, guard.closed_columns_] == UNSEEN)
    guard.closed_columns_ = guard.closed_columns_[is_kept]
    is_far_out = _move_bounds(guard, x, budget)
    return RecalibratedGuard(guard, guard.distance(x, blank_or_noise), is_far_out)


class _Budget:
    """The number of samples that the range guard may flag, and those that it flags so far."""

    def __init__(self, groups: Array, total: float) -> None:
        self.groups = groups
        self.total = total
        self.flagged = np.zeros(len(groups), bool)

    @property
    def left(self) -> float:
        return self.total - self.flagged.sum()

    def spend_on(self, violates: Array, max_groups: int | None = None) -> Array:
        """Return which checks can stay as they are, given which samples violate each."""
        samples, checks = np.nonzero(violates)
        entries = Violations(sample=samples, position=checks, excess=np.ones(len(samples)))
        n_checks = violates.shape[1]
        is_kept = rarely_violated(
            entries, self.groups, n_checks, self.left, max_groups or len(self.groups)
        )
        # The training samples vouch for the checks that were never violated. One stray sample is
        # no evidence against those, even where the budget is less than one sample.
        n_violations = violates.sum(axis=0)
        if violates[:, n_violations == 1].any(axis=1).sum() <= 1:
            is_kept |= n_violations == 0
        self.flagged |= violates[:, is_kept].any(axis=1)
        return is_kept


def _move_bounds(guard: RangeGuard, x: Array, budget: _Budget) -> Array:
    """Move the bounds that too many samples exceed, and return the samples that are too far out."""
    numbers = x[:, guard.numeric_columns_]
    measurements = apply_in_batches(guard.statistics_.transform, numbers, 4 * x.shape[1])
    low, high = nearest_quantiles(measurements, CENTRAL_QUANTILES)

    # A lower bound is an upper bound on the negated values, so that each side is one check.
    values = np.hstack([-measurements, measurements])
    bounds = np.concatenate([-guard.lower_bounds_, guard.upper_bounds_])
    edges = np.concatenate([-low, high])
    margins = np.tile(np.fmax(high - low, guard.margins_), 2)

    exceeds = values > bounds
    must_move = ~budget.spend_on(exceeds)
    excess = np.where(exceeds & must_move, (values - edges) / margins, 0)
    largest_excess = excess.max(axis=1)
    is_far_out = largest_excess > MAX_WIDENING
    is_ignored = is_far_out | budget.flagged
    widening = margin_widening(np.where(is_ignored, 0, largest_excess), budget.groups, budget.left)
    has_tail = (excess[~is_ignored] > 0).any(axis=0)
    moved = edges + margins * np.where(has_tail, min(widening, MAX_WIDENING), 1)

    negated_lower, guard.upper_bounds_ = np.split(
        np.where(must_move, np.fmax(bounds, moved), bounds), 2
    )
    guard.lower_bounds_ = -negated_lower
    return is_far_out
