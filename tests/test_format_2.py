"""What release 0.2 stored opens whole, and gives what it gave."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nusa import Model
from support import ROOT, paint_scenes, predictions, stored

V2 = ROOT / "tests/fixtures/v2"
MODELS = sorted(path.stem for path in V2.glob("models/*.safetensors"))


@pytest.mark.parametrize(
    ("model", "words", "tolerance"),
    [
        *((f"models/{name}", ["new.csv", "--why"], 1e-9) for name in MODELS),
        # Another processor may round an embedding the other way.
        ("photos/wrn-model", ["photos/new"], 0.05),
        ("text-model", ["sentences.csv"], 1e-3),
    ],
)
def test_a_model_gives_its_recorded_output_also_once_saved_again(nusa, model, words, tolerance):
    Model.load(V2 / f"{model}.safetensors").save("again.safetensors")
    expected = pd.read_csv(V2 / f"{model}.csv")
    for path in (V2 / f"{model}.safetensors", "again.safetensors"):
        found = predictions(nusa("predict", path, V2 / words[0], *words[1:]))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-6, atol=tolerance)


def test_a_run_folder_is_reported_and_extended(nusa):
    shutil.copytree(V2, ".", ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    assert nusa("report", "run")[0] == 0
    assert "expect the saved model to catch" in Path("run/report.html").read_text(encoding="utf-8")
    run = "run", "--features", "table.csv", "--outside", "odd=new.csv", "--unknown", "ash"
    err = nusa(*run, "--methods", "nusa-kernel,nusa,knn,pca", "--out", "run")[2]
    assert ("1 of 4 results" in err, len(stored("run"))) == (True, 4)
    for name in ("metrics.csv", "outside.csv"):
        found = pd.read_csv(f"run/{name}").query("method != 'pca'").reset_index(drop=True)
        pd.testing.assert_frame_equal(found, pd.read_csv(V2 / "run" / name))


def test_weights_give_their_recorded_features_with_the_last_layer_and_outside_set(nusa):
    photos = paint_scenes("photos", count=40, size=(12, 9))
    words = "--weights", V2 / "photos/wrn.safetensors", "--outside", f"new={V2 / 'photos/new'}"
    assert nusa("extract-features", "--data", photos, *words, "--out", "f.npz")[0] == 0
    found, recorded = np.load("f.npz"), np.load(V2 / "photos/wrn.npz")
    for name in ("test_x", "outside_new_x", "head_weight", "head_bias"):
        np.testing.assert_allclose(found[name], recorded[name], rtol=2e-3, atol=1e-4)
    assert "own last layer" in nusa("run", "--features", V2 / "photos/wrn.npz", "--workers", 1)[2]
