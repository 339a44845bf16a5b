"""`export`: ONNX Runtime gives the same results as `predict`."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from nusa import Model
from nusa.export.methods import GRAPHS
from support import V1, blobs, mixed_trees, refused, trees_with_new_classes

TRAIN = mixed_trees(450)
every_exportable_method = pytest.mark.parametrize("method", GRAPHS)


def onnx_inputs(session, samples):
    """Return the inputs of a graph: "x" for an array, or one for each column of a table."""
    if isinstance(samples, np.ndarray):
        return {"x": samples}
    inputs = {}
    for graph_input in session.get_inputs():
        column = samples[graph_input.name.removeprefix("input_")]
        if "string" in graph_input.type:
            inputs[graph_input.name] = column.fillna("").to_numpy(object)
        else:
            inputs[graph_input.name] = column.to_numpy(float)
    return inputs


def predict_with_onnx_runtime(path, samples):
    """Return the outputs of a graph as a table, with class names in place of their indices."""
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, onnx_inputs(session, samples)), strict=True))
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
    outputs["nearest_class"] = classes[outputs["nearest_class"]]
    return pd.DataFrame(outputs)


def assert_export_agrees_with_predict(model, samples, **options):
    model.export("m.onnx", **options)
    found = predict_with_onnx_runtime("m.onnx", samples)
    assert list(found.columns) == ["nearest_class", "outlier", "score", "p_value"]
    expected = model.predict(samples, **options).to_frame()[found.columns]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7, atol=1e-7)
    assert 0 < found.outlier.mean() < 1  # both decisions were compared


@every_exportable_method
def test_a_model_of_a_mixed_table_is_exported(method):
    new, _ = trees_with_new_classes(300)
    new["site"] = mixed_trees(300).site.str.upper()
    new.loc[5, "bark"] = "flaky"
    new.loc[6, "a"] = None
    new.loc[7, "c"] = -9999
    new.loc[8, "bark"] = None
    name_of_an_output = {"c": "score"}
    model = Model.fit(TRAIN.rename(columns=name_of_an_output), label="label", method=method)
    assert_export_agrees_with_predict(model, new.rename(columns=name_of_an_output))


@every_exportable_method
def test_a_model_of_arrays_is_exported_with_per_class_thresholds_at_another_rate(method):
    data = blobs(columns=40)
    model = Model.fit(
        data["train_x"], data["train_y"], data["val_x"], method=method, per_class=True
    )
    new = np.r_[data["test_x"], np.zeros((1, 40))]
    assert_export_agrees_with_predict(model, new, false_alarm_rate=0.1)


def test_a_one_class_model_of_embeddings_is_exported():
    x = np.random.default_rng(0).normal(1, 1, (400, 130))
    new = np.r_[x[300:], x[:3] * 9, x[:1] * 0]
    assert_export_agrees_with_predict(Model.fit(x[:300]), new)


def test_a_model_of_categorical_columns_alone_is_exported():
    train = TRAIN[["site", "bark"]].assign(code=[f"c{i % 13}" for i in range(450)])
    new = train.assign(bark=train.bark.mask(train.index < 5, "odd"))
    assert_export_agrees_with_predict(Model.fit(train), new)


def test_a_model_of_release_0_1_is_exported():
    model = Model.load(V1 / "models/vim.safetensors")
    assert_export_agrees_with_predict(model, pd.read_csv(V1 / "new.csv"))


def test_a_method_without_a_graph_is_refused_with_a_list_of_those_that_have_one(nusa):
    refused(nusa("export", V1 / "models/knn.safetensors", "--out", "m.onnx"), "nusa-kernel", "vim")


def test_export_does_not_overwrite_a_users_file(nusa, trees_model_file):
    Path("theirs.onnx").write_text("mine")
    refused(nusa("export", trees_model_file, "--out", "theirs.onnx"), "overwrite")


def test_a_graph_that_disagrees_with_predict_is_not_written(nusa, trees_model_file, monkeypatch):
    monkeypatch.setattr("nusa.export.kernel.MAX_SQUARED_DISTANCE", 1.0)  # breaks only the graph
    refused(nusa("export", trees_model_file, "--out", "m.onnx"), "disagrees with predict")
    assert not Path("m.onnx").exists()
