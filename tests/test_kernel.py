"""The kernel head of `nusa-kernel`, checked against independent computations."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from nusa import Model, make_detector
from nusa.classifiers.kernel import RIDGE_PENALTY
from nusa.classifiers.kernel_space import KernelSpace
from nusa.classifiers.landmarks import choose_landmarks
from nusa.classifiers.linear import LinearHead
from nusa.classifiers.nystroem import KERNEL_NOISE
from nusa.detectors.nusa_kernel import ComponentWeights
from support import blobs

DATA = blobs()
X, Y = DATA["train_x"], DATA["train_y"]
QUERIES = DATA["test_x"]
N_FEATURES = X.shape[1]
N_CLASSES = Y.max() + 1


def fit_head(x=X, y=Y, **parameters):
    return make_detector("nusa-kernel", **parameters).fit(x, y).classifier_


def gaussian_kernel(a, b):
    return np.exp(-(cdist(a, b) ** 2))


def posterior_variance(landmarks, points):
    """Return the variance at `points` of a Gaussian process that was observed at `landmarks`."""
    kernel = RBF(length_scale=0.5**0.5)  # exp(−d²)
    process = GaussianProcessRegressor(kernel, alpha=KERNEL_NOISE, optimizer=None)
    _, std = process.fit(landmarks, np.zeros(len(landmarks))).predict(points, return_std=True)
    return std**2


def test_the_null_space_share_is_the_posterior_variance_of_a_gaussian_process():
    head = fit_head()
    share = head.nystroem_.null_space_share(head.forward(QUERIES).kernel)
    expected = posterior_variance(head.landmarks_, head.space_.transform(QUERIES))
    np.testing.assert_allclose(share, expected, atol=1e-9)


@pytest.mark.parametrize("n_samples", [330, 10], ids=["many samples", "fewer than features"])
def test_the_kernels_distance_is_a_regularized_mahalanobis_distance(n_samples):
    x = X[:n_samples]
    y = Y[:n_samples] % 2
    width = 5
    space = KernelSpace(width).fit(x, y)

    class_means = np.array([x[y == label].mean(axis=0) for label in (0, 1)])
    residuals = x - class_means[y]
    covariance = residuals.T @ residuals / n_samples
    mean_eigenvalue = covariance.trace() / N_FEATURES
    precision = np.linalg.inv(covariance + 2 * mean_eigenvalue * np.eye(N_FEATURES))
    squared_bandwidth = width * np.trace(precision @ covariance)
    expected = cdist(QUERIES, x, "mahalanobis", VI=precision) ** 2 / squared_bandwidth
    np.testing.assert_allclose(cdist(space.transform(QUERIES), space.transform(x)) ** 2, expected)


N_LANDMARKS = 200
N_REFITS = 8


def test_the_closed_form_of_the_leave_one_out_regression_equals_refitting():
    head = fit_head(landmarks=N_LANDMARKS)
    landmarks = head.landmarks_
    factor = np.linalg.cholesky(
        gaussian_kernel(landmarks, landmarks) + KERNEL_NOISE * np.eye(N_LANDMARKS)
    )
    features = np.linalg.solve(factor, gaussian_kernel(landmarks, head.space_.transform(X))).T
    targets = np.eye(N_CLASSES)[Y]

    for position, sample in enumerate(head.leave_one_out_.indices[:N_REFITS]):
        others = np.arange(len(X)) != sample
        ridge = Ridge(RIDGE_PENALTY, fit_intercept=False).fit(features[others], targets[others])
        [expected] = ridge.predict(features[[sample]])
        np.testing.assert_allclose(head.leave_one_out_.regression[position], expected, atol=1e-8)


def test_the_closed_form_of_the_leave_one_out_share_equals_removing_the_samples_landmark():
    head = fit_head(landmarks=N_LANDMARKS)
    anchors = choose_landmarks(X, Y, head.space_, N_LANDMARKS, np.random.default_rng(0)).anchors
    samples = head.leave_one_out_.indices[:N_REFITS]
    has_a_landmark = np.isin(samples, anchors)
    assert has_a_landmark.any()
    assert not has_a_landmark.all()

    points = head.space_.transform(X)
    for position, sample in enumerate(samples):
        [expected] = posterior_variance(head.landmarks_[anchors != sample], points[[sample]])
        assert head.leave_one_out_.null_space_share[position] == pytest.approx(expected)


@pytest.mark.parametrize("samples", [X, X.round()], ids=["real numbers", "whole numbers"])
def test_the_model_file_holds_no_training_sample(samples):
    # The last sample is a class by itself, so the mean of that class would give it away.
    x = np.r_[samples, X[:1] + 9]
    y = [*Y, 5]
    Model.fit(x, y, DATA["val_x"], method="nusa-kernel", scale="none").save("m.safetensors")
    space = Model.load("m.safetensors").pipeline.classifier_.space_
    for name, array in load_file("m.safetensors").items():
        if array.ndim == 2 and array.shape[1] == N_FEATURES:
            rows = array[~np.isnan(array).all(axis=1)]  # a tiny class has no centre
            assert cdist(rows, x).min() > 1e-3, name
            assert cdist(rows, space.transform(x)).min() > 1e-3, name


def test_landmarks_are_shared_evenly_among_the_classes():
    y = np.repeat([0, 1, 2], [900, 100, 10])
    x = np.random.default_rng(0).normal(size=(len(y), 3))
    space = fit_head(x, y).space_
    landmarks = choose_landmarks(x, y, space, max_landmarks=110, rng=np.random.default_rng(0))
    assert np.bincount(y[landmarks.anchors]).tolist() == [50, 50, 10]


def test_class_probabilities_are_calibrated_on_new_samples():
    data = blobs(columns=3, rows=(300, 1, 1000))
    head = fit_head(data["train_x"], data["train_y"], landmarks=300)
    probabilities = softmax(head.classify(data["test_x"]).logits, axis=1)
    correct = probabilities.argmax(axis=1) == data["test_y"]
    confidence = probabilities.max(axis=1)
    assert correct.mean() < 0.85  # the classes overlap, so always being sure would be wrong

    bins = np.array_split(np.argsort(confidence), 5)
    calibration_errors = [abs(correct[rows].mean() - confidence[rows].mean()) for rows in bins]
    assert np.mean(calibration_errors) < 0.05


def noisy_ring(rng):
    angles = rng.uniform(0, 7, 700)
    return np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.03, (700, 2))


def test_with_one_class_the_hole_in_a_ring_is_detected():
    ring = noisy_ring(np.random.default_rng(0))
    detector = make_detector("nusa-kernel").fit(ring[:500])
    in_the_hole = ring[:200] / 3
    scores = detector.outlier_score(np.r_[ring[500:], in_the_hole])
    assert roc_auc_score(np.arange(400) >= 200, scores) > 0.99


def test_a_thousand_classes_of_four_samples_are_told_apart_and_from_unknown_ones():
    rng = np.random.default_rng(0)
    noisy_ring(rng)  # the bounds below were set for the random numbers that follow the ring's
    centres = rng.normal(size=(1100, 16))
    is_unknown = np.arange(1100) >= 1000
    y = np.arange(4000) % 1000
    detector = make_detector("nusa-kernel").fit(centres[y] + rng.normal(0, 0.2, (4000, 16)), y)
    test = centres + rng.normal(0, 0.2, centres.shape)
    assert (detector.predict(test[~is_unknown]) == np.arange(1000)).mean() > 0.99
    assert roc_auc_score(is_unknown, detector.outlier_score(test)) > 0.99


def test_a_sample_far_out_in_the_direction_of_a_class_is_assigned_to_that_class():
    y = np.arange(600) % 3
    x = 5 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(600, 3))
    detector = make_detector("nusa-kernel").fit(x, y)
    assert detector.predict(20 * np.eye(3)).tolist() == [0, 1, 2]
    assert detector.predict(900 * np.eye(3)).tolist() == [0, 1, 2]


def test_with_unit_length_a_samples_length_does_not_matter():
    detector = make_detector("nusa-kernel", unit_length=True).fit(X, Y)
    np.testing.assert_allclose(detector.outlier_score(7 * QUERIES), detector.outlier_score(QUERIES))


@pytest.fixture
def last_layer():
    """A stand-in for the last layer of a backbone."""
    rng = np.random.default_rng(0)
    return LinearHead(rng.normal(size=(N_CLASSES, N_FEATURES)), rng.normal(size=N_CLASSES))


def test_the_backbones_largest_logit_is_one_more_score_component_and_is_saved(last_layer):
    train_logits = last_layer.classify(X).logits.max(axis=1)
    query_logits = last_layer.classify(QUERIES).logits.max(axis=1)
    component = (train_logits.mean() - query_logits) / train_logits.std()
    without_layer = make_detector("nusa-kernel").fit(X, Y).outlier_score(QUERIES)
    expected = without_layer + ComponentWeights().backbone_logit * component

    detector = make_detector("nusa-kernel").fit_with_layer(X, Y, last_layer)
    np.testing.assert_allclose(detector.outlier_score(QUERIES), expected, atol=1e-9)

    restored = make_detector("nusa-kernel")
    restored.restore(detector.state())
    restored.classifier_ = detector.classifier_
    np.testing.assert_allclose(restored.outlier_score(QUERIES), expected, atol=1e-9)


def test_fitting_again_without_the_backbones_last_layer_forgets_it(last_layer):
    detector = make_detector("nusa-kernel").fit_with_layer(X, Y, last_layer)
    expected = make_detector("nusa-kernel").fit(X, Y).outlier_score(QUERIES)
    np.testing.assert_allclose(detector.fit(X, Y).outlier_score(QUERIES), expected)
