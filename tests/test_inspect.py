"""`nusa inspect` and `Model.inspect` tell the truth about what a model expects and holds."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.spatial.distance import cdist

from nusa import Model, __version__
from nusa.detectors.hotelling import Hotelling
from nusa.support.disclosure import UNDESCRIBED, disclosure_of
from nusa.support.logger import SILENT
from support import QUICK_PARAMETERS, ROOT, SAVABLE, mixed_trees, refused, succeeded, trees

FIXTURES = ROOT / "tests/fixtures"


def parts_with_samples(model, rows):
    """Return the parts of a model's file that hold one of these rows, or a multiple of it."""
    x = model.pipeline.read(rows).x
    samples = np.vstack([x, model.pipeline.encoder_.transform(x)])
    samples = np.vstack([samples, x / model.pipeline.encoder_.scale_])
    if space := getattr(model.pipeline.classifier_, "space_", None):
        samples = np.vstack([samples, space.transform(model.pipeline.encoder_.transform(x))])
    model.save("m.safetensors")
    return {
        key.partition("/")[0]
        for key, array in load_file("m.safetensors").items()
        if array.ndim == 2
        and array.shape[1] == x.shape[1]
        and (cdist(array, samples, "cosine") < 1e-12).any()
    }


@pytest.mark.parametrize("method", SAVABLE)
def test_just_the_parts_that_hold_training_samples_say_so(method):
    rows = trees(240, columns=8)
    model = Model.fit(
        rows,
        label="label",
        method=method,
        parameters=QUICK_PARAMETERS.get(method),
        calibration_x=trees(40, columns=8, seed=1),
        outliers=trees(30, columns=8, seed=2).assign(h=20) if method == "knn-ratio" else None,
        feedback=SILENT,
    )
    described = model.inspect()["training_data"]
    levels = {part["part"]: part["level"] for part in described["parts"]}
    found = parts_with_samples(model, rows)
    assert {name for name, level in levels.items() if level == "samples"} == found
    assert (described["level"] == "samples") == bool(found)
    assert "unknown" not in levels.values()
    stored = {key.partition("/")[0] for key, x in load_file("m.safetensors").items() if x.size}
    assert levels.keys() == stored | {"names"}


def test_a_subclass_that_stores_more_does_not_inherit_the_statement():
    class WithSamples(Hotelling):
        stored_attributes = (*Hotelling.stored_attributes, "samples_")

    assert disclosure_of(Hotelling()).level == "summaries"
    assert disclosure_of(WithSamples()) == UNDESCRIBED


def test_a_users_estimator_may_hold_samples():
    from sklearn.svm import SVC

    model = Model.fit(trees(), label="label", method="mahalanobis", estimator=SVC())
    assert "may hold training samples" in model.inspect()["training_data"]["text"]


def test_the_columns_are_described_as_predict_treats_them(trees_model):
    columns = {column["name"]: column for column in trees_model.inspect()["columns"]}
    assert list(columns) == trees_model.columns
    assert columns["bark"]["categories"] == ["rough", "smooth"]
    assert (columns["a"]["type"], columns["bark"]["type"]) == ("number", "category")

    def is_out_of_range(**cells):
        return trees_model.pipeline.raw_scores(mixed_trees(3)[:1].assign(**cells))[0][2][0] > 0

    for name, column in columns.items():
        assert is_out_of_range(**{name: np.nan}) != column["may_be_missing"]
    assert is_out_of_range(bark="flaky") != columns["bark"]["may_be_new"]
    _, highest = columns["a"]["range"]
    assert (is_out_of_range(a=highest - 0.01), is_out_of_range(a=highest + 0.01)) == (False, True)


def test_the_command_prints_what_python_returns(nusa, trees_model, trees_model_file):
    facts = json.loads(succeeded(nusa("inspect", trees_model_file, "--json")).stdout)
    assert facts == trees_model.inspect()
    assert facts["classes"] == ["ash", "elm", "oak"]
    assert (facts["method"], facts["false_alarm_rate"]) == (trees_model.method, 0.05)
    assert facts["versions"]["nusa"] == __version__


def test_the_command_shows_escape_codes_as_text(nusa):
    table = trees().rename(columns={"a": "\x1b[2J"}).replace("oak", "\x1b[31m")
    Model.fit(table, label="label", method="knn").save("m.safetensors")
    stdout = succeeded(nusa("inspect", "m.safetensors")).stdout
    assert "\x1b" not in stdout
    assert "It holds training samples." in stdout


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("v1/model", "Input: an array of 4 numeric columns"),
        ("v1/photos/wrn-model", "Input: images, embedded by wrn-"),
        ("v2/text-model", "its text is embedded by"),
        ("v2/models/per-class", "a threshold for each class"),
        ("v2/models/classical", "classical"),
    ],
)
def test_a_model_of_an_earlier_format_is_described(nusa, name, phrase):
    path = FIXTURES / f"{name}.safetensors"
    assert phrase in " ".join(succeeded(nusa("inspect", path)).stdout.split())
    assert json.loads(succeeded(nusa("inspect", path, "--json")).stdout)["classes"]


def test_unmasked_landmarks_are_still_named_after_calibrating_and_saving(trees_model):
    old = Model.load(FIXTURES / "v2/models/nusa-kernel.safetensors")
    old.calibrate(FIXTURES / "v2/table.csv", feedback=SILENT).save("newer.safetensors")
    facts = Model.load("newer.safetensors").inspect()
    assert "not masked" in facts["training_data"]["text"]
    assert facts["calibrated_again"]["samples"] == facts["calibration_samples"]
    assert "not masked" not in trees_model.inspect()["training_data"]["text"]


def test_a_file_that_is_no_model_is_refused(nusa):
    Path("notes.txt").write_text("hello")
    refused(nusa("inspect", "notes.txt"), "notes.txt is damaged, or is not a safetensors file")
    refused(nusa("inspect", "absent.safetensors"), "no such model file")
