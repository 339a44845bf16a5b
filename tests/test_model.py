"""Calibration, the model file, `fit` and `predict`."""

import io
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator

from nusa import InputError, Model, NuSAClassifier, make_detector, tensor_file
from nusa.calibration import Calibration
from nusa.detectors.registry import METHODS, detector_class
from nusa_experiments.data.features import read_features
from nusa_experiments.engine import network_trainer
from nusa_experiments.report.studies import load_studies
from support import COMMAND, ROOT, blob_table, blobs, damaged, refused, save_features

SAVABLE = [name for name in METHODS if detector_class(name).offers("state")]
DATA = blobs()
FIT = ["fit", "--features", "t.csv", "--label", "kind", "--out", "m.safetensors"]
V1 = ROOT / "tests/fixtures/v1"


def fit(method, **options):
    return Model.fit(
        *(DATA[name] for name in ("train_x", "train_y", "val_x")),
        method=method,
        outliers=DATA["train_x"][:30] + 2,
        trainer=network_trainer("fast"),
        **options,
    )


@pytest.fixture
def table():
    frame = blob_table(classes=4, columns=6, rows=(120, 1, 1), spread=1000)
    frame.to_csv("t.csv", index=False)
    return frame


def test_the_conformal_rate_is_exact_and_its_interval_covers():
    rng = np.random.default_rng(0)
    calibrations = [Calibration(rng.random(59), 0.05) for _ in range(1500)]
    rates = np.array([1 - c.threshold for c in calibrations])  # of uniform scores
    low, high = calibrations[0].rate_interval()
    assert rates.mean() == pytest.approx(0.05, abs=0.002)
    assert ((low <= rates) & (rates <= high)).mean() == pytest.approx(0.95, abs=0.015)


@given(st.lists(st.integers(-9, 9), min_size=19, max_size=80), st.sampled_from([0.05, 0.1, 0.29]))
def test_a_row_is_an_outlier_just_when_its_p_value_is_at_most_the_rate(scores, rate):
    calibration, new = Calibration(np.array(scores, float), rate), np.arange(-10, 10.5, 0.5)
    expected = np.array([(1 + sum(s >= v for s in scores)) / (len(scores) + 1) for v in new])
    np.testing.assert_allclose(calibration.p_values(new), expected)
    np.testing.assert_array_equal(new > calibration.threshold, expected <= rate)


@pytest.mark.parametrize("method", SAVABLE)
def test_a_saved_model_gives_the_same_answers_whatever_rows_surround_a_row(method):
    model = fit(method)
    model.save("m.safetensors")
    loaded, x = Model.load("m.safetensors"), DATA["val_x"]
    whole = model.predict(x)
    for before, after in zip(whole, loaded.predict(x), strict=True):
        np.testing.assert_array_equal(before, after)
    singly = [loaded.predict(row[None]) for row in x[:25]]
    np.testing.assert_allclose([one.score[0] for one in singly], whole.score[:25], rtol=1e-9)
    np.testing.assert_array_equal([one.p_value[0] for one in singly], whole.p_value[:25])
    assert (whole.nearest_class == DATA["val_y"]).mean() > 0.85
    assert whole.outlier.mean() <= 0.05


@pytest.mark.parametrize("method", ["knn", "lof", "ocsvm"])
def test_a_saved_detector_scores_as_pyod_does(method):
    pyod = make_detector(method).fit(DATA["train_x"], DATA["train_y"])
    ours = fit(method, scale="none").predict(DATA["test_x"]).score
    np.testing.assert_allclose(ours, pyod.outlier_score(DATA["test_x"]), rtol=1e-8)


def test_directional_is_scaled_but_never_centred():
    scaler = fit("directional").scorer.scaler
    assert not scaler.shift.any()
    np.testing.assert_allclose(scaler.spread, DATA["train_x"].std(0))


@given(position=st.floats(0, 1), flip=st.sampled_from([0, 1, 64, 255]))
def test_a_damaged_model_is_refused_or_unchanged(position, flip):
    whole = V1 / "model.safetensors"
    Path("m.safetensors").write_bytes(damaged(whole.read_bytes(), position, flip))
    try:
        model = Model.load("m.safetensors")
    except InputError as error:
        assert "m.safetensors" in str(error)
    else:
        x = np.ones((1, model.n_columns))
        assert model.predict(x) == Model.load(whole).predict(x)


def test_a_newer_model_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "FORMAT", 2)
        fit("cosine-mean").save("m.safetensors")
    with pytest.raises(InputError, match="model format 2"):
        Model.load("m.safetensors")


def test_files_of_format_1_open_whole(nusa):
    out = nusa("predict", V1 / "model.safetensors", V1 / "features.npz")[1]
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(out)), pd.read_csv(V1 / "predictions.csv")
    )
    [study] = load_studies([V1])
    expected = pd.read_csv(V1 / "metrics.csv").set_index("method").auroc.to_dict()
    found = {
        job.method: result.evaluation.metrics["auroc"] for job, result in study.results.items()
    }
    assert found == pytest.approx(expected)
    assert study.description.features == read_features(V1 / "features.npz").fingerprint()
    assert nusa("report", V1, "--out", "report")[0] == 0


def test_fit_then_predict_in_a_new_process(nusa, table):
    status, out, _ = nusa(*FIT, "--known", "ant,bee,cat", "--method", "knn")
    assert status == 0
    assert "of 74 known rows" in " ".join(out.split())
    shuffled = table.iloc[:, ::-1].rename(columns=str.upper).assign(note="=x")
    shuffled.to_csv("new.csv", sep=";", decimal=",", index=False)
    subprocess.run([*COMMAND, "predict", "m.safetensors", "new.csv", "--out", "p.csv"], check=True)
    found, expected = pd.read_csv("p.csv"), Model.load("m.safetensors").predict(table)
    assert " ".join(found.columns) == "row class nearest_class outlier score p_value"
    assert found.row.tolist() == list(range(1, len(table) + 1))
    np.testing.assert_allclose(found.score, expected.score, rtol=1e-7)
    assert (found["class"].isna() == found.outlier).all()
    assert found.outlier[table.kind == "dog"].mean() > 3 * found.outlier[table.kind != "dog"].mean()


def test_the_printed_fit_command_works_as_it_stands(nusa, table):
    table.assign(note="x").to_csv("my table.csv", index=False)
    Path("c.yaml").write_text("parameters: {knn: {n_neighbors: 2}}")
    data = ["--features", "my table.csv", "--label", "kind", "--drop", "note", "--config", "c.yaml"]
    out = nusa("run", *data, "--n-unknown", 1, "--methods", "knn,pca", "--workers", 1)[1]
    [line] = [line for line in out.splitlines() if "nusa fit" in line]
    assert nusa(*shlex.split(line)[1:])[0] == 0
    assert Model.load("model.safetensors").scorer.detector.parameters.n_neighbors == 2


def test_calibration_rows_are_val_or_a_fifth_that_training_never_sees(nusa):
    fitting = ["fit", "--method", "knn", "--out", "m.safetensors", "--features"]
    nusa(*fitting, save_features("a.npz", DATA))
    assert len(Model.load("m.safetensors").calibration.scores) == len(DATA["val_y"])
    nusa(*fitting, save_features("b.npz", {k: DATA[k] for k in ("train_x", "train_y")}))
    model = Model.load("m.safetensors")
    assert (len(model.calibration.scores), len(model.scorer.detector.rows)) == (66, 264)


def test_knn_ratio_learns_from_the_outlier_label(nusa, table):
    words = "--method", "knn-ratio", "--outlier-label", "dog", "--threshold", "classical"
    assert nusa(*FIT, *words)[0] == 0
    model = Model.load("m.safetensors")
    assert model.classes == ["ant", "bee", "cat"]
    assert (model.predict(table).outlier == (table.kind == "dog")).mean() > 0.9


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--false-alarm", "0.001"], "at least 999 calibration rows"),
        (["--false-alarm", "5"], "false_alarm"),
        (["--method", "vae"], "cannot be saved"),
        (["--method", "knn-ratio"], "--outlier-label"),
        (["--threshold", "classical"], "no classical threshold"),
        (["--known", "ant"], "two or more"),
        (["--out", "t.csv"], "overwrite"),
    ],
)
def test_fit_refuses(nusa, table, words, message):
    refused(nusa(*FIT, *words), message)
    assert not Path("m.safetensors").exists()


def test_predict_refuses_and_leaves_old_files_whole(nusa, table, monkeypatch):
    monkeypatch.setattr("nusa_experiments.data.cells.CHUNK_CELLS", 100)
    nusa(*FIT, "--method", "cosine-mean")
    Path("p.csv").write_text("old")
    predict = ["predict", "m.safetensors", "--out", "p.csv"]
    table.drop(columns=["size 1", "size 4"]).to_csv("few.csv", index=False)
    Path("late.csv").write_text(Path("t.csv").read_text() + "1,2,x,4,5,6,ant\n")
    refused(nusa(*predict, "few.csv"), "size 1, size 4")
    refused(nusa(*predict, "late.csv"), f"row {len(table) + 2}, column 'size 2'")
    refused(nusa(*predict, save_features("x.npz", {"x": np.ones((2, 3))})), "3 columns")
    refused(nusa(*predict, Path()), "no backbone")
    refused(nusa(*predict, "t.csv", "--out", "./t.csv"), "overwrite")
    assert Path("p.csv").read_text() == "old"
    assert not list(Path().glob(".*csv"))


def test_class_names_stay_text_in_predictions(nusa, table):
    table.assign(kind="=" + table.kind).to_csv("t.csv", index=False)
    nusa(*FIT, "--method", "cosine-mean")
    found = pd.read_csv(io.StringIO(nusa("predict", "m.safetensors", "t.csv")[1]))
    assert found.nearest_class.str.startswith("'=").all()


def test_the_classifier_passes_scikit_learns_checks():
    results = check_estimator(NuSAClassifier(min_steps=0, epochs=4), on_skip=None)
    assert {result["status"] for result in results} <= {"passed", "skipped"}


def test_the_classifier_in_a_pipeline_on_iris_with_one_species_unknown():
    x, y = load_iris(return_X_y=True)
    train_x, held_x, train_y, held_y = train_test_split(
        x[50:], y[50:], test_size=0.4, random_state=0
    )
    pipeline = make_pipeline(MinMaxScaler(), NuSAClassifier()).fit(train_x, train_y)
    assert pipeline.score(held_x, held_y) > 0.85
    scale, classifier = pipeline[0].transform, pipeline[-1]
    with pytest.raises(InputError, match="calibrate"):
        classifier.predict_open(scale(x))
    labels = classifier.calibrate(scale(held_x), 0.1).predict_open(scale(x), outlier=-1)
    flagged = classifier.outlier_score(scale(x)) > classifier.calibration_.threshold
    np.testing.assert_array_equal(labels, np.where(flagged, -1, pipeline.predict(x)))
    assert 0 < flagged[50:].mean() < 0.25
