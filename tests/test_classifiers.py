"""The classifiers for scikit-learn, and `compare`."""

import pickle
from collections import Counter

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

import nusa
from nusa import InputError, Model, NuSAClassifier, OpenSetClassifier
from nusa_experiments import compare
from support import mixed_trees, trees


@pytest.mark.parametrize(
    "classifier",
    [
        NuSAClassifier(min_steps=0, epochs=4),
        OpenSetClassifier(),
        OpenSetClassifier(LogisticRegression(), method="mahalanobis"),
    ],
    ids=["nusa", "kernel", "wrapped"],
)
def test_scikit_learns_checks_pass(classifier):
    results = check_estimator(classifier, on_skip=None)
    assert Counter(result["status"] for result in results)["passed"] >= 50
    skipped = {result["check_name"] for result in results if result["status"] != "passed"}
    assert skipped <= {"check_array_api_input"}


@pytest.mark.parametrize("cls", [NuSAClassifier, OpenSetClassifier])
def test_the_last_step_of_a_pipeline_on_iris_with_one_species_unknown(cls):
    x, y = load_iris(return_X_y=True)
    train_x, held_x, train_y, held_y = train_test_split(
        x[50:], y[50:], test_size=0.4, random_state=0
    )
    pipeline = make_pipeline(MinMaxScaler(), cls()).fit(train_x, train_y)
    assert pipeline.score(held_x, held_y) > 0.85
    scale, classifier = pipeline[0].transform, pipeline[-1]
    with pytest.raises(InputError, match="calibrate"):
        classifier.predict_open(scale(x))
    labels = classifier.calibrate(scale(held_x), 0.1).predict_open(scale(x), outlier=-1)
    np.testing.assert_array_equal(labels, np.where(labels == -1, -1, pipeline.predict(x)))
    assert 0 < (labels[50:] == -1).mean() < 0.25 < (labels[:50] == -1).mean()


@pytest.mark.parametrize("cls", [NuSAClassifier, OpenSetClassifier])
def test_a_classifier_is_the_model_of_the_same_rows_with_its_guard(cls):
    train, held, new = (trees(150, 8, seed).drop(columns="label") for seed in range(3))
    new.iloc[:8] += np.diag(np.full(8, -9999))
    labels = trees(150).label
    classifier = cls().fit(train, labels).calibrate(pd.concat([held, train]).iloc[:, ::-1])
    found = pickle.loads(pickle.dumps(classifier)).predict_open(new.iloc[:, ::-1], "none")
    method = "nusa" if cls is NuSAClassifier else "nusa-kernel"
    expected = Model.fit(train, labels, held, method=method).predict(new)
    np.testing.assert_array_equal(found, np.where(expected.outlier, "none", expected.nearest_class))
    assert set(found[:8]) == {"none"}
    with pytest.raises(InputError, match="missing"):
        cls().fit(train.to_numpy(), [np.nan, *labels[1:]])


@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingClassifier(max_iter=20),
        LinearSVC(),
        make_pipeline(make_column_transformer(("passthrough", ["a", "c"])), LogisticRegression()),
    ],
)
def test_any_classifier_gives_the_classes_of_a_mixed_table(estimator):
    train, held, new = (mixed_trees(seed=seed) for seed in range(3))
    classifier = OpenSetClassifier(estimator).fit(train.drop(columns="label"), train.label)
    assert classifier.score(new.iloc[:, ::-1], new.label) > 0.95
    assert hasattr(classifier, "predict_proba") == hasattr(estimator, "predict_proba")
    strangers = new.assign(d=new.d + 6)
    refused = [pd.isna(classifier.calibrate(held).predict_open(x)).mean() for x in (new, strangers)]
    assert refused[0] < 0.12 < 0.9 < refused[1]


def test_a_search_reaches_the_estimator_and_the_method():
    frame, classifier = trees(), OpenSetClassifier(LogisticRegression())
    grid = {"estimator__C": [1e-9, 1], "method": ["nusa-kernel", "iforest"]}
    search = GridSearchCV(classifier, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    best = search.fit(frame.drop(columns="label"), frame.label).best_estimator_
    assert best.estimator_.C == 1


def test_compare_is_run_and_its_results_show_in_a_notebook():
    frame = trees().replace("ash", "<b>ash")
    frame.to_csv("t.csv", index=False)
    options = {"n_unknown": 1, "methods": ["knn", "nusa-kernel", "pca"], "workers": 1}
    study = compare(nusa.read("t.csv"), out="run", **options)
    written = pd.read_csv("run/metrics.csv")
    pd.testing.assert_frame_equal(study.metrics, written, check_dtype=False)
    means = written.groupby("method").auroc.mean()
    assert study.ranking.auroc.to_dict() == pytest.approx(means.to_dict())
    assert (study.recommended, study.ranking.auroc.is_monotonic_decreasing) == ("nusa-kernel", True)
    in_memory = compare(frame.drop(columns="label"), frame.label, **options)
    pd.testing.assert_series_equal(in_memory.metrics.auroc, study.metrics.auroc)
    assert "<table" in study._repr_html_()
    shown = (
        Model.fit(frame, label="label").predict(frame[2:].set_axis(range(700, 818)))._repr_html_()
    )
    assert ("&lt;b&gt;ash" in shown, "<th>700</th>" in shown) == (True, True)
    with pytest.raises(InputError, match="n_unknown= leaves"):
        compare(frame, label="label", n_unknown=2)
