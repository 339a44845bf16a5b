"""The kernel head, against independent ways to the same numbers."""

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
from nusa.classifiers import kernel, nystroem
from nusa.classifiers.landmarks import choose_landmarks
from nusa.classifiers.linear import LinearHead
from nusa.detectors import nusa_kernel
from support import blobs

DATA = blobs()
X, Y, QUERIES = DATA["train_x"], DATA["train_y"], DATA["test_x"]


def head(x=X, y=Y, **parameters):
    return make_detector("nusa-kernel", **parameters).fit(x, y).classifier_


def variance(landmarks, points):
    process = GaussianProcessRegressor(RBF(0.5**0.5), alpha=nystroem.KERNEL_NOISE, optimizer=None)
    return process.fit(landmarks, np.zeros(len(landmarks))).predict(points, return_std=True)[1] ** 2


def test_the_share_is_a_gaussian_processes_variance():
    fitted = head()
    expected = variance(fitted.landmarks_, fitted.space_.transform(QUERIES))
    np.testing.assert_allclose(
        fitted.nystroem_.null_space_share(fitted.forward(QUERIES).kernel), expected, atol=1e-9
    )


@pytest.mark.parametrize("rows", [330, 10])
def test_the_metric_is_the_shrunken_mahalanobis_distance_at_the_width_asked_for(rows):
    x, y = X[:rows], Y[:rows] % 2
    metric = head(x, y, width=5).space_
    residuals = x - np.array([x[y == c].mean(0) for c in (0, 1)])[y]
    covariance = residuals.T @ residuals / rows
    inverse = np.linalg.inv(covariance + 2 * covariance.trace() / 12 * np.eye(12))
    expected = cdist(QUERIES, x, "mahalanobis", VI=inverse) ** 2 / (
        5 * np.trace(inverse @ covariance)
    )
    np.testing.assert_allclose(cdist(metric.transform(QUERIES), metric.transform(x)) ** 2, expected)


def test_the_closed_forms_are_what_leaving_a_row_out_gives():
    fitted = head(landmarks=200)
    own = np.full(len(X), -1)
    own[choose_landmarks(X, Y, fitted.space_, 200, np.random.default_rng(0)).anchors] = np.arange(
        200
    )
    points, landmarks = fitted.space_.transform(X), fitted.landmarks_
    factor = np.linalg.cholesky(
        np.exp(-(cdist(landmarks, landmarks) ** 2)) + nystroem.KERNEL_NOISE * np.eye(200)
    )
    phi = np.linalg.solve(factor, np.exp(-(cdist(landmarks, points) ** 2))).T
    assert {-1} < set(own[fitted.leave_one_out_.indices[:8]])
    for place, row in enumerate(fitted.leave_one_out_.indices[:8]):
        others = np.arange(len(X)) != row
        ridge = Ridge(kernel.RIDGE_PENALTY, fit_intercept=False).fit(
            phi[others], np.eye(5)[Y[others]]
        )
        np.testing.assert_allclose(
            fitted.leave_one_out_.regression[place], ridge.predict(phi[[row]])[0], atol=1e-8
        )
        rest = landmarks[np.arange(200) != own[row]]
        assert fitted.leave_one_out_.null_space_share[place] == pytest.approx(
            variance(rest, points[[row]])[0]
        )


@pytest.mark.parametrize("grid", [False, True])
def test_the_file_holds_no_training_row(grid):
    x = np.r_[X.round() if grid else X, X[:1] + 9]  # and a class of one row
    Model.fit(x, [*Y, 5], DATA["val_x"], scale="none").save("m.safetensors")
    metric = Model.load("m.safetensors").pipeline.classifier_.space_
    for name, array in load_file("m.safetensors").items():
        if array.ndim == 2 and array.shape[1] == 12:
            assert min(cdist(array, x).min(), cdist(array, metric.transform(x)).min()) > 1e-3, name


def test_landmarks_come_evenly_from_the_classes():
    y = np.repeat([0, 1, 2], [900, 100, 10])
    x = np.random.default_rng(0).normal(size=(1010, 3))
    anchors = choose_landmarks(x, y, head(x, y).space_, 110, np.random.default_rng(0)).anchors
    assert np.bincount(y[anchors]).tolist() == [50, 50, 10]


def test_probabilities_mean_what_they_say_on_new_rows():
    data = blobs(columns=3, rows=(300, 1, 1000))
    p = softmax(
        head(data["train_x"], data["train_y"], landmarks=300).classify(data["test_x"]).logits,
        axis=1,
    )
    correct, confidence = p.argmax(1) == data["test_y"], p.max(1)
    assert correct.mean() < 0.85
    bins = np.array_split(np.argsort(confidence), 5)
    assert np.mean([abs(correct[rows].mean() - confidence[rows].mean()) for rows in bins]) < 0.05


def test_one_class_or_a_thousand():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 7, 700)
    ring = np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.03, (700, 2))
    scores = (
        make_detector("nusa-kernel")
        .fit(ring[:500])
        .outlier_score(np.r_[ring[500:], ring[:200] / 3])
    )
    assert roc_auc_score(np.arange(400) >= 200, scores) > 0.99  # the hole is found

    centres, y = rng.normal(size=(1100, 16)), np.arange(4000) % 1000
    detector = make_detector("nusa-kernel").fit(centres[y] + rng.normal(0, 0.2, (4000, 16)), y)
    new = centres + rng.normal(0, 0.2, centres.shape)
    assert (detector.predict(new[:1000]) == np.arange(1000)).mean() > 0.99
    assert roc_auc_score(np.arange(1100) >= 1000, detector.outlier_score(new)) > 0.99


def test_a_row_far_beyond_one_class_is_nearest_to_that_class():
    y = np.arange(600) % 3
    x = 5 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(600, 3))
    detector = make_detector("nusa-kernel").fit(x, y)
    assert detector.predict(np.r_[20 * np.eye(3), 900 * np.eye(3)]).tolist() == [0, 1, 2] * 2


def test_embeddings_are_brought_to_unit_length():
    detector = make_detector("nusa-kernel", unit_length=True).fit(X, Y)
    np.testing.assert_allclose(detector.outlier_score(7 * QUERIES), detector.outlier_score(QUERIES))


def test_the_backbones_own_largest_logit_is_one_more_sign_and_is_saved():
    rng = np.random.default_rng(0)
    layer = LinearHead(rng.normal(size=(Y.max() + 1, X.shape[1])), rng.normal(size=Y.max() + 1))
    alone = make_detector("nusa-kernel").fit(X, Y).outlier_score(QUERIES)
    helped = make_detector("nusa-kernel").fit_with_layer(X, Y, layer)
    usual, new = (layer.classify(x).logits.max(1) for x in (X, QUERIES))
    expected = alone + nusa_kernel.WEIGHTS[-1] * (usual.mean() - new) / usual.std()
    (restored := make_detector("nusa-kernel")).restore(helped.state())
    restored.classifier_ = helped.classifier_
    for detector in (helped, restored):
        np.testing.assert_allclose(detector.outlier_score(QUERIES), expected, atol=1e-9)
    np.testing.assert_allclose(helped.fit(X, Y).outlier_score(QUERIES), alone)
