import numpy as np
import pytest

from interval_coverage import DESIGNS, coverage, simulate
from nusa_experiments.evaluation import intervals


@pytest.mark.parametrize("title", list(DESIGNS)[1:])
def test_intervals_cover_the_truth_in_simulation(title):
    shares = coverage(DESIGNS[title], 150)
    assert shares["auroc"] >= 0.9
    assert shares["difference"] >= 0.9
    if not title.startswith("classes"):  # only the jackknife is allowed to be cautious
        assert shares["auroc"] + shares["difference"] < 1.99


def test_the_jackknife_is_far_wider_than_an_error_over_splits():
    ranking = simulate((10, 5, 252, 1, 20, "classes"), 0)
    estimate, values = ranking.estimate("a"), ranking.study.values("a", ranking.splits, "auroc")
    assert estimate.high - estimate.value > 4 * 1.96 * values.std() / np.sqrt(252)


def test_delongs_variance_by_its_definition():
    ranking = simulate((4, 2, 1, 1, 30, "rows"), 0)
    [split] = ranking.splits
    unknown = ranking.study.unknown_rows(split)
    a, b = (ranking.study.raw_scores(method, split)[0] for method in "ab")
    wins = 1.0 * (a[unknown, None] > a[~unknown]) - (b[unknown, None] > b[~unknown])
    error = np.sqrt(wins.mean(0).var(ddof=1) / 60 + wins.mean(1).var(ddof=1) / 60)
    gap = ranking.difference("a", "b")
    assert (gap.value, gap.high) == pytest.approx((wins.mean(), wins.mean() + 1.959964 * error))


@pytest.mark.parametrize("design", [(4, 2, 6, 1), (8, 7, 8, 1), (10, 5, 3, 2), (4, 2, 1, 1)])
def test_too_little_gives_no_interval(design):
    ranking = simulate((*design, 5, "classes"), 0)
    assert isinstance(ranking.intervals, intervals.NoIntervals)
    assert ranking.estimate("a").low is None
