"""Files that release 0.1 wrote can still be read, and give the results that it recorded."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nusa import Model
from nusa.data.feature_files import read_features
from nusa_experiments.store.loading import load_studies
from support import V1, paint_images, predictions, refused, stored, succeeded

TABLE_MODELS = [f"models/{path.stem}" for path in sorted(V1.glob("models/*.safetensors"))]
IMAGE_MODELS = ["photos/wrn-model", "photos/timm-model"]


@pytest.mark.parametrize(
    ("model", "samples", "recorded", "tolerance"),
    [
        ("model", "features.npz", "predictions", 1e-9),
        *((model, "new.csv", model, 1e-9) for model in TABLE_MODELS),
        # Another processor may round a backbone's float16 features the other way.
        *((model, "photos/new", model, 1e-4) for model in IMAGE_MODELS),
    ],
)
def test_a_model_gives_its_recorded_output_before_and_after_saving_it_again(
    nusa, model, samples, recorded, tolerance
):
    original = V1 / f"{model}.safetensors"
    Model.load(original).save("again.safetensors")
    expected = pd.read_csv(V1 / f"{recorded}.csv")
    for path in (original, "again.safetensors"):
        found = predictions(nusa("predict", path, V1 / samples))
        pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-6, atol=tolerance)


def test_a_model_fitted_in_python_keeps_its_labels():
    model = Model.load(V1 / "from-python.safetensors")
    found = model.predict(pd.read_csv(V1 / "new.csv").to_numpy()).to_frame()
    expected = pd.read_csv(V1 / "from-python.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected)


def test_a_model_cannot_score_a_row_with_a_missing_value(nusa):
    new = pd.read_csv(V1 / "new.csv").assign(fixed=None)
    new.to_csv("missing.csv", index=False)
    result = nusa("predict", V1 / "models/knn.safetensors", "missing.csv")
    assert result.status == 1
    outlier_without_class_or_score = ',,,1,,,,"a missing value, which'
    assert result.stdout.count(outlier_without_class_or_score) == len(new)


def test_a_model_must_be_fitted_again_to_give_explanations(nusa):
    refused(nusa("predict", V1 / "models/knn.safetensors", V1 / "new.csv", "--why"), "again")


def test_a_store_gives_its_recorded_metrics():
    [study] = load_studies([V1])
    expected = pd.read_csv(V1 / "metrics.csv").set_index("method").auroc.to_dict()
    found = {
        job.method: result.evaluation.metrics["auroc"] for job, result in study.results.items()
    }
    assert found == pytest.approx(expected)


def test_a_feature_file_still_has_the_fingerprint_in_its_store():
    [study] = load_studies([V1])
    assert read_features(V1 / "features.npz").fingerprint() == study.description.fingerprint


def test_a_store_can_be_reported(nusa):
    succeeded(nusa("report", V1, "--out", "report"))


def test_weights_give_their_recorded_features(nusa):
    images = paint_images("photos", count=40, size=(12, 9))
    weights = V1 / "photos/wrn.safetensors"
    succeeded(nusa("extract-features", "--data", images, "--weights", weights, "--out", "f.npz"))
    found = np.load("f.npz")
    recorded = np.load(V1 / "photos/wrn.npz")
    np.testing.assert_allclose(found["test_x"], recorded["test_x"], rtol=2e-3, atol=1e-4)


def test_a_model_fitted_on_a_feature_file_finds_its_backbone():
    model = Model.fit(V1 / "photos/wrn.npz", method="cosine-mean", false_alarm_rate=0.2)
    assert model.predict(V1 / "photos/new/bee/0.png").nearest_class.tolist() == ["bee"]


@pytest.mark.parametrize(
    ("folder", "out_option"),
    [("run", ["--out", "run"]), ("results/runs/table-1fa0f155", [])],
    ids=["a given folder", "the default folder"],
)
def test_a_run_folder_is_extended_and_methods_that_have_changed_need_redo(nusa, folder, out_option):
    shutil.copytree(V1 / "table-run", folder)
    shutil.copy(V1 / "table.csv", ".")
    run = ["run", "--features", "table.csv", "--label", "kind", "--unknown", "dog", "--workers", 1]
    run += out_option
    unchanged = "nusa,energy,knn"
    changed = "lof,mahalanobis,hotelling,mcd"  # since release 0.1
    metrics_file = Path(folder, "metrics.csv")
    recorded = pd.read_csv(metrics_file).set_index("method").auroc

    with_second_class_split = succeeded(nusa(*run, "--unknown", "cat", "--methods", unchanged))
    assert "3 of 6 results" in with_second_class_split.stderr

    refused(nusa(*run, "--methods", changed), "another version", f"--redo {changed}")
    assert len(stored(folder)) == 11

    all_methods = f"{changed},{unchanged}"
    succeeded(nusa(*run, "--methods", all_methods, "--redo", all_methods))
    redone = pd.read_csv(metrics_file).query("known == 'ant bee cat'").set_index("method").auroc
    names = unchanged.split(",")
    pd.testing.assert_series_equal(redone[names], recorded[names])
