"""Checks of the files that a release wrote in tests/fixtures, against its recorded outputs."""

import shutil
from pathlib import Path

import pandas as pd

from nusa import Model
from support import predictions, stored


def table_models(fixtures):
    """Return the names of a release's models of table.csv, without their suffix."""
    return [f"models/{path.stem}" for path in sorted(fixtures.glob("models/*.safetensors"))]


def assert_recorded_predictions(nusa, model, arguments, tolerance):
    """Assert that MODEL.safetensors predicts MODEL.csv, also once it has been saved again."""
    original = f"{model}.safetensors"
    Model.load(original).save("again.safetensors")
    expected = pd.read_csv(f"{model}.csv")
    for path in (original, "again.safetensors"):
        found = predictions(nusa("predict", path, *arguments))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-6, atol=tolerance)


def copy_run_folder(fixtures):
    """Copy a release's run folder and its data into the working directory, and return the first."""
    ignore = shutil.ignore_patterns("*.safetensors")
    shutil.copytree(fixtures, ".", ignore=ignore, dirs_exist_ok=True)
    return Path("run")


def assert_run_is_extended(nusa, fixtures, stored_methods):
    """Assert that the copied run folder takes a fourth method, and keeps the other results."""
    run = ["run", "--features", "table.csv", "--outside", "odd=new.csv", "--unknown", "ash"]
    result = nusa(*run, "--methods", f"{stored_methods},pca", "--out", "run")
    assert "1 of 4 results" in result.stderr
    assert len(stored("run")) == 4
    for name in ("metrics.csv", "outside.csv"):
        found = pd.read_csv(Path("run", name)).query("method != 'pca'").reset_index(drop=True)
        recorded = pd.read_csv(fixtures / "run" / name)
        pd.testing.assert_frame_equal(found.iloc[:, : recorded.shape[1]], recorded)
