"""The terms of `nusa-auto` for embeddings, each against its formula."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import nusa
from nusa.classifiers.linear import LinearHead
from nusa.detectors.auto import early_layers
from nusa.detectors.auto.early_layers import EarlyLayers
from nusa.detectors.auto.layer_term import TermSamples
from nusa.support.arrays import normalize_rows
from nusa.support.errors import UnsuitableError

N_COLUMNS = 200


def fit(method, x, y):
    return nusa.make_detector(method, unit_length=True).fit(x, y)


def draw(rng, direction, cosines):
    """Return samples with about these cosines to a coordinate axis."""
    noise = normalize_rows(rng.normal(size=(len(cosines), N_COLUMNS)))
    return (
        np.outer(cosines, np.eye(N_COLUMNS)[direction]) + noise * np.sqrt(1 - cosines**2)[:, None]
    )


@pytest.fixture(scope="module")
def broad():
    """Two compact classes and a broad one, and unknown samples that share no direction."""
    rng = np.random.default_rng(0)
    ranges = [(0.7, 0.9), (0.7, 0.9), (0.35, 0.7)]
    x = np.vstack([draw(rng, label, rng.uniform(*each, 80)) for label, each in enumerate(ranges)])
    return x, np.arange(3).repeat(80), draw(rng, 3, np.full(50, 0.5))


def test_the_broad_class_term_is_a_hinge_on_the_largest_cosine(broad):
    x, y, unknown = broad
    auto, kernel = fit("nusa-auto", x, y), fit("nusa-kernel", x, y)
    queries = np.vstack([x[::10], unknown])
    largest = 1 - cdist(queries, kernel.class_directions_, "cosine").min(axis=1)
    added = auto.outlier_score(queries) - kernel.outlier_score(queries)
    np.testing.assert_allclose(added, 240 * np.maximum(0.25 - largest, 0), atol=1e-9)
    assert np.median(added[-len(unknown) :]) > 5


def test_the_broad_class_term_is_left_out_for_a_centred_class():
    x = np.random.default_rng(0).normal(size=(150, 20))
    auto, kernel = fit("nusa-auto", x[:100], None), fit("nusa-kernel", x[:100], None)
    np.testing.assert_array_equal(auto.outlier_score(x[100:]), kernel.outlier_score(x[100:]))


def test_the_broad_class_term_is_stored_and_exported(broad, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    x, y, unknown = broad
    parts = {"train_x": x[::2], "train_y": y[::2], "val_x": x[1::2], "val_y": y[1::2]}
    np.savez(tmp_path / "features.npz", **parts, meta='{"scale": "none"}')
    model = nusa.Model.fit(tmp_path / "features.npz")
    assert model.pipeline.detector_.embedding_.broad_classes_.slope_ > 0
    model.save(tmp_path / "model.safetensors")
    nusa.Model.load(tmp_path / "model.safetensors").export(tmp_path / "model.onnx")
    (score,) = runtime.InferenceSession(tmp_path / "model.onnx").run(["score"], {"x": unknown})
    np.testing.assert_allclose(score, model.predict(unknown).score, rtol=1e-6)


def test_with_a_last_layer_the_score_is_a_sum_of_four_standardized_components():
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    x = np.abs(rng.normal(size=(90, 6)) + 4 * np.eye(6)[y])
    queries = np.abs(rng.normal(size=(20, 6)))
    weight, bias = rng.normal(size=(3, 6)), rng.normal(size=3)
    detector = nusa.make_detector("nusa-auto", unit_length=True)
    head = detector.fit_with_layer(x, y, LinearHead(weight, bias)).classifier_

    def components(h, share):
        logits = h @ weight.T + bias
        lead = (logits.max(axis=1) - logits.mean(axis=1)) / cdist(h, [x.mean(axis=0)])[:, 0]
        return np.c_[np.log(share), -logits.max(axis=1), -lead, -np.log((h**2).sum(axis=1)) / 2]

    known = components(x[head.leave_one_out_.indices], head.leave_one_out_.null_space_share)
    new = components(queries, head.nystroem_.null_space_share(head.forward(queries).kernel))
    expected = (new - known.mean(axis=0)) / known.std(axis=0) @ [1.25, 1, 0.75, 0.75]
    np.testing.assert_allclose(detector.outlier_score(queries), expected)


def early_term(layer, last_layer=None):
    unused = dict.fromkeys(["x", "head", "parameters"]) | {"last_layer": last_layer}
    y = np.arange(len(layer)) % 2
    return EarlyLayers().fit(TermSamples(layers={"a": layer}, y=y, kind="image", seed=0, **unused))


def test_the_early_layers_are_standardized_as_if_each_sample_were_left_out():
    rng = np.random.default_rng(0)
    x, queries = rng.lognormal(size=(30, 10)), rng.lognormal(0.5, size=(8, 10))
    known, new = (np.arcsinh(3 * u) + u / 4 for u in (x / x.std(axis=0), queries / x.std(axis=0)))

    def log_distance(points, training):
        centred = training - training.mean(axis=0)
        precision = np.linalg.inv((centred.T @ centred + np.diag(10 * known.var(axis=0))) / 30)
        return np.log1p(cdist(points, [training.mean(axis=0)], "mahalanobis", VI=precision) ** 2)

    left_out = [log_distance(known[[i]], np.delete(known, i, axis=0)) for i in range(30)]
    z = (log_distance(new, known)[:, 0] - np.mean(left_out)) / np.std(left_out)
    gentle, steep = np.log1p(np.exp(2 * (z - 0.5))), np.log1p(np.exp(2 * (z - 3)))
    with_last_layer = early_term(x, LinearHead(np.eye(2), np.zeros(2)))
    np.testing.assert_allclose(with_last_layer.score({"a": queries}, None), 0.375 * gentle + steep)
    np.testing.assert_allclose(early_term(x).score({"a": queries}, None), steep)


def test_known_samples_get_a_small_term_from_layers_with_more_columns_than_samples():
    x = np.random.default_rng(0).normal(size=(300, 400))
    term = early_term(x[:60])
    known, shifted = term.score({"a": x[60:]}, None), term.score({"a": x[60:] + 1}, None)
    assert np.median(known) < 1
    assert roc_auc_score(np.repeat([0, 1], 240), np.r_[known, shifted]) > 0.99


def test_a_constant_column_of_a_layer_is_left_out():
    x = np.random.default_rng(0).normal(size=(50, 4)) * [1, 1, 1, 0]
    term = early_term(x)
    moved = x + np.array([0, 0, 0, 9])
    np.testing.assert_array_equal(term.score({"a": moved}, None), term.score({"a": x}, None))


def test_very_many_samples_of_the_layers_are_subsampled(monkeypatch):
    x = np.random.default_rng(0).normal(size=(4000, 4)).astype(np.float32)
    whole = early_term(x).score({"a": x}, None)
    monkeypatch.setattr(early_layers, "LARGE_CELLS", 4000)
    subsampled = early_term(x).score({"a": x}, None)
    assert 0.95 < np.corrcoef(whole, subsampled)[0, 1] < 0.99999


def test_layers_that_are_too_wide_are_refused():
    with pytest.raises(UnsuitableError, match="9,000 columns"):
        early_term(np.zeros((4, 9000)))
