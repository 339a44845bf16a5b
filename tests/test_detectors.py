"""Single detectors, checked against other libraries and against known distributions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyod.models.abod import ABOD
from pyod.models.lof import LOF
from pytorch_ood import detector as pytorch_ood
from scipy.linalg import null_space
from scipy.spatial.distance import cdist
from scipy.stats import vonmises_fisher
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

from nusa import make_detector
from nusa.detectors.vim import principal_dimension
from nusa.support.neighbours import nearest, nearest_others
from support import QUICK_PARAMETERS, blobs

DATA = blobs()
X, Y = DATA["train_x"], DATA["train_y"]
QUERIES, QUERIES_Y = DATA["test_x"], DATA["test_y"]


def fit_detector(name, x=X, y=Y, **parameters):
    trains_a_network = "hidden" in make_detector(name).parameters.model_dump()
    quick_parameters = {"min_steps": 0} if trains_a_network else QUICK_PARAMETERS.get(name, {})
    return make_detector(name, **quick_parameters | parameters).fit(x, y)


def auroc(detector, known, outliers):
    scores = detector.outlier_score(np.concatenate([known, outliers]))
    is_outlier = np.arange(len(scores)) >= len(known)
    return roc_auc_score(is_outlier, scores)


# The search for nearest neighbours


@given(
    seed=st.integers(0, 10**6),
    scale=st.sampled_from([1e-9, 1.0, 1e9]),
    offset=st.sampled_from([0.0, 1e6]),
    decimals=st.sampled_from([0, 8]),
)
def test_neighbours_are_exact_at_any_scale_and_ties_go_to_the_lower_index(
    seed, scale, offset, decimals
):
    rng = np.random.default_rng(seed)
    n_samples = rng.integers(8, 1000)
    samples = (rng.normal(size=(n_samples, 3)).round(decimals) + offset) * scale
    has_exact_ties = scale == 1 and decimals == 0  # whole numbers

    queries = np.concatenate([samples[:5], samples[:3] * 1e7])
    distances, indices = nearest(queries, samples, k=7)
    expected = cdist(queries, samples)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :7], rtol=1e-12)
    if has_exact_ties:
        np.testing.assert_array_equal(indices[:5], np.argsort(expected, kind="stable")[:5, :7])

    # A search radius loses no neighbour that lies within it.
    within_radius, _ = nearest(queries, samples, k=7, within=distances[:, 3])
    np.testing.assert_array_equal(within_radius[:, :4], distances[:, :4])

    # A sample is not its own neighbour.
    distances, indices = nearest_others(samples, k=7)
    expected = cdist(samples, samples)
    np.fill_diagonal(expected, np.inf)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :7], rtol=1e-12)
    if has_exact_ties:
        np.testing.assert_array_equal(indices, np.argsort(expected, kind="stable")[:, :7])


# Methods that PyOD has too


@pytest.mark.parametrize("name", ["abod", "hbos", "iforest", "knn", "lof", "mcd", "ocsvm", "pca"])
def test_shifted_samples_score_higher(name):
    assert auroc(fit_detector(name), known=QUERIES, outliers=QUERIES - 6) > 0.95


def test_abod_agrees_with_pyod_and_counts_duplicates_once():
    detector = fit_detector("abod", np.concatenate([X, X]), np.concatenate([Y, Y]))
    expected = ABOD().fit(X).decision_function(QUERIES)
    np.testing.assert_allclose(detector.outlier_score(QUERIES), expected)


def test_abod_scores_a_training_sample_without_its_copies():
    detector = fit_detector("abod", np.concatenate([X, X]), np.concatenate([Y, Y]))
    expected = ABOD().fit(X[1:]).decision_function(X[:1])
    np.testing.assert_allclose(detector.outlier_score(X[:1]), expected)


@pytest.mark.parametrize("name", ["knn", "lof"])
def test_knn_and_lof_agree_with_pyod(name):
    reference = make_detector(name).reference().fit(X, Y)
    assert type(reference.estimator_).__module__.startswith("pyod")
    np.testing.assert_allclose(
        fit_detector(name).outlier_score(QUERIES), reference.outlier_score(QUERIES)
    )


def test_lof_and_its_reference_count_duplicates_once():
    with_duplicates = np.r_[X, np.repeat(X[:3], 70, axis=0)]
    near_a_duplicate = X[:1] + 0.01
    far_away = X[:1] + 900
    queries = np.r_[QUERIES, near_a_duplicate, far_away]
    expected = LOF().fit(X).decision_function(queries)
    for detector in (make_detector("lof"), make_detector("lof").reference()):
        detector.fit(with_duplicates, None)
        np.testing.assert_allclose(detector.outlier_score(queries), expected)
    *_, near_score, far_score = expected
    assert near_score < 2
    assert far_score > 100


@pytest.mark.parametrize("name", ["autoencoder", "vae"])
def test_an_autoencoder_ignores_a_constant_column(name):
    detector = fit_detector(name, np.c_[X, np.ones(len(X))])
    scores = detector.outlier_score(np.c_[QUERIES, np.full(len(QUERIES), 1.001)])
    np.testing.assert_array_equal(scores, fit_detector(name).outlier_score(QUERIES))


# Singular covariance matrices


def add_redundant_columns(x, constant=0, error_in_sum=0):
    """Append a constant column, and the sum of the first two columns."""
    return np.c_[x, np.full(len(x), constant), x[:, 0] + x[:, 1] + error_in_sum]


@pytest.mark.parametrize("name", ["mahalanobis", "hotelling"])
def test_redundant_columns_do_not_change_the_scores(name):
    detector = fit_detector(name, add_redundant_columns(X))
    np.testing.assert_allclose(
        detector.outlier_score(add_redundant_columns(QUERIES)),
        fit_detector(name).outlier_score(QUERIES),
        rtol=1e-6,
    )


@pytest.mark.parametrize("name", ["mahalanobis", "hotelling"])
def test_a_sample_outside_the_span_of_the_training_samples_outscores_all_within_it(name):
    detector = fit_detector(name, add_redundant_columns(X))

    def scores(**changes):
        return detector.outlier_score(add_redundant_columns(QUERIES, **changes))

    assert scores(error_in_sum=3).min() > scores().max()
    assert scores(constant=1).min() > scores().max()
    assert scores(constant=1e6).min() > scores(constant=1).max()


def test_mahalanobis_copes_with_a_column_that_is_constant_within_each_class():
    detector = fit_detector("mahalanobis", np.c_[X, 0.1 * Y + 0.7])
    scores = detector.outlier_score(np.c_[QUERIES, np.float32(0.1 * QUERIES_Y + 0.7)])
    # That column gives the class away, so the score is the distance to the true class.
    squared_distances = -2 * fit_detector("mahalanobis").classifier_output(QUERIES).logits
    expected = squared_distances[np.arange(len(QUERIES)), QUERIES_Y]
    np.testing.assert_allclose(scores, expected, rtol=1e-5)


# Methods that read a classifier


def test_the_default_hidden_layer_has_32_units_for_few_classes():
    assert fit_detector("msp").classifier_.weights_.w1.shape == (32, 12)


def test_the_default_hidden_layer_grows_with_the_number_of_classes():
    rng = np.random.default_rng(0)
    y = np.arange(6000) % 100
    x = rng.normal(size=(100, 12))[y] + 0.4 * rng.normal(size=(6000, 12))
    detector = make_detector("msp").fit(x[:5000], y[:5000])
    assert detector.classifier_.weights_.w1.shape == (200, 12)
    assert (detector.predict(x[5000:]) == y[5000:]).mean() > 0.9


def test_a_detector_reads_the_classifier_that_it_is_given():
    classifier = fit_detector("nusa").classifier_
    scores = make_detector("max-logit").fit(X, Y, classifier).outlier_score(QUERIES)
    np.testing.assert_array_equal(scores, -classifier.classify(QUERIES).logits.max(axis=1))


@pytest.mark.parametrize("name", ["msp", "max-logit", "energy"])
def test_logit_scores_train_the_same_network_as_the_plain_method(name):
    np.testing.assert_array_equal(
        fit_detector(name).classifier_output(QUERIES).logits,
        fit_detector("plain").classifier_output(QUERIES).logits,
    )


# Methods that pytorch-ood or SciPy has too


@pytest.mark.parametrize(
    ("name", "reference", "offset"),
    [
        ("msp", pytorch_ood.MaxSoftmax, 1),
        ("max-logit", pytorch_ood.MaxLogit, 0),
        ("energy", pytorch_ood.EnergyBased, 0),
    ],
)
def test_logit_scores_agree_with_pytorch_ood(name, reference, offset):
    detector = fit_detector(name)
    logits = torch.tensor(detector.classifier_output(QUERIES).logits)
    expected = reference.score(logits) + offset
    np.testing.assert_allclose(detector.outlier_score(QUERIES), expected, atol=1e-12)


def test_vim_agrees_with_pytorch_ood_given_the_same_logits():
    # Columns of unequal spread keep the principal subspace well defined in pytorch-ood's float32.
    spreads = np.geomspace(3, 0.1, 12)
    x = X * spreads
    queries = QUERIES * spreads
    detector = fit_detector("vim", x)

    def logits(samples):
        return torch.tensor(detector.classifier_output(samples.numpy()).logits)

    # pytorch-ood expects a linear last layer, so it gets the least-squares fit to our network.
    linear = LinearRegression().fit(x, detector.classifier_output(x).logits)
    reference = pytorch_ood.ViM(
        None, 6, torch.tensor(linear.coef_), torch.tensor(linear.intercept_)
    )
    reference._get_logits = logits
    expected = reference.fit_features(torch.tensor(x), None).predict_features(torch.tensor(queries))
    np.testing.assert_allclose(detector.outlier_score(queries), expected, atol=1e-3)


@pytest.mark.parametrize(("n_features", "expected"), [(64, 32), (768, 512), (2048, 1000)])
def test_the_default_dimension_of_vims_principal_subspace(n_features, expected):
    assert principal_dimension(n_features) == expected


def test_mahalanobis_agrees_with_pytorch_ood_up_to_a_constant_factor():
    reference = pytorch_ood.Mahalanobis(None)
    reference.fit_features(torch.tensor(X).float(), torch.tensor(Y))
    expected = reference.predict_features(torch.tensor(QUERIES).float()) * 2 * (len(X) - 1)
    scores = fit_detector("mahalanobis").outlier_score(QUERIES)
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


def test_cosine_knn_agrees_with_pytorch_ood():
    reference = pytorch_ood.KNN(None, k=50).fit_features(torch.tensor(X), torch.tensor(Y))
    scores = fit_detector("cosine-knn", n_neighbors=50).outlier_score(QUERIES)
    np.testing.assert_allclose(scores, reference.predict_features(torch.tensor(QUERIES)))


def test_cosine_mean_agrees_with_scipy():
    class_means = [X[label == Y].mean(axis=0) for label in range(5)]
    expected = cdist(QUERIES, class_means, "cosine").min(axis=1)
    np.testing.assert_allclose(fit_detector("cosine-mean").outlier_score(QUERIES), expected)


# nusa-plus


def three_classes_with_a_narrow_last_feature():
    y = np.arange(900) % 3
    spreads = np.r_[np.full(11, 0.5), 0.01]
    return 6 * np.eye(12)[y] + np.random.default_rng(0).normal(size=(900, 12)) * spreads, y


def fit_nusa_plus(weights):
    x, y = three_classes_with_a_narrow_last_feature()
    return fit_detector("nusa-plus", x[:600], y[:600], weights=weights, min_steps=500)


@pytest.mark.parametrize(
    ("weights", "make_outliers"),
    [
        pytest.param([1.0, 0.0, 0.0], lambda x: x + 6 * np.eye(12)[5], id="a new direction"),
        pytest.param(
            [0.0, 1.0, 0.0], lambda x: (x + np.roll(x, 1, axis=0)) / 2, id="between two classes"
        ),
        pytest.param([0.0, 0.0, 1.0], lambda x: x + 0.5 * np.eye(12)[11], id="the narrow feature"),
    ],
)
def test_each_score_component_of_nusa_plus_detects_its_kind_of_outlier(weights, make_outliers):
    x, _ = three_classes_with_a_narrow_last_feature()
    assert auroc(fit_nusa_plus(weights), known=x[600:], outliers=make_outliers(x)[600:]) > 0.97


def test_nusa_plus_stores_no_training_samples():
    state = fit_nusa_plus(weights=[0.0, 0.0, 1.0]).state()
    assert max(len(array) for array in state.values()) <= 12  # the number of features


def test_the_null_space_of_nusa_plus_agrees_with_scipy():
    detector = fit_nusa_plus(weights=[0.0, 0.0, 1.0])
    basis = detector.null_basis_
    expected = null_space(detector.classifier_.weights_.w1)
    # A basis is not unique, but the projection onto its span is.
    np.testing.assert_allclose(basis @ basis.T, expected @ expected.T, atol=1e-12)


# Classical thresholds, on the distributions that they assume


def rate_at_classical_threshold(name, train, test):
    """Return the share of `test` above the method's own threshold for a 5% false-alarm rate."""
    detector = fit_detector(name, train, np.zeros(len(train), int))
    return (detector.outlier_score(test) > detector.classical_threshold(0.05)).mean()


def test_hotelling_flags_five_percent_of_gaussian_samples_even_with_a_small_training_set():
    rng = np.random.default_rng(0)
    units = np.logspace(-4, 5, 64)
    rates = []
    for _ in range(30):
        x = rng.normal(size=(2700, 64)) * units
        rates.append(rate_at_classical_threshold("hotelling", train=x[:700], test=x[700:]))
    assert np.mean(rates) == pytest.approx(0.05, abs=0.005)


def test_directional_flags_five_percent_of_von_mises_fisher_samples():
    rng = np.random.default_rng(0)
    directions = vonmises_fisher(mu=np.eye(10)[0], kappa=80).rvs(60_000, rng)
    x = directions * rng.uniform(1, 9, (60_000, 1))
    rate = rate_at_classical_threshold("directional", train=x[:30_000], test=x[30_000:])
    assert rate == pytest.approx(0.05, abs=0.005)


def test_ocsvm_flags_five_percent_of_gaussian_samples():
    x = np.random.default_rng(0).normal(size=(7000, 2))
    rate = rate_at_classical_threshold("ocsvm", train=x[:2000], test=x[2000:])
    assert rate == pytest.approx(0.05, abs=0.012)


def test_knn_ratio_estimates_the_log_likelihood_ratio_of_two_uniform_distributions():
    rng = np.random.default_rng(0)
    known = rng.uniform(0, 1, 3000)
    outliers = rng.uniform(0.9, 1.9, 2000)
    is_outlier = np.repeat([0, 1], [len(known), len(outliers)])
    detector = fit_detector("knn-ratio", np.r_[known, outliers][:, None], is_outlier)

    among_known, among_outliers = detector.outlier_score(np.array([[0.4], [1.5]]))
    assert -np.inf < among_known < -1
    assert 1 < among_outliers < np.inf
    assert -1 <= detector.classical_threshold(0.05) <= 1

    # In the overlap both densities are 1. Many neighbours make the estimate precise.
    detector.k_ = np.array([300])
    [in_overlap] = detector.outlier_score(np.array([[0.95]]))
    assert in_overlap == pytest.approx(0, abs=0.2)
