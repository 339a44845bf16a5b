"""What every method must do. These tests run over the registry, so a new method gets them too."""

import numpy as np
import pandas as pd
import pytest
import torch

from nusa import InputError, Model, OpenSetPipeline, make_detector
from nusa.detectors.base import Classifies
from nusa.detectors.registry import METHODS
from support import QUICK_PARAMETERS, SAVABLE, STUDY_METHODS, blobs, save_features, study, succeeded

DATA = blobs()
X, Y = DATA["train_x"], DATA["train_y"]
HELD_OUT, QUERIES = DATA["val_x"], DATA["test_x"]

every_method = pytest.mark.parametrize("name", METHODS)
every_savable_method = pytest.mark.parametrize("name", SAVABLE)
# MCD warns of singular covariance matrices, which some tests give it on purpose.
allow_singular_covariance = pytest.mark.filterwarnings(
    "ignore:The covariance matrix", "ignore:Determinant has"
)


def quick_parameters(name):
    trains_a_network = "hidden" in make_detector(name).Parameters.model_fields
    return {"min_steps": 200} if trains_a_network else QUICK_PARAMETERS.get(name, {})


def fit_detector(name, x=X, y=Y, seed=0):
    if name == "knn-ratio":  # its labels say which samples are outliers: here, the last class
        y = np.asarray(y) == np.max(y)
    return make_detector(name, seed=seed, **quick_parameters(name)).fit(x, y)


def fit_model(name, x=X, y=Y, held_out=HELD_OUT):
    outliers = x[:30] + 2  # for knn-ratio
    parameters = quick_parameters(name)
    return Model.fit(x, y, held_out, method=name, parameters=parameters, outliers=outliers)


# Detectors


@every_method
def test_the_seed_is_the_only_source_of_randomness(name):
    _, numpy_state_before, *_ = np.random.get_state()
    torch_state_before = torch.get_rng_state()

    def scores_with(seed):
        return fit_detector(name, seed=seed).outlier_score(QUERIES)

    scores = scores_with(1)
    np.testing.assert_array_equal(scores_with(np.int64(1)), scores)
    seed_matters = not np.array_equal(scores_with(2), scores)
    # MCD may find the same optimum from any seed, and PCA draws random numbers only on wide data.
    if name not in ("mcd", "pca"):
        assert seed_matters == make_detector(name).stochastic

    _, numpy_state_after, *_ = np.random.get_state()
    np.testing.assert_array_equal(numpy_state_after, numpy_state_before)
    assert torch.equal(torch.get_rng_state(), torch_state_before)


@pytest.mark.parametrize("name", ["mcd", "pca"])
def test_the_seed_is_passed_to_pyod(name):
    assert make_detector(name, seed=7).build().random_state == 7


@every_method
def test_columns_are_matched_by_name_and_malformed_samples_are_refused(name):
    detector = fit_detector(name, pd.DataFrame(X).add_prefix("c"))
    queries = pd.DataFrame(QUERIES).add_prefix("c")
    reversed_columns = queries.iloc[:, ::-1]
    np.testing.assert_allclose(
        detector.outlier_score(reversed_columns), detector.outlier_score(QUERIES), atol=1e-12
    )
    for malformed in (
        QUERIES[:, 1:],  # too few columns
        np.c_[QUERIES, QUERIES],  # too many
        QUERIES[0],  # one dimension
        queries.iloc[:, 1:],  # a named column is absent
        QUERIES * np.nan,
    ):
        with pytest.raises(InputError):
            detector.outlier_score(malformed)


@pytest.mark.parametrize("name", STUDY_METHODS)
def test_labels_may_be_any_integers_or_strings(name):
    baseline = fit_detector(name)
    for labels in (np.arange(1, 6), np.array([-7, 0, 3, 50, 999]), np.array(list("abcde"))):
        detector = fit_detector(name, y=labels[Y])
        np.testing.assert_array_equal(
            detector.outlier_score(QUERIES), baseline.outlier_score(QUERIES)
        )
        if isinstance(detector, Classifies):
            expected = labels[baseline.predict(QUERIES)]
            np.testing.assert_array_equal(detector.predict(QUERIES), expected)


@pytest.mark.parametrize("name", STUDY_METHODS)
def test_a_missing_label_is_refused(name):
    with pytest.raises(InputError, match="missing"):
        fit_detector(name, y=np.where(Y == 2, np.nan, Y))


def assert_scores_still_rank(name, scores):
    """The scores of `QUERIES` are finite, seldom tied, and ordered much as on clean data."""
    assert np.isfinite(scores).all()
    n_distinct = len(np.unique(scores))
    assert n_distinct > (1 if name == "knn-ratio" else 0.9 * len(scores))
    # A stochastic method draws other random numbers for data of another shape.
    if not make_detector(name).stochastic:
        on_clean_data = fit_detector(name).outlier_score(QUERIES)
        assert pd.Series(scores).corr(pd.Series(on_clean_data), method="spearman") > 0.5


def add_constant_column(x):
    return np.c_[x, np.full(len(x), 3.0)]


def add_collinear_columns(x):
    return np.c_[x, x[:, 0] + x[:, 1], x[:, 2]]


@allow_singular_covariance
@every_method
@pytest.mark.parametrize("add_columns", [add_constant_column, add_collinear_columns])
def test_redundant_columns_do_not_spoil_the_scores(name, add_columns):
    scores = fit_detector(name, add_columns(X)).outlier_score(add_columns(QUERIES))
    assert_scores_still_rank(name, scores)


@allow_singular_covariance
@every_method
def test_duplicate_training_samples_do_not_spoil_the_scores(name):
    rows = np.r_[np.arange(len(X)), np.repeat(np.arange(4), 25)]
    scores = fit_detector(name, X[rows], Y[rows]).outlier_score(QUERIES)
    assert_scores_still_rank(name, scores)


# Models


@every_savable_method
def test_a_method_scores_and_classifies_the_same_after_saving_and_loading(name):
    # `Model.fit` returns a pipeline that is already rebuilt from its stored state, so the one to
    # compare with is fitted here.
    pipeline = OpenSetPipeline(detector=make_detector(name, **quick_parameters(name)))
    pipeline.fit(X, Y, outliers=X[:30] + 2).calibrate(HELD_OUT)
    Model(list(range(5)), pipeline, embedder=None, profile=None, metadata={}).save("m.safetensors")
    loaded = Model.load("m.safetensors").pipeline

    queries = np.concatenate([QUERIES, QUERIES + 2, 30 * QUERIES])
    np.testing.assert_allclose(
        loaded.outlier_score(queries), pipeline.outlier_score(queries), rtol=1e-9, atol=1e-12
    )
    pd.testing.assert_frame_equal(
        loaded.predict(queries).to_frame(), pipeline.predict(queries).to_frame(), rtol=1e-9
    )


@pytest.fixture(scope="module", params=SAVABLE)
def model(request):
    """A model for each savable method."""
    return fit_model(request.param)


@pytest.fixture
def loaded_model(model):
    model.save("m.safetensors")
    return Model.load("m.safetensors")


def test_a_loaded_model_predicts_exactly_as_the_saved_one(model, loaded_model):
    pd.testing.assert_frame_equal(
        loaded_model.predict(QUERIES).to_frame(),
        model.predict(QUERIES).to_frame(),
        check_exact=True,
    )


def test_a_sample_gets_the_same_result_alone_as_in_a_batch(model, loaded_model):
    in_batch = model.predict(QUERIES)
    alone = [loaded_model.predict(sample[None]) for sample in QUERIES[:25]]
    np.testing.assert_allclose([one.score[0] for one in alone], in_batch.score[:25], atol=1e-8)
    np.testing.assert_array_equal([one.p_value[0] for one in alone], in_batch.p_value[:25])


def test_a_model_classifies_known_samples(model):
    assert (model.predict(QUERIES).nearest_class == DATA["test_y"]).mean() > 0.85


def test_the_p_value_falls_as_the_score_rises_and_decides_the_outlier_flag(model):
    prediction = model.predict(QUERIES)
    p_values_by_rising_score = prediction.p_value[np.argsort(prediction.score)]
    assert (np.diff(p_values_by_rising_score) <= 0).all()
    np.testing.assert_array_equal(prediction.outlier, prediction.p_value <= 0.05)


@every_savable_method
def test_an_out_of_range_sample_is_an_outlier_with_the_smallest_p_value(name):
    def shift_and_add_zero_column(x):
        return np.c_[x + 10, np.zeros(len(x))]

    held_out = shift_and_add_zero_column(HELD_OUT[:19])
    model = fit_model(name, shift_and_add_zero_column(X), held_out=held_out)
    sample = shift_and_add_zero_column(QUERIES[:1])
    axes = np.eye(13)
    out_of_range = np.concatenate(
        [
            sample + 9999 * axes,  # one extreme value, in each column in turn
            sample - 9999 * axes,
            sample + axes[-1],  # another value in the constant column
            sample * 0,
            sample * 1000,
            sample * 1e15,
        ]
    )
    prediction = model.predict(out_of_range)
    assert prediction.outlier.all()
    assert set(prediction.p_value) == {1 / (len(held_out) + 1)}
    assert prediction.score.min() > model.calibrator.overall_threshold_.scores.max()


@every_savable_method
def test_new_known_samples_are_flagged_at_the_requested_rate(name):
    data = blobs(rows=(40, 400, 600), seed=3)
    model = fit_model(name, data["train_x"], data["train_y"], held_out=data["val_x"])
    rate = model.predict(data["test_x"]).outlier.mean()
    # The bounds are 5% ± 3 standard errors. The tied scores of knn-ratio can make it flag fewer.
    assert rate <= 0.068
    if name != "knn-ratio":
        assert rate >= 0.032


@pytest.mark.parametrize("scale", ["auto", "standard"])
def test_nusa_run_nusa_fit_and_model_fit_make_the_same_detector(nusa, scale):
    path = save_features("f.npz", DATA)
    methods = [name for name in SAVABLE if name in STUDY_METHODS]
    results = study(path, methods=methods, known=["1,2,4"], scale=scale, seed=5, parameters={})
    assert len(results) == len(SAVABLE) - 1

    known = [1, 2, 4]
    is_known = np.isin(Y, known)
    known_held_out = HELD_OUT[np.isin(DATA["val_y"], known)]
    fit = ["fit", "--features", path, "--known", "1,2,4", "--scale", scale, "--seed", 5]
    for job, result in results.items():
        succeeded(nusa(*fit, "--method", job.method, "--out", "m.safetensors"))
        options = {"method": job.method, "seed": 5}
        models = [Model.load("m.safetensors"), Model.fit(path, known=known, scale=scale, **options)]
        if scale == "standard":  # arrays, unlike the file, do not say that they are embeddings
            models.append(Model.fit(X[is_known], Y[is_known], known_held_out, **options))
        for model in models:
            np.testing.assert_allclose(
                model.pipeline.outlier_score(QUERIES),
                result.scores,
                rtol=1e-7,
                atol=1e-7,
                err_msg=job.method,
            )
