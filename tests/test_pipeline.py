"""`OpenSetPipeline`: its steps share their work, and each can be replaced."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from nusa import (
    ConformalCalibrator,
    Detector,
    InputError,
    Model,
    OpenSetClassifier,
    OpenSetPipeline,
    RangeGuard,
    TableSchema,
    make_detector,
)
from nusa.classifiers import kernel
from nusa.preprocessing.column_encoder import ColumnEncoder
from support import RecordingLogger, blobs, mixed_trees

DATA = blobs()
X, Y = DATA["train_x"], DATA["train_y"]
HELD_OUT, HELD_OUT_Y, QUERIES = DATA["val_x"], DATA["val_y"], DATA["test_x"]


class DistanceToMean(Detector):
    def fit(self, x, y):
        self.mean_ = x.mean(axis=0)
        return self

    def outlier_score(self, x):
        return np.linalg.norm(x - self.mean_, axis=1)


def calibrated(**parts):
    return OpenSetPipeline(**parts).fit(X, Y).calibrate(HELD_OUT)


def count_rows(monkeypatch, owner, name, position):
    """Return a list that gets the number of rows of an argument at each call of a function."""
    counts = []
    original = getattr(owner, name)

    def counting(*arguments):
        counts.append(len(arguments[position]))
        return original(*arguments)

    monkeypatch.setattr(owner, name, counting)
    return counts


@pytest.mark.parametrize("method", ["nusa-kernel", "knn", "directional"])
def test_predicting_encodes_a_sample_once_and_computes_its_kernel_once(monkeypatch, method):
    model = Model.fit(X, Y, HELD_OUT, method=method)
    encoded = count_rows(monkeypatch, ColumnEncoder, "_unscaled", position=1)
    kernel_rows = count_rows(monkeypatch, kernel.KernelHead, "_squared_landmark_distances", 1)
    model.predict(QUERIES)
    assert sum(encoded) == len(QUERIES)
    assert sum(kernel_rows) == len(QUERIES)


def test_the_pipeline_the_model_and_the_classifier_calibrate_alike():
    held_out = np.concatenate([HELD_OUT, X[:5], *[HELD_OUT[:20]] * 4])  # with both kinds of copy
    queries = np.concatenate([QUERIES, 2 * QUERIES, 50 * QUERIES[:5]])
    model = Model.fit(X, Y, held_out, false_alarm_rate=0.1)
    detector = make_detector(model.method, seed=model.pipeline.detector_.seed)
    pipeline = OpenSetPipeline(detector=detector, calibrator=ConformalCalibrator(0.1))
    classifier = OpenSetClassifier().fit(X, Y).calibrate(held_out, false_alarm_rate=0.1)

    expected = model.predict(queries)
    found = pipeline.fit(X, Y).calibrate(held_out).predict(queries)
    np.testing.assert_allclose(found.score, expected.score)
    np.testing.assert_array_equal(found.p_value, expected.p_value)
    np.testing.assert_array_equal(classifier.predict_open(queries, -1) == -1, expected.outlier)


def test_a_users_detector_gets_the_encoded_samples():
    standardized = StandardScaler().fit(X).transform(QUERIES)
    scores = calibrated(detector=DistanceToMean()).outlier_score(QUERIES)
    np.testing.assert_allclose(scores, np.linalg.norm(standardized, axis=1))


def test_a_users_classifier_gives_the_classes_and_the_confidence():
    scaler = StandardScaler().fit(X)
    expected = LogisticRegression().fit(scaler.transform(X), Y)
    probabilities = expected.predict_proba(scaler.transform(QUERIES))
    prediction = calibrated(classifier=LogisticRegression()).predict(QUERIES)
    np.testing.assert_array_equal(prediction.nearest_class, probabilities.argmax(axis=1))
    np.testing.assert_allclose(prediction.confidence, probabilities.max(axis=1), rtol=1e-6)


def test_a_classifier_without_probabilities_gives_no_confidence():
    prediction = calibrated(classifier=RidgeClassifier()).predict(QUERIES)
    assert np.isnan(prediction.confidence).all()
    assert (prediction.nearest_class == DATA["test_y"]).mean() > 0.85


def test_a_users_transformer_replaces_the_encoder():
    pca = PCA(3).fit(X)
    distances, _ = NearestNeighbors().fit(pca.transform(X)).kneighbors(pca.transform(QUERIES))
    scores = calibrated(encoder=PCA(3), detector="knn").outlier_score(QUERIES)
    np.testing.assert_allclose(scores, distances[:, -1])


def test_a_transformer_that_keeps_missing_values_is_named_as_the_cause():
    frame = mixed_trees(300)
    with pytest.raises(InputError, match="The encoder, StandardScaler, returned NaN"):
        OpenSetPipeline(encoder=StandardScaler()).fit(frame.drop(columns="label"), frame.label)


def test_a_users_schema_chooses_the_columns():
    frame = mixed_trees(300)
    pipeline = OpenSetPipeline(schema=TableSchema(drop="label,site")).fit(frame, frame.label)
    assert pipeline.schema_.names == ["a", "b", "c", "d", "bark", "tall"]


def test_a_users_calibrator_makes_the_decisions():
    class FlagsNothing(ConformalCalibrator):
        def predict(self, raw):
            return super().predict(raw)._replace(outlier=np.zeros(len(raw.score), bool))

    assert not calibrated(calibrator=FlagsNothing()).predict(100 * QUERIES).outlier.any()


def test_without_the_range_guard_a_score_of_angles_passes_a_far_sample():
    far = 1000 * X[:20]
    parts = {"detector": "cosine-mean", "scale": "none"}
    assert calibrated(range_guard=RangeGuard(), **parts).predict(far).outlier.all()
    assert calibrated(range_guard=None, **parts).predict(far).outlier.mean() < 0.2


def test_the_parts_that_are_passed_in_stay_unfitted():
    detector, classifier, guard = DistanceToMean(), LogisticRegression(), RangeGuard()
    calibrated(detector=detector, classifier=classifier, range_guard=guard)
    assert not hasattr(detector, "mean_")
    assert not hasattr(classifier, "coef_")
    assert not hasattr(guard, "ranges_")


def test_a_data_frame_keeps_its_labels_and_a_bad_cell_is_its_samples_problem():
    frame = mixed_trees(300)
    pipeline = OpenSetPipeline().fit_calibrate(frame.drop(columns="label"), frame.label)
    new = mixed_trees(30, seed=1).astype({"a": object})
    new.loc[3, "a"] = "oops"
    prediction = pipeline.predict(new.iloc[:, ::-1])
    assert np.flatnonzero(prediction.problem).tolist() == [3]
    assert prediction.outlier[3]
    assert np.delete(prediction.nearest_class, 3).tolist() == new.label.drop(3).tolist()


def test_the_summary_counts_by_true_class_and_leaves_out_copies_of_training_samples():
    pipeline = OpenSetPipeline().fit(X, Y)
    logger = RecordingLogger()
    pipeline.calibrate(np.r_[X[:7], HELD_OUT], np.r_[Y[:7], HELD_OUT_Y], logger=logger)
    is_correct = pipeline.predict(HELD_OUT).nearest_class == HELD_OUT_Y
    assert pipeline.summary_.n_samples == np.bincount(HELD_OUT_Y).tolist()
    assert pipeline.summary_.n_correct == np.bincount(HELD_OUT_Y[is_correct]).tolist()
    assert "7 of the 162 calibration samples" in logger.text


def test_out_of_fold_scores_come_from_fits_that_never_saw_the_samples_group():
    x = np.repeat(X, 2, axis=0) + np.random.default_rng(0).normal(0, 1e-6, (2 * len(X), 12))
    pairs = np.repeat(np.arange(len(X)), 2)
    pipeline = OpenSetPipeline(detector=make_detector("knn", n_neighbors=1))
    pipeline.fit_calibrate(x, groups=pairs)
    assert pipeline.calibrator_.overall_threshold_.scores.min() > 0.5


def test_repeated_samples_with_a_code_for_missing_calibrate_as_with_nan():
    x, y = np.r_[X, X[:40]], np.r_[Y, Y[:40]]
    is_missing = np.zeros(x.shape, bool)
    is_missing[:40, 0] = is_missing[-40:, 0] = True

    def calibration_scores(missing_value):
        frame = pd.DataFrame(np.where(is_missing, missing_value, x)).add_prefix("column ")
        pipeline = OpenSetPipeline(detector="knn").fit_calibrate(frame, y)
        return pipeline.calibrator_.overall_threshold_.scores

    np.testing.assert_allclose(calibration_scores(-9999), calibration_scores(np.nan))


def test_fitting_again_drops_the_calibration():
    pipeline = calibrated().fit(X, Y)
    with pytest.raises(InputError, match="Call calibrate"):
        pipeline.predict(QUERIES)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: OpenSetPipeline().predict(X), "not fitted"),
        (lambda: OpenSetPipeline().calibrate(X), "not fitted"),
        (lambda: make_detector("knn").outlier_score(X), "not fitted"),
        (lambda: make_detector("nusa-kernel").predict(X), "not fitted"),
        (lambda: calibrated(scale="None"), "scale must be"),
        (lambda: calibrated(detector=PCA()), "nusa.Detector"),
        (lambda: calibrated(detector="knn", classifier=None), "no classifier"),
        (lambda: calibrated(detector="knn-ratio"), "examples of outliers"),
        (lambda: calibrated(detector="directional", encoder=PCA()), "'uncentred' features"),
        (lambda: calibrated(calibrator=None), "cannot be calibrated"),
        (lambda: calibrated(calibrator=ConformalCalibrator(threshold="classical")), "no classical"),
        (lambda: calibrated().calibrate(HELD_OUT, HELD_OUT_Y + 1), "not known classes: 5"),
        (lambda: calibrated().calibrate(HELD_OUT[:18]), "at least 19"),
        (lambda: Model.fit(X, Y).pipeline.calibrate(HELD_OUT), "Call recalibrated instead"),
    ],
)
def test_misuse_gets_a_message(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()
