"""The advice and the conclusion follow the evidence, and missing intervals have their reason."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import advice_errors
from interval_coverage import Design, simulate
from nusa import read
from nusa.detectors.auto.penalties import LinearRelationsPenalty
from nusa.detectors.registry import DEFAULT_METHOD
from nusa_experiments import compare
from nusa_experiments.evaluation.advice import advise
from nusa_experiments.report.tables import comparison_table, ood_table, ranking_table
from support import blobs, load_ranking, save_features, study

ONE_UNKNOWN_CLASS = advice_errors.Design(class_sizes=(300,) * 3, known=(0, 1))
BETTER_RIVAL = advice_errors.RIVALS[0]


def csv_header(table):
    return next(csv.reader(io.StringIO(table.to_csv())))


# The advice


@pytest.fixture
def meters(monkeypatch):
    """A table whose last column is the sum of the others, except in the rows labelled leak.

    The default is made blind to that, so that `mahalanobis` is far better at finding the leak.
    """
    monkeypatch.setattr(LinearRelationsPenalty, "fit_if_any", lambda _: None)
    rng = np.random.default_rng(0)
    labels = np.resize(["low", "mid", "high", "leak"], 600)
    x = rng.normal(size=(600, 10))
    x[:, 0] += np.where(labels == "low", -2, 0) + np.where(labels == "high", 20, 0)
    total = x.sum(axis=1) + rng.normal(0, 0.02, 600) + 0.5 * (labels == "leak")
    frame = pd.DataFrame(x).add_prefix("meter ").assign(total=total, label=labels)
    frame.sample(frac=1, random_state=0).to_csv("meters.csv", index=False)
    return read("meters.csv", outlier_label="leak")


def test_a_method_that_is_far_better_on_one_ood_set_is_recommended(meters):
    comparison = compare(meters, methods=[DEFAULT_METHOD, "mahalanobis"], workers=1)
    assert comparison.recommended == "mahalanobis"
    assert "One OOD set cannot show whether that would hold" in comparison.advice


def test_the_advice_names_a_far_better_method_for_an_ood_set_that_is_not_ranked(meters):
    comparison = compare(
        meters,
        methods=[DEFAULT_METHOD, "mahalanobis"],
        unknown="high",
        workers=1,
    )
    assert comparison.recommended == DEFAULT_METHOD
    assert "OOD set leak. For such outliers consider mahalanobis" in comparison.advice


@pytest.mark.parametrize(
    "design",
    [
        pytest.param(ONE_UNKNOWN_CLASS, id="one unknown class"),
        pytest.param(
            advice_errors.Design(class_sizes=(100,) * 4, known=(0, 1), class_sd=0.3),
            id="two unknown classes that differ",
        ),
        pytest.param(
            advice_errors.Design(class_sizes=(300,) * 3, known=(0, 1), n_seeds=2, seed_sd=0.2),
            id="two seeds that differ",
        ),
    ],
)
def test_a_far_better_method_is_recommended_from_one_class_split(design):
    assert advise(advice_errors.simulate(design, trial=0, lead=0.2)).method == BETTER_RIVAL


def test_a_far_better_method_is_recommended_on_dependent_samples():
    ranking = advice_errors.simulate(ONE_UNKNOWN_CLASS, trial=0, lead=0.2)
    ranking.study.description.dependent_samples = True
    assert advise(ranking).method == BETTER_RIVAL
    assert "count 4 of them as one" in ranking.conclusion()


def test_a_small_lead_on_many_samples_is_followed():
    design = advice_errors.Design(class_sizes=(5000,) * 3, known=(0, 1))
    assert advise(advice_errors.simulate(design, trial=0, lead=0.03)).method == BETTER_RIVAL


@pytest.mark.parametrize("title", advice_errors.DESIGNS)
def test_methods_that_differ_by_noise_alone_leave_the_default_in_place(title):
    assert advice_errors.count_departures(advice_errors.DESIGNS[title], n_trials=20) <= 2


# The conclusion


def test_the_conclusion_says_first_what_holds_on_these_classes():
    conclusion = advice_errors.simulate(ONE_UNKNOWN_CLASS, trial=0, lead=0.15).conclusion()
    assert conclusion.endswith(
        f"On these classes, {BETTER_RIVAL} is significantly better than every other method. "
        "One unknown class cannot show whether that would hold for other classes."
    )


def test_a_lead_on_all_of_many_classes_is_said_to_hold_for_others():
    design = advice_errors.Design(class_sizes=(50,) * 10)
    conclusion = advice_errors.simulate(design, trial=0, lead=0.2).conclusion()
    assert conclusion.endswith("That should hold for other classes too.")


@pytest.mark.parametrize(
    "design",
    [
        Design(n_classes=4, n_known=2, n_splits=1, samples_per_class=50, resampled=("samples",)),
        Design(n_classes=7, n_known=5, n_splits=21, samples_per_class=10, resampled=("classes",)),
    ],
)
def test_of_two_methods_one_is_significantly_better_if_the_interval_excludes_zero(design):
    rankings = [simulate(design, trial, skill_difference=0.7) for trial in range(10)]
    clear = [ranking for ranking in rankings if ranking.difference("a", "b").low > 0]
    assert clear
    for ranking in clear:
        assert "On these classes, a is significantly better than b." in ranking.conclusion()


def test_wins_are_counted(features):
    results = study(features, methods="knn,pca", n_known=4, first=4)
    auroc = pd.Series({job: result.evaluation.metrics["auroc"] for job, result in results.items()})
    by_method = auroc.droplevel(2).unstack()
    first, second = by_method.mean().sort_values(ascending=False).index
    n_wins = (by_method[first] > by_method[second]).sum()
    assert f"beats on {n_wins} of the 4 class splits" in load_ranking().conclusion()


# Intervals


def test_a_default_run_on_77_classes_has_intervals():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(77 * 15) % 77)
    x = rng.normal(size=(77, 6))[labels] + rng.normal(0, 0.5, (len(labels), 6))
    frame = pd.DataFrame(x).add_prefix("x").assign(label=[f"kind {label}" for label in labels])
    frame.to_csv("kinds.csv", index=False)
    study("kinds.csv", methods="knn,pca")
    ranking = load_ranking()
    estimate = ranking.estimate("knn")
    assert estimate.value - 0.1 < estimate.low < estimate.high < estimate.value + 0.1
    assert ranking.difference("knn", "pca").low > 0


@pytest.mark.parametrize(
    ("n_classes", "n_known", "n_splits", "reason"),
    [
        (4, 2, 6, "5 classes, and the data has 4"),
        (8, 7, 8, "8 of the 8 class splits have fewer"),
        (10, 5, 3, "10 class splits or more, and the run has 3"),
        (40, 38, 20, "known in some class splits and unknown in others"),
        (4, 2, 1, "20 unknown samples, and there are 10 and 10"),
    ],
)
def test_a_run_without_intervals_says_what_it_lacks(n_classes, n_known, n_splits, reason):
    design = Design(
        n_classes=n_classes,
        n_known=n_known,
        n_splits=n_splits,
        samples_per_class=5,
        resampled=("classes",),
    )
    assert reason in simulate(design, trial=0).interval_estimator.caption


def test_one_named_class_split_of_dependent_samples_is_not_told_to_name_one():
    ranking = advice_errors.simulate(ONE_UNKNOWN_CLASS, trial=0)
    ranking.study.description.dependent_samples = True
    assert "groups or time blocks" in ranking.interval_estimator.caption
    assert "--known" not in ranking.interval_estimator.caption


def test_seeds_that_change_nothing_are_not_said_to_give_intervals(features):
    study(features, methods="knn", n_known=4, repeats=3)
    assert "no result varied over the seeds" in ranking_table(load_ranking(), None).caption


# Columns of a CSV


def test_studies_with_the_same_title_keep_their_columns_in_csv(features):
    study(features, "a", methods="knn", known=["0,1"])
    study(features, "b", methods="knn", known=["2,3"])
    studies = [load_ranking("a").study, load_ranking("b").study]
    for each in studies:
        each.title = "method"
    assert csv_header(comparison_table(studies)) == ["method", "method (2)", "method (3)"]


def test_an_ood_set_named_mean_keeps_its_columns_in_csv():
    features = save_features("f.npz", blobs())
    near = blobs(seed=1)["test_x"]
    compare(features, outside={"Mean": near, "far": near + 50}, methods="pca", workers=1, out="run")
    row = pd.read_csv(io.StringIO(ood_table(load_ranking()).to_csv())).iloc[0]
    expected = (row["auroc Mean (OOD set)"] + row["auroc far"]) / 2
    assert row["auroc Mean"] == pytest.approx(expected, abs=1e-5)
