"""The scikit-learn classifiers, `compare`, and how results show in a notebook."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from nusa import InputError, Model, NuSAClassifier, OpenSetClassifier, read
from nusa_experiments import compare
from support import mixed_trees, trees

both_classifiers = pytest.mark.parametrize("classifier_class", [NuSAClassifier, OpenSetClassifier])


def reverse_columns(frame):
    return frame.iloc[:, ::-1]


@pytest.mark.parametrize(
    "classifier",
    [
        NuSAClassifier(min_steps=0, epochs=4),
        OpenSetClassifier(),
        OpenSetClassifier(LogisticRegression(), method="mahalanobis"),
    ],
    ids=["nusa", "kernel", "wrapped"],
)
def test_scikit_learns_estimator_checks_pass(classifier):
    results = check_estimator(classifier, on_skip=None)
    n_passed = sum(result["status"] == "passed" for result in results)
    not_passed = {result["check_name"] for result in results if result["status"] != "passed"}
    assert n_passed >= 50
    assert not_passed <= {"check_array_api_input"}


@both_classifiers
def test_a_classifier_at_the_end_of_a_pipeline_flags_the_unknown_iris_species(classifier_class):
    x, y = load_iris(return_X_y=True)
    known = y != 0
    train_x, held_out_x, train_y, held_out_y = train_test_split(
        x[known], y[known], test_size=0.4, random_state=0
    )
    pipeline = make_pipeline(MinMaxScaler(), classifier_class()).fit(train_x, train_y)
    assert pipeline.score(held_out_x, held_out_y) > 0.85

    scaler = pipeline[0]
    classifier = pipeline[-1]
    with pytest.raises(InputError, match="calibrate"):
        classifier.predict_open(scaler.transform(x))

    classifier.calibrate(scaler.transform(held_out_x), false_alarm_rate=0.1)
    labels = classifier.predict_open(scaler.transform(x), outlier=-1)
    flagged = labels == -1
    np.testing.assert_array_equal(labels[~flagged], pipeline.predict(x)[~flagged])
    assert 0 < flagged[known].mean() < 0.25
    assert flagged[~known].mean() > 0.25


@pytest.mark.parametrize(
    ("classifier_class", "method"), [(NuSAClassifier, "nusa"), (OpenSetClassifier, "nusa-auto")]
)
def test_a_pickled_classifier_predicts_as_model_does_range_guard_included(classifier_class, method):
    train, held_out, test = (
        trees(150, columns=8, seed=seed).drop(columns="label") for seed in range(3)
    )
    labels = trees(150).label
    test.iloc[:8] -= 9999 * np.eye(8)  # each of these rows is out of range in one column

    classifier = classifier_class().fit(train, labels)
    # Neither the copies of training samples nor the order of the columns may matter.
    classifier.calibrate(reverse_columns(pd.concat([held_out, train])))
    unpickled = pickle.loads(pickle.dumps(classifier))
    found = unpickled.predict_open(reverse_columns(test), outlier="none")

    expected = Model.fit(train, labels, held_out, method=method).predict(test)
    np.testing.assert_array_equal(found, np.where(expected.outlier, "none", expected.nearest_class))
    assert set(found[:8]) == {"none"}


@both_classifiers
def test_a_missing_label_is_refused(classifier_class):
    frame = trees(150, columns=8)
    with pytest.raises(InputError, match="missing"):
        classifier_class().fit(frame.drop(columns="label").to_numpy(), [np.nan, *frame.label[1:]])


@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingClassifier(max_iter=20),
        LinearSVC(),
        make_pipeline(make_column_transformer(("passthrough", ["a", "c"])), LogisticRegression()),
    ],
)
def test_any_estimator_can_be_wrapped_for_a_mixed_table(estimator):
    train, held_out, test = (mixed_trees(seed=seed) for seed in range(3))
    classifier = OpenSetClassifier(estimator).fit(train.drop(columns="label"), train.label)
    assert classifier.score(reverse_columns(test), test.label) > 0.95
    assert hasattr(classifier, "predict_proba") == hasattr(estimator, "predict_proba")

    def share_flagged(samples):
        return pd.isna(classifier.calibrate(held_out).predict_open(samples)).mean()

    assert share_flagged(test) < 0.12
    assert share_flagged(test.assign(d=test.d + 6)) > 0.9


def test_a_grid_search_can_set_the_method_and_the_estimators_parameters():
    frame = trees()
    search = GridSearchCV(
        OpenSetClassifier(LogisticRegression()),
        {"estimator__C": [1e-9, 1], "method": ["nusa-kernel", "iforest"]},
        scoring="neg_log_loss",
        cv=2,
        error_score="raise",
    )
    search.fit(frame.drop(columns="label"), frame.label)
    assert search.best_estimator_.estimator_.C == 1


# `compare`, and notebooks

TABLE_WITH_MARKUP = trees().replace("ash", "<b>ash")
COMPARE_OPTIONS = {"n_unknown": 1, "methods": ["knn", "nusa-auto", "pca"], "workers": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compare")


@pytest.fixture(scope="module")
def comparison(folder):
    """The result of `compare` on a CSV file, with its run folder at `folder / "run"`."""
    TABLE_WITH_MARKUP.to_csv(folder / "t.csv", index=False)
    return compare(read(folder / "t.csv"), out=folder / "run", **COMPARE_OPTIONS)


def test_compare_returns_the_metrics_that_it_writes(comparison, folder):
    written = pd.read_csv(folder / "run/metrics.csv")
    returned = comparison.metrics.where(comparison.metrics.notna(), np.nan)  # None is read as NaN
    pd.testing.assert_frame_equal(returned, written, check_dtype=False)


def test_compare_ranks_the_methods_by_mean_auroc(comparison, folder):
    means = pd.read_csv(folder / "run/metrics.csv").groupby("method").auroc.mean()
    assert comparison.ranking.auroc.to_dict() == pytest.approx(means.to_dict())
    assert comparison.ranking.auroc.is_monotonic_decreasing
    assert comparison.recommended == "nusa-auto"


def test_compare_gives_the_same_results_for_a_data_frame_as_for_its_file(comparison):
    x = TABLE_WITH_MARKUP.drop(columns="label")
    in_memory = compare(x, TABLE_WITH_MARKUP.label, **COMPARE_OPTIONS)
    pd.testing.assert_series_equal(in_memory.metrics.auroc, comparison.metrics.auroc)


def test_compare_refuses_to_leave_too_few_known_classes():
    with pytest.raises(InputError, match="n_unknown= leaves"):
        compare(TABLE_WITH_MARKUP, label="label", n_unknown=2)


def test_a_comparison_shows_as_a_table_in_a_notebook(comparison):
    assert "<table" in comparison._repr_html_()


def test_a_prediction_shows_in_a_notebook_with_its_index_and_with_markup_escaped():
    model = Model.fit(TABLE_WITH_MARKUP, label="label")
    html = model.predict(TABLE_WITH_MARKUP[2:].set_axis(range(700, 818)))._repr_html_()
    assert "&lt;b&gt;ash" in html
    assert "<th>700</th>" in html
