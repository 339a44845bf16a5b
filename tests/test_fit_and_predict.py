"""The commands `nusa fit` and `nusa predict`."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nusa import InputError, Model, read
from support import (
    COMMAND,
    blob_table,
    blobs,
    file_contents,
    predictions,
    refused,
    save_features,
    succeeded,
)

FIT = ["fit", "--features", "t.csv", "--label", "kind", "--out", "m.safetensors"]


@pytest.fixture
def table():
    """A table of ants, bees, cats and dogs, saved as the t.csv that `FIT` reads."""
    frame = blob_table(classes=4, columns=6, rows=(120, 1, 1), spread=1000)
    frame.to_csv("t.csv", index=False)
    return frame


# nusa fit


def test_the_command_fits_the_same_default_model_as_python(nusa, table):
    succeeded(nusa(*FIT))
    model = Model.fit(read("t.csv", label="kind"))
    found = predictions(nusa("predict", "m.safetensors", "t.csv"))
    np.testing.assert_allclose(found.score, model.predict(table).score, rtol=1e-7)
    assert model.method == "nusa-auto"


@pytest.mark.parametrize(
    ("config", "flags", "expected_options"),
    [
        pytest.param(
            "known: [ant, bee]\nscale: none\nseed: 3",
            [],
            {"scale": "none", "seed": 3},
            id="settings from the file",
        ),
        pytest.param(
            "known: [[ant, bee], [cat, dog]]\nscale: none\nseed: 3",
            ["--scale", "auto", "--seed", 0],
            {},
            id="flags that restore the defaults",
        ),
    ],
)
def test_the_fit_command_that_a_run_prints_fits_its_method(
    nusa, table, config, flags, expected_options
):
    table.assign(note="x").to_csv("my table.csv", index=False)
    parameters = "parameters: {nusa: {hidden: 7}, mine: {method: vim, dimension: 2}}"
    Path("c.yaml").write_text(f"{config}\n{parameters}")
    data = ["--features", "my table.csv", "--label", "kind", "--drop", "note", "--config", "c.yaml"]
    printed = nusa("run", *data, *flags, "--methods", "mine,pca", "--workers", 1).stdout
    [command] = [line for line in printed.splitlines() if line.lstrip().startswith("nusa fit")]

    Path("c.yaml").unlink()  # the command must not need it
    _, *arguments = shlex.split(command)
    succeeded(nusa(*arguments))

    expected = Model.fit(
        table.drop(columns="kind"),
        table.kind,
        method="vim",
        parameters={"hidden": 7, "dimension": 2},
        **expected_options,
    )
    pd.testing.assert_frame_equal(
        Model.load("model.safetensors").predict(table).to_frame(),
        expected.predict(table).to_frame(),
    )


def fit_knn_on_arrays(nusa, arrays, names):
    path = save_features("f.npz", {name: arrays[name] for name in names})
    succeeded(nusa("fit", "--features", path, "--method", "knn", "--out", "m.safetensors"))
    return Model.load("m.safetensors")


def test_the_validation_split_calibrates_if_there_is_one(nusa):
    model = fit_knn_on_arrays(nusa, blobs(), ["train_x", "train_y", "val_x", "val_y"])
    assert len(model.pipeline.detector_.train_samples_) == 330
    assert len(model.calibrator.overall_threshold_.scores) == 155


def test_without_a_validation_split_few_samples_both_train_and_calibrate_out_of_fold(nusa):
    model = fit_knn_on_arrays(nusa, blobs(), ["train_x", "train_y"])
    assert len(model.pipeline.detector_.train_samples_) == 330
    assert len(model.calibrator.overall_threshold_.scores) == 330


def test_without_a_validation_split_a_fifth_of_many_samples_is_held_out(nusa):
    model = fit_knn_on_arrays(nusa, blobs(classes=1, rows=(2000, 1, 1)), ["train_x", "train_y"])
    assert len(model.pipeline.detector_.train_samples_) == 1600
    assert len(model.calibrator.overall_threshold_.scores) == 400


def test_knn_ratio_learns_from_the_rows_with_the_outlier_label(nusa, table):
    options = ["--method", "knn-ratio", "--outlier-label", "dog", "--threshold", "classical"]
    succeeded(nusa(*FIT, *options))
    model = Model.load("m.safetensors")
    assert model.classes == ["ant", "bee", "cat"]
    assert (model.predict(table).outlier == (table.kind == "dog")).mean() > 0.9


def test_fit_without_data_asks_for_it(nusa):
    refused(nusa("fit", "--out", "m.safetensors"), "--features")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--false-alarm", "0.001"], "at least 999 calibration samples"),
        (["--false-alarm", "5"], "false_alarm"),
        (["--method", "vae"], "cannot be saved"),
        (["--method", "knn-ratio"], "--outlier-label"),
        (["--parameters", "{widht: 2}"], "Did you mean 'width'"),
        (["--threshold", "classical"], "no classical threshold"),
        (["--known", "ant", "--method", "nusa"], "two or more"),
        (["--out", "t.csv"], "overwrite"),
    ],
)
def test_fit_refuses_bad_options_and_writes_no_model(nusa, table, options, message):
    refused(nusa(*FIT, *options), message)
    assert not Path("m.safetensors").exists()


# nusa predict


def test_a_new_process_predicts_from_a_table_in_another_format(nusa, table):
    printed = succeeded(nusa(*FIT, "--known", "ant,bee,cat", "--method", "knn")).stdout
    assert "Of 369 calibration samples" in " ".join(printed.split())

    reformatted = table.iloc[:, ::-1].rename(columns=str.upper).assign(note="=x")
    reformatted.to_csv("new.csv", sep=";", decimal=",", index=False)
    subprocess.run([*COMMAND, "predict", "m.safetensors", "new.csv", "--out", "p.csv"], check=True)

    found = pd.read_csv("p.csv")
    header = ",".join(found.columns)
    assert header == "row,class,nearest_class,outlier,score,p_value,confidence,problem"
    assert found.row.tolist() == list(range(1, len(table) + 1))
    expected = Model.load("m.safetensors").predict(table)
    np.testing.assert_allclose(found.score, expected.score, rtol=1e-7)
    assert (found["class"].isna() == found.outlier).all()
    is_unknown = table.kind == "dog"
    assert found.outlier[is_unknown].mean() > 3 * found.outlier[~is_unknown].mean()


def test_the_default_model_of_a_table_predicts_without_importing_heavy_libraries(nusa, table):
    succeeded(nusa(*FIT))
    code = (
        "import sys, nusa; nusa.Model.load('m.safetensors').predict('t.csv');"
        "print({'torch', 'numba', 'pyod', 'matplotlib', 'sklearn', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_class_names_that_look_like_formulas_are_escaped_for_spreadsheets(nusa, table):
    table.assign(kind="=" + table.kind).to_csv("t.csv", index=False)
    succeeded(nusa(*FIT, "--method", "cosine-mean"))
    found = predictions(nusa("predict", "m.safetensors", "t.csv"))
    assert found.nearest_class.str.startswith("'=").all()


def test_a_refused_predict_leaves_the_earlier_output_and_no_temporary_file(
    nusa, table, monkeypatch
):
    # With small batches, writing has begun by the time that a bad last row is read.
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 100)
    succeeded(nusa(*FIT, "--method", "cosine-mean"))
    predict = ["predict", "m.safetensors", "--out", "p.csv"]
    succeeded(nusa(*predict, "t.csv"))
    earlier_output = Path("p.csv").read_text()

    table.drop(columns=["size 1", "size 4"]).to_csv("few-columns.csv", index=False)
    refused(nusa(*predict, "few-columns.csv"), "size 1, size 4")
    Path("bad-last-row.csv").write_text(Path("t.csv").read_text() + "1,2,3,4,5,6,ant,7\n")
    refused(nusa(*predict, "bad-last-row.csv"), f"row {len(table) + 2} has 8 cells")
    refused(nusa(*predict, save_features("x.npz", {"x": np.ones((2, 3))})), "3 columns")
    refused(nusa(*predict, "."), "no backbone")  # a folder is taken to hold images
    refused(nusa(*predict, "t.csv", "--out", "./t.csv"), "overwrite")

    assert Path("p.csv").read_text() == earlier_output
    assert list(Path().glob(".*csv")) == []


# Overwriting


def test_a_command_overwrites_only_its_own_kind_of_output(nusa, table, features):
    Path("theirs").mkdir()
    Path("theirs/metrics.csv").write_text("loss,step")
    Path("other.safetensors").write_text("someone's")
    table.to_csv("new.csv", index=False)
    for _ in range(2):  # the second round overwrites the output of the first
        succeeded(nusa(*FIT, "--method", "cosine-mean"))
        succeeded(nusa("predict", "m.safetensors", "new.csv", "--out", "p.csv"))

    before = file_contents()
    for arguments in (
        ["predict", "m.safetensors", "new.csv", "--out", "t.csv"],
        [*FIT, "--out", "other.safetensors"],
        ["extract-features", "--data", "none", "--out", "m.npz"],  # its weights: m.safetensors
        ["extract-features", "--data", "none", "--out", features],
        ["run", "--features", features, "--out", "theirs"],
    ):
        refused(nusa(*arguments), "overwrite")
    with pytest.raises(InputError, match="overwrite"):
        Model.load("m.safetensors").save("t.csv")
    assert file_contents() == before
