import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyod.models.abod import ABOD
from pyod.models.lof import LOF
from pytorch_ood import detector as oracle
from scipy.linalg import null_space
from scipy.spatial.distance import cdist
from scipy.stats import vonmises_fisher
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

from nusa import make_detector
from nusa.detectors.vim import principal_dimension
from nusa.support.neighbours import nearest, nearest_others
from support import QUICK, blobs

DATA = blobs()
X, Y, QUERIES = DATA["train_x"], DATA["train_y"], DATA["test_x"]


def fitted(name, x=X, y=Y, **parameters):
    network = "hidden" in make_detector(name).parameters.model_dump()
    quick = {"min_steps": 0} if network else QUICK.get(name, {})
    return make_detector(name, **quick | parameters).fit(x, y)


@given(
    st.integers(0, 10**6),
    st.sampled_from([1e-9, 1.0, 1e9]),
    st.sampled_from([0.0, 1e6]),
    st.sampled_from([0, 8]),
)
def test_nearest_is_exact_at_any_scale_with_ties_by_index(seed, scale, offset, decimals):
    rng = np.random.default_rng(seed)
    rows = (rng.normal(size=(rng.integers(8, 1000), 3)).round(decimals) + offset) * scale
    queries = np.concatenate([rows[:5], rows[:3] * 1e7])
    distances, index = nearest(queries, rows, 7)
    expected = cdist(queries, rows)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :7], rtol=1e-12)
    if (scale, decimals) == (1, 0):
        np.testing.assert_array_equal(index[:5], np.argsort(expected, kind="stable")[:5, :7])
    bounded = nearest(queries, rows, 7, within=distances[:, 3])[0]
    np.testing.assert_array_equal(bounded[:, :4], distances[:, :4])
    distances, index = nearest_others(rows, 7)
    expected = cdist(rows, rows) + np.diag(np.full(len(rows), np.inf))
    np.testing.assert_allclose(distances, np.sort(expected)[:, :7], rtol=1e-12)
    if (scale, decimals) == (1, 0):
        np.testing.assert_array_equal(index, np.argsort(expected, kind="stable")[:, :7])


@pytest.mark.parametrize("name", ["abod", "hbos", "iforest", "knn", "lof", "mcd", "ocsvm", "pca"])
def test_far_rows_score_higher(name):
    scores = fitted(name).outlier_score(np.concatenate([QUERIES, QUERIES - 6]))
    assert roc_auc_score(np.arange(len(scores)) >= len(QUERIES), scores) > 0.95


def test_abod_is_pyods_on_distinct_rows_and_passes_over_duplicates():
    expected = ABOD().fit(X).decision_function(QUERIES)
    doubled = fitted("abod", np.concatenate([X, X]), np.concatenate([Y, Y]))
    np.testing.assert_allclose(doubled.outlier_score(QUERIES), expected)
    without_itself = ABOD().fit(X[1:]).decision_function(X[:1])
    np.testing.assert_allclose(doubled.outlier_score(X[:1]), without_itself)


@pytest.mark.parametrize("name", ["knn", "lof"])
def test_our_neighbour_methods_are_pyods(name):
    expected = make_detector(name).reference().fit(X, Y)
    assert type(expected.estimator_).__module__.startswith("pyod")
    np.testing.assert_allclose(fitted(name).outlier_score(QUERIES), expected.outlier_score(QUERIES))


def test_lof_counts_repeated_rows_once_in_both_engines():
    x, queries = np.r_[X, np.repeat(X[:3], 70, 0)], np.r_[QUERIES, X[:1] + 0.01, X[:1] + 900]
    expected = LOF().fit(X).decision_function(queries)
    for detector in (make_detector("lof"), make_detector("lof").reference()):
        np.testing.assert_allclose(detector.fit(x, None).outlier_score(queries), expected)
    assert expected[-2] < 2 < 100 < expected[-1]


@pytest.mark.parametrize("name", ["mahalanobis", "hotelling"])
def test_a_row_that_leaves_the_training_rows_subspace_is_far(name):
    def widened(x, errors=0, slip=0):
        return np.c_[x, np.full(len(x), errors), x[:, 0] + x[:, 1] + slip]

    score = fitted(name, widened(X)).outlier_score
    usual = score(widened(QUERIES))
    np.testing.assert_allclose(usual, fitted(name).outlier_score(QUERIES), rtol=1e-6)
    one, million, broken = (score(widened(QUERIES, *c)) for c in [(1, 0), (1e6, 0), (0, 3)])
    assert usual.max() < broken.min()
    assert usual.max() < one.min() <= one.max() < million.min()


def test_mahalanobis_still_ranks_beside_a_column_that_is_constant_within_each_class():
    labels = DATA["test_y"]
    detector = fitted("mahalanobis", np.c_[X, 0.1 * Y + 0.7])
    scores = detector.outlier_score(np.c_[QUERIES, np.float32(0.1 * labels + 0.7)])
    plain = fitted("mahalanobis")
    own_class = -2 * plain.classifier_output(QUERIES).logits[np.arange(len(labels)), labels]
    np.testing.assert_allclose(scores, own_class, rtol=1e-5)


def test_the_default_width_grows_with_the_classes():
    rng, y = np.random.default_rng(0), np.arange(6000) % 100
    x = rng.normal(size=(100, 12))[y] + 0.4 * rng.normal(size=(6000, 12))
    detector = make_detector("msp").fit(x[:5000], y[:5000])
    assert detector.classifier_.weights_.w1.shape == (200, 12)
    assert (detector.predict(x[5000:]) == y[5000:]).mean() > 0.9
    assert fitted("msp").classifier_.weights_.w1.shape == (32, 12)


def test_a_detector_reads_the_head_that_it_is_given():
    head = fitted("nusa").classifier_
    scores = make_detector("max-logit").fit(X, Y, head).outlier_score(QUERIES)
    np.testing.assert_array_equal(scores, -head.classify(QUERIES).logits.max(1))


@pytest.mark.parametrize("name", ["autoencoder", "vae"])
def test_a_constant_column_does_not_reach_an_autoencoder(name):
    wider = fitted(name, np.c_[X, np.ones(len(X))])
    scores = wider.outlier_score(np.c_[QUERIES, np.full(len(QUERIES), 1.001)])
    np.testing.assert_array_equal(scores, fitted(name).outlier_score(QUERIES))


@pytest.mark.parametrize(
    ("name", "theirs", "shift"),
    [("msp", "MaxSoftmax", 1), ("max-logit", "MaxLogit", 0), ("energy", "EnergyBased", 0)],
)
def test_logit_scores_agree_with_pytorch_ood(name, theirs, shift):
    detector = fitted(name)
    expected = (
        getattr(oracle, theirs).score(torch.tensor(detector.classifier_output(QUERIES).logits))
        + shift
    )
    np.testing.assert_allclose(detector.outlier_score(QUERIES), expected, atol=1e-12)
    np.testing.assert_array_equal(
        detector.classifier_output(QUERIES).logits,
        fitted("plain").classifier_output(QUERIES).logits,
    )


def test_vim_agrees_with_pytorch_ood_given_the_same_logits():
    # Columns of unequal spread keep the subspace well defined in the oracle's float32.
    x, queries = (rows * np.geomspace(3, 0.1, 12) for rows in (X, QUERIES))
    ours = fitted("vim", x)
    line = LinearRegression().fit(x, ours.classifier_output(x).logits)
    theirs = oracle.ViM(None, 6, torch.tensor(line.coef_), torch.tensor(line.intercept_))
    theirs._get_logits = lambda rows: torch.tensor(ours.classifier_output(rows.numpy()).logits)
    expected = theirs.fit_features(torch.tensor(x), None).predict_features(torch.tensor(queries))
    np.testing.assert_allclose(ours.outlier_score(queries), expected, atol=1e-3)
    assert [principal_dimension(d) for d in (64, 768, 2048)] == [32, 512, 1000]


def test_mahalanobis_agrees_with_pytorch_ood_up_to_its_constant():
    theirs = oracle.Mahalanobis(None).fit_features(torch.tensor(X).float(), torch.tensor(Y))
    expected = theirs.predict_features(torch.tensor(QUERIES).float()) * 2 * (len(X) - 1)
    np.testing.assert_allclose(fitted("mahalanobis").outlier_score(QUERIES), expected, rtol=1e-4)


def test_cosine_knn_agrees_with_pytorch_ood():
    theirs = oracle.KNN(None, k=50).fit_features(torch.tensor(X), torch.tensor(Y))
    ours = fitted("cosine-knn", n_neighbors=50).outlier_score(QUERIES)
    np.testing.assert_allclose(ours, theirs.predict_features(torch.tensor(QUERIES)))


def test_cosine_mean_agrees_with_scipy():
    means = [X[label == Y].mean(0) for label in range(5)]
    expected = cdist(QUERIES, means, "cosine").min(1)
    np.testing.assert_allclose(fitted("cosine-mean").outlier_score(QUERIES), expected)


def test_each_sign_of_nusa_plus_notices_its_own_kind_of_outlier():
    rng = np.random.default_rng(0)
    y = np.arange(900) % 3
    spread = np.r_[np.full(11, 0.5), 0.01]
    x = 6 * np.eye(12)[y] + rng.normal(size=(900, 12)) * spread
    strangers = [x + 6 * np.eye(12)[5], (x + np.roll(x, 1, 0)) / 2, x + 0.5 * np.eye(12)[11]]
    for weights, outliers in zip(np.eye(3).tolist(), strangers, strict=True):
        detector = fitted("nusa-plus", x[:600], y[:600], weights=weights, min_steps=500)
        scores = detector.outlier_score(np.r_[x[600:], outliers[600:]])
        assert roc_auc_score(np.arange(600) >= 300, scores) > 0.97
    assert max(len(array) for array in detector.state().values()) <= 12  # it keeps no rows
    np.testing.assert_allclose(
        detector.null_basis_ @ detector.null_basis_.T,
        null_space(first := detector.classifier_.weights_.w1) @ null_space(first).T,
        atol=1e-12,
    )


def classical_rate(name, train, fresh):
    detector = fitted(name, train, np.zeros(len(train), int))
    return (detector.outlier_score(fresh) > detector.classical_threshold(0.05)).mean()


def test_hotelling_flags_five_percent_of_gaussian_rows_from_few_rows():
    rng = np.random.default_rng(0)
    units = np.logspace(-4, 5, 64)
    draws = (rng.normal(size=(2700, 64)) * units for _ in range(30))
    rates = [classical_rate("hotelling", x[:700], x[700:]) for x in draws]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.005)


def test_directional_flags_five_percent_of_von_mises_fisher_rows():
    rng = np.random.default_rng(0)
    x = vonmises_fisher(np.eye(10)[0], 80).rvs(60_000, rng) * rng.uniform(1, 9, (60_000, 1))
    assert classical_rate("directional", x[:30_000], x[30_000:]) == pytest.approx(0.05, abs=0.005)


def test_the_svms_percentile_rule_finds_a_gaussians_circle():
    x = np.random.default_rng(0).normal(size=(7000, 2))
    assert classical_rate("ocsvm", x[:2000], x[2000:]) == pytest.approx(0.05, abs=0.012)


def test_knn_ratio_is_the_log_likelihood_ratio_of_two_uniform_distributions():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 1, 3000), rng.uniform(0.9, 1.9, 2000)][:, None]
    detector = fitted("knn-ratio", x, np.r_[np.zeros(3000, int), np.ones(2000, int)])
    low, high = detector.outlier_score(np.array([[0.4], [1.5]]))
    assert -np.inf < low < -1 <= detector.classical_threshold(0.05) <= 1 < high < np.inf
    detector.k_ = np.array([300])  # where both have density 1, the ratio is 1
    assert detector.outlier_score(np.array([[0.95]]))[0] == pytest.approx(0, abs=0.2)
