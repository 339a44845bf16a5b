"""What release 0.1 stored opens whole, and gives what it gave."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nusa import Model
from nusa.data.feature_files import read_features
from nusa_experiments.store.loading import load_studies
from support import V1, paint_images, predictions, refused, stored

MODELS = sorted(path.stem for path in V1.glob("models/*.safetensors"))


@pytest.mark.parametrize(
    ("model", "rows", "recorded"),
    [
        ("model", "features.npz", "predictions"),
        *((f"models/{name}", "new.csv", f"models/{name}") for name in MODELS),
        *((f"photos/{net}-model", "photos/new", f"photos/{net}-model") for net in ("wrn", "timm")),
    ],
)
def test_a_model_gives_its_recorded_output_also_once_saved_again(nusa, model, rows, recorded):
    Model.load(V1 / f"{model}.safetensors").save("again.safetensors")
    expected = pd.read_csv(V1 / f"{recorded}.csv")
    for path in (V1 / f"{model}.safetensors", "again.safetensors"):
        found = predictions(nusa("predict", path, V1 / rows))
        # Another processor may round a backbone's float16 features the other way.
        tolerance = 1e-4 if "photos" in model else 1e-9
        pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-6, atol=tolerance)


def test_a_model_from_python_keeps_its_labels_and_refuses_a_gap(nusa):
    new = pd.read_csv(V1 / "new.csv")
    found = Model.load(V1 / "from-python.safetensors").predict(new.to_numpy()).to_frame()
    expected = pd.read_csv(V1 / "from-python.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected)
    new.assign(fixed=None).to_csv("gaps.csv", index=False)
    status, out, _ = nusa("predict", V1 / "models/knn.safetensors", "gaps.csv")
    assert (status, out.count(',,,1,,,,"a missing value, which')) == (1, len(new))
    refused(nusa("predict", V1 / "models/knn.safetensors", V1 / "new.csv", "--why"), "again")


def test_a_store_gives_its_recorded_metrics(nusa):
    [study] = load_studies([V1])
    expected = pd.read_csv(V1 / "metrics.csv").set_index("method").auroc.to_dict()
    found = {job.method: r.evaluation.metrics["auroc"] for job, r in study.results.items()}
    assert found == pytest.approx(expected)
    assert study.description.fingerprint == read_features(V1 / "features.npz").fingerprint()
    assert nusa("report", V1, "--out", "report")[0] == 0


def test_weights_give_their_recorded_features_and_features_their_backbone(nusa):
    photos = paint_images("photos", count=40, size=(12, 9))
    weights = V1 / "photos/wrn.safetensors"
    assert (
        nusa("extract-features", "--data", photos, "--weights", weights, "--out", "f.npz")[0] == 0
    )
    found, recorded = np.load("f.npz"), np.load(V1 / "photos/wrn.npz")
    np.testing.assert_allclose(found["test_x"], recorded["test_x"], rtol=2e-3, atol=1e-4)
    model = Model.fit(V1 / "photos/wrn.npz", method="cosine-mean", false_alarm_rate=0.2)
    assert model.predict(V1 / "photos/new/bee/0.png").nearest_class.tolist() == ["bee"]


@pytest.mark.parametrize("default_folder", [False, True])
def test_a_tables_run_folder_is_extended_and_a_changed_method_asks_for_redo(nusa, default_folder):
    folder = Path("results/runs/table-1fa0f155" if default_folder else "run")
    shutil.copytree(V1 / "table-run", folder)
    shutil.copy(V1 / "table.csv", ".")
    run = ["run", "--features", "table.csv", "--label", "kind", "--unknown", "dog", "--workers", 1]
    run += [] if default_folder else ["--out", folder]
    before = pd.read_csv(folder / "metrics.csv").set_index("method")
    status, _, err = nusa(*run, "--unknown", "cat", "--methods", "nusa,energy,knn")
    assert (status, "3 of 6 results" in err) == (0, True)
    changed = "lof,mahalanobis,hotelling,mcd"
    refused(nusa(*run, "--methods", changed), "another version", f"--redo {changed}")
    assert len(stored(folder)) == 11
    assert (
        nusa(
            *run, "--methods", f"{changed},nusa,energy,knn", "--redo", f"{changed},nusa,energy,knn"
        )[0]
        == 0
    )
    after = pd.read_csv(folder / "metrics.csv").query("known == 'ant bee cat'").set_index("method")
    same = ["nusa", "energy", "knn"]
    pd.testing.assert_series_equal(after.auroc[same], before.auroc[same])
