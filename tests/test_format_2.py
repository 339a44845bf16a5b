"""Files that release 0.2 wrote can still be read, and give the results that it recorded."""

import numpy as np
import pandas as pd
import pytest

from recorded import (
    assert_recorded_predictions,
    assert_run_is_extended,
    copy_run_folder,
    table_models,
)
from support import ROOT, paint_scenes, succeeded

V2 = ROOT / "tests/fixtures/v2"
TABLE_MODELS = table_models(V2)


@pytest.mark.parametrize(
    ("model", "samples", "options", "tolerance"),
    [
        *((model, "new.csv", ["--why"], 1e-9) for model in TABLE_MODELS),
        # Another processor may round an embedding the other way.
        ("photos/wrn-model", "photos/new", [], 0.05),
        ("text-model", "sentences.csv", [], 1e-3),
    ],
)
def test_a_model_gives_its_recorded_output_before_and_after_saving_it_again(
    nusa, model, samples, options, tolerance
):
    assert_recorded_predictions(nusa, V2 / model, [V2 / samples, *options], tolerance)


@pytest.fixture
def run_folder():
    """Copy the recorded run folder, "run", and its data into the working directory."""
    return copy_run_folder(V2)


def test_a_run_folder_can_be_reported(nusa, run_folder):
    succeeded(nusa("report", run_folder))
    report = (run_folder / "report.html").read_text(encoding="utf-8")
    assert "expect the saved model to catch" in report


def test_a_run_folder_is_extended_by_a_method_and_keeps_its_results(nusa, run_folder):
    assert_run_is_extended(nusa, V2, stored_methods="nusa-kernel,nusa,knn")
    heads = pd.read_csv(run_folder / "metrics.csv").dropna(subset="head")
    assert heads[["method", "head"]].to_numpy().tolist() == [["nusa", "trained"]]


def test_weights_give_their_recorded_features_last_layer_and_ood_set(nusa):
    images = paint_scenes("photos", count=40, size=(12, 9))
    options = ["--weights", V2 / "photos/wrn.safetensors", "--outside", f"new={V2 / 'photos/new'}"]
    succeeded(nusa("extract-features", "--data", images, *options, "--out", "f.npz"))
    found = np.load("f.npz")
    recorded = np.load(V2 / "photos/wrn.npz")
    for name in ("test_x", "outside_new_x", "head_weight", "head_bias"):
        np.testing.assert_allclose(found[name], recorded[name], rtol=2e-3, atol=1e-4)


def test_a_run_uses_the_last_layer_in_a_feature_file(nusa):
    result = nusa("run", "--features", V2 / "photos/wrn.npz", "--workers", 1)
    assert "own last layer" in result.stderr
