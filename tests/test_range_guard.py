"""The range guard's bounds and its budget of false alarms, against values worked out by hand."""

import numpy as np
import pytest

from nusa import RangeGuard
from nusa.calibration.calibrator import ConformalCalibrator, RawScores
from nusa.preprocessing.schema import Schema

RATE = 0.05
GRID = np.linspace(0, 100, 101)  # its central 98% run from 1 to 99


def calibrated_guard(train, held_out):
    """Return a range guard whose only evidence is `held_out`, with all samples independent."""
    guard = RangeGuard(cv_samples=0)
    guard.fit(train, np.arange(len(train)), Schema.for_array(train.shape[1]), embeddings=False)
    return guard.calibrate(held_out, np.arange(len(held_out)), RATE)


def ordinary_samples(n_samples, n_columns):
    return np.random.default_rng(n_samples).uniform(0, 100, (n_samples, n_columns))


def test_one_extreme_value_widens_the_margin_only_on_its_own_side():
    train = np.r_[GRID[:-1], 1000][:, None]
    guard = calibrated_guard(train, held_out=train)
    assert guard.lower_bounds_[0] == pytest.approx(0 - 98)  # the width of the central 98%
    assert guard.upper_bounds_[0] == pytest.approx(1000 + 950)  # from the median to the maximum


def test_the_training_mean_is_in_range_even_if_no_sample_is_near_it():
    train = np.random.default_rng(0).choice([-1.0, 1.0], (200, 30))
    guard = calibrated_guard(train, held_out=train)
    assert guard.distance(train.mean(axis=0, keepdims=True)).tolist() == [0]


@pytest.mark.parametrize(("n_missing", "checked"), [(2, [0, 1, 2, 3, 4]), (3, [])])
def test_columns_with_one_missing_value_count_against_the_complete_columns(n_missing, checked):
    # By the Good-Turing estimate, new samples will have `n_missing` in the complete columns too.
    held_out = ordinary_samples(249, 5)  # the budget is 2.5 samples
    held_out[range(n_missing), range(n_missing)] = np.nan
    guard = calibrated_guard(ordinary_samples(200, 5), held_out)
    assert guard.complete_columns_.tolist() == checked


def test_the_margins_get_only_the_budget_that_the_other_checks_leave():
    train = np.column_stack([GRID, ordinary_samples(101, 20)])
    held_out = ordinary_samples(449, 21)  # the budget is 4.5 samples
    held_out[[0, 1], 1] = np.nan  # these two leave 2.5
    held_out[[2, 3, 4, 5], 0] = 100 + 98 * np.array([5, 4, 3, 2])  # margins beyond the maximum
    guard = calibrated_guard(train, held_out)
    assert guard.upper_bounds_[0] == pytest.approx(100 + 98 * 4)  # at the second largest


def test_the_calibration_samples_farthest_out_of_range_take_the_top_ranks():
    scores = np.arange(249.0)  # the budget is 2.5 samples
    guard_distance = np.zeros(249)
    guard_distance[[10, 20, 30]] = [3, 1, 2]
    held_out = RawScores(score=scores, predicted=np.zeros(249, int), guard_distance=guard_distance)
    calibrator = ConformalCalibrator(RATE).fit(held_out, n_classes=1)
    is_highest = calibrator.overall_threshold_.scores == scores.max()
    assert np.flatnonzero(is_highest).tolist() == [10, 30, 248]
