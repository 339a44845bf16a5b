"""Files that release 0.3 wrote can still be read, and give the results that it recorded.

write_fixtures.py made them.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nusa import Model, read
from recorded import (
    assert_recorded_predictions,
    assert_run_is_extended,
    copy_run_folder,
    table_models,
)
from support import ROOT, paint_scenes, succeeded

V3 = ROOT / "tests/fixtures/v3"
FEATURES = V3 / "photos/features"
# timm's networks were shrunk for these files, so torch could not rebuild them for a GPU.
ON_CPU = ["--device", "cpu"]


@pytest.mark.parametrize(
    ("model", "samples", "options", "tolerance"),
    [
        *((model, "new.csv", ["--why"], 1e-5) for model in table_models(V3)),
        # Another processor rounds an embedding differently.
        ("text/short", "text/short-new.csv", ON_CPU, 1e-3),
        ("text/long", "text/long-new.csv", ON_CPU, 1e-3),
        ("photos/network-model", "photos/new", ON_CPU, 5e-3),
        # These embeddings have 16 bits. One step moves a defect's score, near 100, by up to 0.5.
        ("photos/timm-model", "photos/new", ON_CPU, 0.1),
        ("photos/defects", "photos/parts", ON_CPU, 1.0),
    ],
)
def test_a_model_gives_its_recorded_output_before_and_after_saving_it_again(
    nusa, model, samples, options, tolerance
):
    assert_recorded_predictions(nusa, V3 / model, [V3 / samples, *options], tolerance)


def test_a_model_gives_its_recorded_output_without_the_early_layers():
    model = Model.load(V3 / "photos/network-model.safetensors")
    found = model.predict(np.load(FEATURES / "outside_new_x.npy"))
    recorded = pd.read_csv(V3 / "photos/without-layers.csv")
    np.testing.assert_allclose(found.score, recorded.score, atol=1e-3)
    np.testing.assert_allclose(found.p_value, recorded.p_value)


def test_a_model_gives_its_recorded_review(nusa):
    model = V3 / "models/nusa-auto.safetensors"
    succeeded(nusa("review", model, V3 / "shifted.csv", "--out", "review"))
    found = json.loads(Path("review/review.json").read_text(encoding="utf-8"))
    recorded = json.loads((V3 / "review.json").read_text(encoding="utf-8"))
    assert recorded["shifted_columns"] == ["b"]
    for key in ("rows", "flagged", "new_class", "shift", "shifted_columns"):
        assert found[key] == recorded[key]


def test_a_run_folder_can_be_reported(nusa):
    run_folder = copy_run_folder(V3)
    succeeded(nusa("report", run_folder))
    assert "nusa-auto" in (run_folder / "report.html").read_text(encoding="utf-8")


def test_a_run_folder_is_extended_by_a_method_and_keeps_its_results(nusa):
    copy_run_folder(V3)
    assert_run_is_extended(nusa, V3, stored_methods="nusa-auto,nusa,knn")


def test_weights_give_their_recorded_features_layers_and_last_layer(nusa):
    for seed, split in enumerate(["train", "val", "test"]):
        paint_scenes(f"split/{split}", count=10, size=(12, 9), seed=seed)
    options = ["--weights", FEATURES / "weights.safetensors", "--outside", f"new={V3}/photos/new"]
    succeeded(nusa("extract-features", "--data", "split", *options, "--out", "f.npz"))
    found = np.load("f.npz")
    for name in ("outside_new_x", "outside_new_x_0", "outside_new_x_2", "head_weight", "head_bias"):
        np.testing.assert_allclose(found[name], np.load(FEATURES / f"{name}.npy"), atol=1e-4)


def test_a_feature_folder_is_read_with_its_layers_last_layer_and_ood_set():
    data = read(FEATURES)
    assert list(data.layer_names) == ["0", "2"]
    assert data.backbone_layer() is not None
    np.testing.assert_array_equal(data.parts["test"].x, np.load(FEATURES / "test_x.npy"))
    np.testing.assert_array_equal(data.ood_sets["new"], np.load(FEATURES / "outside_new_x.npy"))
