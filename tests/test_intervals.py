"""The report's confidence intervals, on simulated studies."""

import numpy as np
import pytest

from interval_coverage import DESIGNS, Design, coverage, simulate
from nusa_experiments.evaluation.intervals import NoIntervals

Z_95 = 1.959964


@pytest.mark.parametrize("title", list(DESIGNS)[1:])  # the first is a larger form of the second
def test_intervals_cover_the_true_value(title):
    design = DESIGNS[title]
    shares = coverage(design, n_trials=150)
    assert shares["auroc"] >= 0.9
    assert shares["difference"] >= 0.9
    if "classes" not in design.resampled:  # only the jackknife may be conservative
        assert shares["auroc"] + shares["difference"] < 1.99


def test_the_jackknife_is_far_wider_than_the_standard_error_over_class_splits():
    design = Design(
        n_classes=10, n_known=5, n_splits=252, samples_per_class=20, resampled=("classes",)
    )
    ranking = simulate(design, trial=0)
    estimate = ranking.estimate("a")
    auroc = ranking.study.metric_by_split("a", ranking.splits, "auroc")
    naive_half_width = Z_95 * auroc.std() / np.sqrt(252)
    assert estimate.high - estimate.value > 4 * naive_half_width


def test_delongs_interval_matches_its_definition_over_all_pairs():
    design = Design(
        n_classes=4, n_known=2, n_splits=1, samples_per_class=30, resampled=("samples",)
    )
    ranking = simulate(design, trial=0)
    [split] = ranking.splits
    is_unknown = ranking.study.unknown_mask(split)

    def correctly_ordered_pairs(method):
        [scores] = ranking.study.raw_scores(method, split)
        return (scores[is_unknown, None] > scores[~is_unknown]).astype(float)

    pairs = correctly_ordered_pairs("a") - correctly_ordered_pairs("b")
    variance = pairs.mean(axis=0).var(ddof=1) / 60 + pairs.mean(axis=1).var(ddof=1) / 60
    difference = ranking.difference("a", "b")
    assert difference.value == pytest.approx(pairs.mean())
    assert difference.high == pytest.approx(pairs.mean() + Z_95 * np.sqrt(variance))


@pytest.mark.parametrize(
    ("n_classes", "n_known", "n_splits", "n_seeds"),
    [
        pytest.param(4, 2, 6, 1, id="few classes"),
        pytest.param(8, 7, 8, 1, id="one unknown class"),
        pytest.param(10, 5, 3, 2, id="few class splits and seeds"),
        pytest.param(4, 2, 1, 1, id="few samples"),
    ],
)
def test_too_few_results_give_no_interval(n_classes, n_known, n_splits, n_seeds):
    design = Design(
        n_classes=n_classes,
        n_known=n_known,
        n_splits=n_splits,
        n_seeds=n_seeds,
        samples_per_class=5,
        resampled=("classes",),
    )
    ranking = simulate(design, trial=0)
    assert isinstance(ranking.interval_estimator, NoIntervals)
    assert ranking.estimate("a").low is None
