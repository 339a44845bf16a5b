"""What every method must do, whichever way it is reached."""

import numpy as np
import pandas as pd
import pytest
import torch

from nusa import InputError, Model, OpenSetPipeline, make_detector
from nusa.detectors.base import Classifies
from nusa.detectors.registry import METHODS
from support import QUICK, SAVABLE, STUDY_METHODS, blobs, save_features, study

DATA = blobs()
X, Y, QUERIES = DATA["train_x"], DATA["train_y"], DATA["test_x"]
every_method = pytest.mark.parametrize("name", METHODS)
savable = pytest.mark.parametrize("name", SAVABLE)


def quick(name):
    network = "hidden" in make_detector(name).Parameters.model_fields
    return {"min_steps": 200} if network else QUICK.get(name, {})


def fitted(name, x=X, y=Y, seed=0):
    y = np.asarray(y) == np.max(y) if name == "knn-ratio" else y
    return make_detector(name, seed=seed, **quick(name)).fit(x, y)


def model(name, x=X, y=Y, held=DATA["val_x"]):
    return Model.fit(x, y, held, method=name, parameters=quick(name), outliers=x[:30] + 2)


@every_method
def test_the_seed_matters_just_where_it_should_and_global_generators_are_left_alone(name):
    before = np.random.get_state()[1].copy(), torch.get_rng_state()
    first, again, other = (fitted(name, seed=s).outlier_score(QUERIES) for s in (1, np.int64(1), 2))
    np.testing.assert_array_equal(first, again)
    if name not in ("mcd", "pca"):  # one may find the same optimum, one draws only on wide data
        assert np.array_equal(first, other) != make_detector(name).stochastic
    assert np.array_equal(before[0], np.random.get_state()[1])
    assert torch.equal(before[1], torch.get_rng_state())


@pytest.mark.parametrize("name", ["mcd", "pca"])
def test_the_seed_reaches_pyod(name):
    assert make_detector(name, seed=7).build().random_state == 7


@every_method
def test_columns_are_matched_by_name_and_another_width_is_refused(name):
    train, new = (pd.DataFrame(rows).add_prefix("c") for rows in (X, QUERIES))
    detector = fitted(name, train)
    expected = detector.outlier_score(QUERIES)
    np.testing.assert_allclose(detector.outlier_score(new.iloc[:, ::-1]), expected, atol=1e-12)
    for bad in (
        QUERIES[:, 1:],
        np.c_[QUERIES, QUERIES],
        QUERIES[0],
        new.iloc[:, 1:],
        QUERIES * np.nan,
    ):
        with pytest.raises(InputError):
            detector.outlier_score(bad)


@pytest.mark.parametrize("name", STUDY_METHODS)
def test_any_labels_work_and_a_missing_one_does_not(name):
    plain = fitted(name)
    for labels in (np.arange(1, 6), np.array([-7, 0, 3, 50, 999]), np.array(list("abcde"))):
        detector = fitted(name, y=labels[Y])
        np.testing.assert_array_equal(detector.outlier_score(QUERIES), plain.outlier_score(QUERIES))
        if isinstance(detector, Classifies):
            np.testing.assert_array_equal(detector.predict(QUERIES), labels[plain.predict(QUERIES)])
    with pytest.raises(InputError, match="missing"):
        fitted(name, y=np.where(Y == 2, np.nan, Y))


AWKWARD = {
    "constant": lambda x: np.c_[x, np.full(len(x), 3.0)],
    "dependent": lambda x: np.c_[x, x[:, 0] + x[:, 1], x[:, 2]],
}


@pytest.mark.filterwarnings("ignore:The covariance matrix", "ignore:Determinant has")
@every_method
@pytest.mark.parametrize("case", [*AWKWARD, "duplicates"])
def test_awkward_columns_and_rows_give_finite_scores_that_still_rank(name, case):
    if case == "duplicates":
        rows = np.r_[np.arange(len(X)), np.repeat(np.arange(4), 25)]
        scores = fitted(name, X[rows], Y[rows]).outlier_score(QUERIES)
    else:
        scores = fitted(name, AWKWARD[case](X)).outlier_score(AWKWARD[case](QUERIES))
    assert np.isfinite(scores).all()
    assert len(np.unique(scores)) > (1 if name == "knn-ratio" else 0.9 * len(scores))
    if not make_detector(name).stochastic:  # another width is another draw for the others
        plain = fitted(name).outlier_score(QUERIES)
        assert pd.Series(scores).corr(pd.Series(plain), method="spearman") > 0.5


@savable
def test_a_method_scores_and_classifies_the_same_after_saving_and_loading(name):
    # `Model.fit` returns a pipeline that is already rebuilt from its stored state, so the one to
    # compare with is fitted here.
    pipeline = OpenSetPipeline(detector=make_detector(name, **quick(name)))
    pipeline.fit(X, Y, outliers=X[:30] + 2).calibrate(DATA["val_x"])
    Model(list(range(5)), pipeline, embedder=None, profile=None, metadata={}).save("m.safetensors")
    loaded = Model.load("m.safetensors").pipeline

    queries = np.concatenate([QUERIES, QUERIES + 2, 30 * QUERIES])
    np.testing.assert_allclose(
        loaded.outlier_score(queries), pipeline.outlier_score(queries), rtol=1e-9, atol=1e-12
    )
    pd.testing.assert_frame_equal(
        loaded.predict(queries).to_frame(), pipeline.predict(queries).to_frame(), rtol=1e-9
    )


@savable
def test_a_saved_model_gives_the_same_answers_whatever_rows_surround_a_row(name):
    (made := model(name)).save("m.safetensors")
    loaded, whole = Model.load("m.safetensors"), made.predict(QUERIES)
    pd.testing.assert_frame_equal(
        loaded.predict(QUERIES).to_frame(), whole.to_frame(), check_exact=True
    )
    singly = [loaded.predict(row[None]) for row in QUERIES[:25]]
    np.testing.assert_allclose([one.score[0] for one in singly], whole.score[:25], atol=1e-8)
    np.testing.assert_array_equal([one.p_value[0] for one in singly], whole.p_value[:25])
    assert (whole.nearest_class == DATA["test_y"]).mean() > 0.85
    order = np.argsort(whole.score)
    assert (np.diff(whole.p_value[order]) <= 0).all()
    np.testing.assert_array_equal(whole.outlier, whole.p_value <= 0.05)


@savable
def test_a_far_row_is_an_outlier_with_the_smallest_p_value(name):
    def widened(x):
        return np.c_[x + 10, np.zeros(len(x))]

    made = model(name, widened(X), held=widened(DATA["val_x"][:19]))
    row = widened(QUERIES[:1])
    one_cell = [row + sign * 9999 * np.eye(13)[c] for c in range(13) for sign in (1, -1)]
    far = np.concatenate([*one_cell, row * 1000, row * 0, row + np.eye(13)[12], row * 1e15])
    found = made.predict(far)
    assert found.outlier.all()
    assert set(found.p_value) == {1 / 20}
    assert found.score.min() > made.calibrator.overall_threshold_.scores.max()


@savable
def test_fresh_known_rows_are_flagged_at_the_rate_asked_for(name):
    data = blobs(rows=(40, 400, 600), seed=3)
    found = model(name, data["train_x"], data["train_y"], data["val_x"]).predict(data["test_x"])
    assert (0 if name == "knn-ratio" else 0.032) <= found.outlier.mean() <= 0.068  # 3 errors


@pytest.mark.parametrize("scale", ["auto", "standard"])
def test_run_fit_and_model_fit_make_the_same_detector(nusa, scale):
    path, shared = save_features("f.npz", DATA), [m for m in SAVABLE if m in STUDY_METHODS]
    known = [1, 2, 4]
    results = study(path, methods=shared, known=["1,2,4"], scale=scale, seed=5, parameters={})
    assert len(results) == len(SAVABLE) - 1
    train, held = (np.isin(DATA[f"{part}_y"], known) for part in ("train", "val"))
    for job, result in results.items():
        words = "--method", job.method, "--known", "1,2,4", "--scale", scale, "--seed", 5
        assert nusa("fit", "--features", path, *words, "--out", "m.safetensors")[0] == 0
        options = {"method": job.method, "seed": 5}
        models = [Model.load("m.safetensors"), Model.fit(path, known=known, scale=scale, **options)]
        if scale == "standard":  # bare arrays do not say that they are embeddings
            models.append(Model.fit(X[train], Y[train], DATA["val_x"][held], **options))
        for made in models:
            scores = made.pipeline.outlier_score(QUERIES)
            np.testing.assert_allclose(scores, result.scores, 1e-7, 1e-7, err_msg=job.method)
