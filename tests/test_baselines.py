"""The post-hoc baselines, against pytorch-ood and against their papers' formulas."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
import torch
from pytorch_ood import detector as pytorch_ood
from scipy.special import logsumexp, softmax
from scipy.stats import weibull_min
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler, normalize

from nusa import LogitDetector, UnsuitableError, make_detector
from nusa.classifiers.linear import LinearHead
from nusa.detectors.classifier_based import UsesBackboneLayer
from nusa.detectors.openmax import fit_weibull
from nusa.detectors.registry import METHODS, detector_class, methods_that_are
from nusa_experiments.store.migrations import with_added_parameters

N_CLASSES, N_FEATURES = 5, 20
RNG = np.random.default_rng(0)
CENTRES = RNG.normal(0.5, 1, (N_CLASSES + 2, N_FEATURES))


def activations(labels):
    return np.maximum(CENTRES[labels] + RNG.normal(size=(len(labels), N_FEATURES)), 0)


Y = np.arange(600) % N_CLASSES
X = activations(Y)
QUERY_LABELS = np.arange(700) % len(CENTRES)
QUERIES = activations(QUERY_LABELS)
IS_OOD = QUERY_LABELS >= N_CLASSES
_regression = LogisticRegression(C=0.02).fit(X, Y)
WEIGHT, BIAS = _regression.coef_, _regression.intercept_ + 2
TRAIN_LOGITS, LOGITS = X @ WEIGHT.T + BIAS, QUERIES @ WEIGHT.T + BIAS
IS_CORRECT = TRAIN_LOGITS.argmax(axis=1) == Y
BASELINES = [*methods_that_are(LogitDetector), "mds", "rmds", "mahalanobis++"]


def fitted(name, x=X, y=Y, weight=WEIGHT, bias=BIAS, **parameters):
    detector = make_detector(name, **parameters)
    if isinstance(detector, UsesBackboneLayer):
        return detector.fit_with_layer(x, y, LinearHead(weight, bias))
    return detector.fit(x, y)


def scores(name, **parameters):
    return fitted(name, **parameters).outlier_score(QUERIES)


# Against pytorch-ood


def reference_scores(name, parameters):
    """Return pytorch-ood's scores of `QUERIES`, given our name and parameters."""
    layer = torch.nn.Linear(N_FEATURES, N_CLASSES).requires_grad_(False)
    layer.load_state_dict({"weight": torch.tensor(WEIGHT), "bias": torch.tensor(BIAS)})

    def as_maps(features):
        return features[:, :, None, None]

    def head(maps):
        return layer(maps.flatten(1))

    identity = torch.nn.Identity()
    get = parameters.get
    detector = {
        "gen": lambda: pytorch_ood.GEN(layer, get("gamma", 0.1), get("top_classes", 100)),
        "fdbd": lambda: pytorch_ood.fDBD(identity, layer),
        "nci": lambda: pytorch_ood.NCI(identity, layer, alpha=get("alpha", 1e-4)),
        "nnguide": lambda: pytorch_ood.NNGuide(identity, layer, k=get("k", 100)),
        "she": lambda: pytorch_ood.SHE(identity, layer),
        "dice": lambda: pytorch_ood.DICE(identity, layer.weight, layer.bias, get("p", 0.9)),
        "react": lambda: pytorch_ood.ReAct(as_maps, head, percentile=get("percentile", 0.9)),
        "ash": lambda: pytorch_ood.ASH(
            as_maps, head, f"ash-{get('variant', 'b')}", get("percentile", 0.9)
        ),
        "scale": lambda: pytorch_ood.SCALE(as_maps, head, percentile=get("percentile", 0.85)),
        "kl-matching": lambda: pytorch_ood.KLMatching(layer),
        "openmax": lambda: pytorch_ood.OpenMax(layer, get("tailsize", 20), get("alpha", 3)),
        "mds": lambda: pytorch_ood.Mahalanobis(identity),
        "rmds": lambda: pytorch_ood.RMD(identity),
    }[name]()
    # pytorch-ood fits OpenMax to all the samples that it is given, not just the correct ones.
    rows = IS_CORRECT if name == "openmax" else slice(None)
    if detector.requires_fit:
        train = torch.utils.data.TensorDataset(torch.tensor(X[rows]).float(), torch.tensor(Y[rows]))
        detector.fit(torch.utils.data.DataLoader(train, batch_size=len(X)))
    return detector(torch.tensor(QUERIES).float()).numpy()


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gen", {}),
        ("gen", {"gamma": 2, "top_classes": 3}),
        ("fdbd", {}),
        ("nci", {}),
        ("nci", {"alpha": 0.1}),
        ("nnguide", {"share": 1}),
        ("nnguide", {"share": 1, "k": 10}),
        ("she", {}),
        ("dice", {}),
        ("dice", {"p": 0.5}),
        ("react", {}),
        ("react", {"percentile": 0.99}),
        ("ash", {}),
        ("ash", {"variant": "s", "percentile": 0.65}),
        ("ash", {"variant": "p"}),
        ("scale", {}),
        ("kl-matching", {}),
        ("openmax", {}),
        ("mds", {}),
        ("rmds", {}),
    ],
    ids=str,
)
def test_a_baseline_agrees_with_pytorch_ood(name, parameters):
    ours, theirs = scores(name, **parameters), reference_scores(name, parameters)
    assert roc_auc_score(IS_OOD, ours) == pytest.approx(roc_auc_score(IS_OOD, theirs), abs=1e-3)
    assert np.corrcoef(ours, theirs)[0, 1] > 0.99999  # some differ by a constant factor


# Against the formulas


def test_gen_tells_apart_samples_whose_largest_probability_rounds_to_one():
    logits = np.array([[50.0, 0.0], [60.0, 0.0]])
    expected = 2 * np.exp(-0.1 * logits[:, 0])
    np.testing.assert_allclose(make_detector("gen").score(None, logits), expected)


def test_fdbd_can_divide_by_the_length_of_the_features():
    ratios = scores("fdbd", distance_as_normalizer=False) / scores("fdbd")
    expected = np.linalg.norm(QUERIES - X.mean(axis=0), axis=1) / np.linalg.norm(QUERIES, axis=1)
    np.testing.assert_allclose(ratios, expected)


def test_fdbd_needs_little_memory_for_many_classes():
    rng = np.random.default_rng(0)
    weight, x = rng.normal(size=(2, 300, 256))
    tracemalloc.start()
    fitted("fdbd", x, np.arange(300), weight, np.zeros(300)).outlier_score(x)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 300 * 300 * 256  # the differences of all pairs of weights take 8 times that


@pytest.mark.parametrize(("k", "n_guides"), [(2, 6), (100, 100), (1000, 600)])
def test_nnguide_takes_a_hundredth_of_the_samples_but_at_least_k(k, n_guides):
    guides = fitted("nnguide", k=k).guides_
    all_guides = logsumexp(TRAIN_LOGITS, axis=1, keepdims=True) * normalize(X)
    distances = np.linalg.norm(guides[:, None] - all_guides, axis=2)
    assert distances.min(axis=1).max() < 1e-12
    assert len(set(distances.argmin(axis=1))) == n_guides


def test_the_weibull_fit_finds_the_maximum_likelihood():
    values = weibull_min.rvs(3, scale=2, size=50, random_state=0)
    shape, _, scale = weibull_min.fit(values, floc=0)
    np.testing.assert_allclose(fit_weibull(values), (shape, scale), rtol=1e-4)


def test_openmax_follows_the_papers_algorithm():
    distributions, means = [], []
    for label in range(N_CLASSES):
        logits = TRAIN_LOGITS[IS_CORRECT & (label == Y)]
        means.append(logits.mean(axis=0))
        tail = np.sort(np.linalg.norm(logits - means[-1], axis=1))[-20:]
        shift = 10_000 - tail.min()
        shape, scale = fit_weibull(tail + shift)
        distributions.append(weibull_min(shape, loc=-shift, scale=scale))
    expected = []
    for logits in LOGITS[:50]:
        revised = logits.copy()
        for label, weight in zip(np.argsort(-logits), [1, 2 / 3, 1 / 3], strict=False):
            distance = np.linalg.norm(logits - means[label])
            revised[label] *= 1 - weight * distributions[label].cdf(distance)
        expected.append(softmax([*revised, (logits - revised).sum()])[-1])
    np.testing.assert_allclose(scores("openmax")[:50], expected, rtol=1e-6)


def squared_mahalanobis(x, y, queries):
    means = np.stack([x[label == y].mean(axis=0) for label in np.unique(y)])
    covariance = EmpiricalCovariance().fit(x - means[y])
    return np.min([covariance.mahalanobis(queries - mean) for mean in means], axis=0)


def test_mds_and_rmds_ignore_a_unit_that_never_fired_in_training():
    x = np.c_[X, np.zeros(len(X))]
    queries = np.c_[QUERIES, np.ones(len(QUERIES))]
    by_class = squared_mahalanobis(x, Y, queries)
    overall = squared_mahalanobis(x, 0 * Y, queries)
    np.testing.assert_allclose(fitted("mds", x).outlier_score(queries), by_class)
    np.testing.assert_allclose(fitted("rmds", x).outlier_score(queries), by_class - overall)


def test_mahalanobis_plus_plus_is_the_distance_between_unit_vectors():
    expected = squared_mahalanobis(normalize(X), Y, normalize(QUERIES))
    np.testing.assert_allclose(scores("mahalanobis++"), expected)


def test_neco_is_the_share_of_the_length_in_the_principal_subspace():
    scaler = StandardScaler().fit(X)
    standardized = scaler.transform(QUERIES)
    projected = PCA(4).fit(scaler.transform(X)).transform(standardized)
    share = np.linalg.norm(projected, axis=1) / np.linalg.norm(standardized, axis=1)
    np.testing.assert_allclose(scores("neco", dimension=4), -share)
    with_logit = scores("neco", dimension=4, times_max_logit=True)
    np.testing.assert_allclose(with_logit, -share * LOGITS.max(axis=1))


def test_kernel_pca_is_the_reconstruction_error_of_a_nystroem_map_on_the_least_confident():
    landmarks = normalize(X)[np.argsort(logsumexp(TRAIN_LOGITS, axis=1))[:80]]
    nystroem = Nystroem(gamma=0.15, n_components=80, random_state=0).fit(landmarks)
    pca = PCA(0.995).fit(nystroem.transform(normalize(X)))
    mapped = nystroem.transform(normalize(QUERIES))
    expected = np.linalg.norm(mapped - pca.inverse_transform(pca.transform(mapped)), axis=1)
    np.testing.assert_allclose(scores("kernel-pca", n_components=80), expected, rtol=1e-6)


def test_kernel_pcas_fourier_features_approximate_its_kernel():
    detector = fitted("kernel-pca", approximation="fourier", n_components=800, gamma=2)
    mapped = detector._map(QUERIES[:100])
    error = mapped @ mapped.T - rbf_kernel(normalize(QUERIES[:100]), gamma=2)
    assert np.abs(error).mean() < 0.04  # about 1 / √800


# All of them


@pytest.mark.parametrize("name", BASELINES)
def test_a_score_does_not_depend_on_the_batch(name):
    detector = fitted(name)
    alone = [detector.outlier_score(query[None])[0] for query in QUERIES[:20]]
    np.testing.assert_allclose(alone, detector.outlier_score(QUERIES)[:20], rtol=1e-6)


@pytest.mark.parametrize("name", BASELINES)
def test_extreme_samples_and_a_class_that_is_never_predicted_get_finite_scores(name):
    y = np.r_[Y[:-1], N_CLASSES]  # a class of one sample
    weight = np.r_[WEIGHT, np.zeros((1, N_FEATURES))]
    detector = fitted(name, y=y, weight=weight, bias=np.r_[BIAS, -1000])
    queries = np.stack([np.zeros(N_FEATURES), X.mean(axis=0), 1e6 * X[0]])
    assert np.isfinite(detector.outlier_score(queries)).all()


@pytest.mark.parametrize("name", [name for name in METHODS if detector_class(name).tuning_grid])
def test_each_point_of_a_tuning_grid_is_valid(name):
    grid = detector_class(name).tuning_grid
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        assert make_detector(name, **point).parameters.model_dump(include=set(grid)) == point


@pytest.mark.parametrize("name", ["vim", "neco"])
def test_a_principal_subspace_that_is_the_whole_space_is_refused(name):
    with pytest.raises(UnsuitableError, match="below the number of features, 20"):
        fitted(name, dimension=20)


def test_the_stored_fdbd_of_release_0_2_is_todays_default():
    today = {"method": "fdbd", **make_detector("fdbd").parameters.model_dump()}
    stored = {key: value for key, value in today.items() if key != "distance_as_normalizer"}
    assert with_added_parameters(stored) == today
