"""The model file, `fit` and `predict`."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nusa as library
from nusa import InputError, Model, make_detector
from nusa.persistence import tensor_file
from support import (
    COMMAND,
    V1,
    blob_table,
    blobs,
    damaged,
    predictions,
    refused,
    save_features,
    trees,
)

DATA = blobs()
FIT = ["fit", "--features", "t.csv", "--label", "kind", "--out", "m.safetensors"]


def fit(method, **options):
    return Model.fit(DATA["train_x"], DATA["train_y"], DATA["val_x"], method=method, **options)


@pytest.fixture
def table():
    frame = blob_table(classes=4, columns=6, rows=(120, 1, 1), spread=1000)
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.mark.parametrize("method", ["knn", "lof", "ocsvm"])
def test_a_saved_detector_scores_as_pyod_does(method):
    pyod = make_detector(method)
    pyod = (pyod if method == "ocsvm" else pyod.reference()).fit(DATA["train_x"], DATA["train_y"])
    ours = fit(method, scale="none").pipeline.outlier_score(DATA["test_x"])
    np.testing.assert_allclose(ours, pyod.outlier_score(DATA["test_x"]), rtol=1e-8)


def test_directional_is_scaled_but_never_centred():
    std = DATA["train_x"].std(0)
    expected = (
        make_detector("directional").fit(DATA["train_x"] / std).outlier_score(DATA["test_x"] / std)
    )
    np.testing.assert_allclose(fit("directional").pipeline.outlier_score(DATA["test_x"]), expected)


@given(position=st.floats(0, 1), flip=st.sampled_from([0, 1, 64, 255]))
def test_a_damaged_model_is_refused_or_unchanged(position, flip):
    whole = V1 / "model.safetensors"
    Path("m.safetensors").write_bytes(damaged(whole.read_bytes(), position, flip))
    try:
        model = Model.load("m.safetensors")
    except InputError as error:
        assert "m.safetensors" in str(error)
    else:
        x = np.ones((1, model.schema.n_features))
        assert model.predict(x).to_frame().equals(Model.load(whole).predict(x).to_frame())


def test_a_newer_model_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(tensor_file.CURRENT_FORMATS, "model", 4)
        fit("cosine-mean").save("m.safetensors")
    with pytest.raises(InputError, match="model format 4"):
        Model.load("m.safetensors")


def test_fit_then_predict_in_a_new_process(nusa, table):
    status, out, _ = nusa(*FIT, "--known", "ant,bee,cat", "--method", "knn")
    assert status == 0
    assert "Of 369 calibration samples" in " ".join(out.split())
    shuffled = table.iloc[:, ::-1].rename(columns=str.upper).assign(note="=x")
    shuffled.to_csv("new.csv", sep=";", decimal=",", index=False)
    subprocess.run([*COMMAND, "predict", "m.safetensors", "new.csv", "--out", "p.csv"], check=True)
    found, expected = pd.read_csv("p.csv"), Model.load("m.safetensors").predict(table)
    assert (
        " ".join(found.columns)
        == "row class nearest_class outlier score p_value confidence problem"
    )
    assert found.row.tolist() == list(range(1, len(table) + 1))
    np.testing.assert_allclose(found.score, expected.score, rtol=1e-7)
    assert (found["class"].isna() == found.outlier).all()
    assert found.outlier[table.kind == "dog"].mean() > 3 * found.outlier[table.kind != "dog"].mean()


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ("known: [ant, bee]\nscale: none\nseed: 3", []),
        ("known: [[ant, bee], [cat, dog]]\nscale: none\nseed: 3", ["--scale", "auto", "--seed", 0]),
    ],
)
def test_the_printed_fit_command_fits_the_runs_method(nusa, table, config, flags):
    table.assign(note="x").to_csv("my table.csv", index=False)
    variant = "\nparameters: {nusa: {hidden: 7}, mine: {method: vim, dimension: 2}}"
    Path("c.yaml").write_text(config + variant)
    data = ["--features", "my table.csv", "--label", "kind", "--drop", "note", "--config", "c.yaml"]
    out = nusa("run", *data, *flags, "--methods", "mine,pca", "--workers", 1)[1]
    [line] = [line for line in out.splitlines() if line.lstrip().startswith("nusa fit")]
    Path("c.yaml").unlink()
    assert nusa(*shlex.split(line)[1:])[0] == 0
    expected = Model.fit(
        table.drop(columns="kind"),
        table.kind,
        method="vim",
        parameters={"hidden": 7, "dimension": 2},
        **({} if flags else {"scale": "none", "seed": 3}),
    )
    pd.testing.assert_frame_equal(
        Model.load("model.safetensors").predict(table).to_frame(),
        expected.predict(table).to_frame(),
    )


def test_calibration_rows_are_val_or_a_fifth_or_on_few_rows_all_out_of_fold(nusa):
    def sizes(arrays, *names):
        path = save_features("f.npz", {name: arrays[name] for name in names})
        assert nusa("fit", "--method", "knn", "--out", "m.safetensors", "--features", path)[0] == 0
        model = Model.load("m.safetensors")
        return len(model.calibrator.overall_threshold_.scores), len(
            model.pipeline.detector_.train_samples_
        )

    assert sizes(DATA, "train_x", "train_y", "val_x", "val_y") == (155, 330)
    assert sizes(DATA, "train_x", "train_y") == (330, 330)
    assert sizes(blobs(classes=1, rows=(2000, 1, 1)), "train_x", "train_y") == (400, 1600)


def test_copies_of_training_rows_do_not_calibrate(caplog):
    held = np.r_[DATA["val_x"], DATA["train_x"][:90]]
    model = Model.fit(DATA["train_x"], DATA["train_y"], held, method="knn")
    np.testing.assert_array_equal(
        model.calibrator.overall_threshold_.scores, fit("knn").calibrator.overall_threshold_.scores
    )
    assert "90 of the 245 calibration samples are copies" in caplog.text


def test_calibration_rows_and_new_rows_are_matched_by_name():
    frame, held = trees(), trees(seed=1).drop(columns="label")
    straight, turned = (
        Model.fit(frame.drop(columns="label"), frame.label, rows)
        for rows in (held, held.iloc[:, ::-1])
    )
    new = trees(seed=2)
    expected = straight.predict(new).to_frame()
    pd.testing.assert_frame_equal(turned.predict(new.iloc[:, ::-1]).to_frame(), expected)
    pd.testing.assert_frame_equal(turned.predict(new.iloc[:, :4].to_numpy()).to_frame(), expected)
    assert (expected.nearest_class == new.label).mean() > 0.98
    for record in (new.iloc[3], new.iloc[3].to_dict()):
        assert straight.predict(record).to_frame().score.tolist() == pytest.approx(
            [expected.score[3]]
        )
    with pytest.raises(InputError, match="one index in two orders"):
        Model.fit(frame.drop(columns="label")[::-1], frame.label)
    with pytest.raises(InputError, match=r"lacks the model's column\(s\): c"):
        straight.predict(new.drop(columns="c"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.where(np.arange(330) == 4, np.nan, DATA["train_y"])}, "row 5 is missing"),
        ({"y": [np.nan, *map(str, DATA["train_y"][1:])]}, "row 1 is missing"),
        ({"y": [None, *DATA["train_y"][1:]]}, "row 1 is missing"),
        ({"y": DATA["train_y"][1:]}, "330 rows"),
        ({"scale": "None"}, "scale cannot be 'None'"),
        ({"seed": -1}, "seed cannot be"),
        ({"false_alarm": 0.1}, "Did you mean 'false_alarm_rate'"),
        ({"y": "kind"}, "label='kind'"),
        ({"calibration_x": DATA["train_x"]}, "other than copies"),
        ({"method": "knn-ratio"}, "outlier_label="),
        ({"drop": "a"}, "drop= is for tables"),
    ],
)
def test_bad_arguments_are_named_in_pythons_terms(change, message):
    with pytest.raises(InputError, match=message):
        Model.fit(**{"x": DATA["train_x"], "y": DATA["train_y"]} | change)


def test_numpy_scalars_serve_as_arguments():
    fit("nusa", seed=np.int64(1), false_alarm_rate=np.float32(0.25)).save("m.safetensors")
    ours, plain = Model.load("m.safetensors"), fit("nusa", seed=1, false_alarm_rate=0.25)
    np.testing.assert_array_equal(
        ours.calibrator.overall_threshold_.scores, plain.calibrator.overall_threshold_.scores
    )


def test_model_fit_of_what_read_gives_is_the_command(nusa, table):
    assert nusa(*FIT)[0] == 0
    ours = Model.fit(library.read("t.csv", label="kind"))
    found = predictions(nusa("predict", "m.safetensors", "t.csv"))
    np.testing.assert_allclose(found.score, ours.predict(table).score, rtol=1e-7)
    assert ours.method == "nusa-kernel"


def test_fit_asks_for_the_data(nusa):
    refused(nusa("fit", "--out", "m.safetensors"), "--features")


def test_a_command_replaces_only_its_own_kind_of_output(nusa, table, features):
    extract = "extract-features", "--data", "none", "--out"
    Path("theirs").mkdir()
    Path("theirs/metrics.csv").write_text("loss,step")
    Path("other.safetensors").write_text("someone's")
    table.to_csv("new.csv", index=False)
    for _ in range(2):
        assert nusa(*FIT, "--method", "cosine-mean")[0] == 0
        assert nusa("predict", "m.safetensors", "new.csv", "--out", "p.csv")[0] == 0
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for words in (
        ("predict", "m.safetensors", "new.csv", "--out", "t.csv"),
        (*FIT, "--out", "other.safetensors"),
        (*extract, "m.npz"),
        (*extract, features),
        ("run", "--features", features, "--out", "theirs"),
    ):
        refused(nusa(*words), "overwrite")
    with pytest.raises(InputError, match="overwrite"):
        Model.load("m.safetensors").save("t.csv")
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_a_default_table_model_predicts_without_the_heavy_libraries(nusa, table):
    assert nusa(*FIT)[0] == 0
    code = (
        "import sys, nusa; nusa.Model.load('m.safetensors').predict('t.csv');"
        "print({'torch', 'numba', 'pyod', 'matplotlib', 'sklearn', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_knn_ratio_learns_from_the_outlier_label(nusa, table):
    words = "--method", "knn-ratio", "--outlier-label", "dog", "--threshold", "classical"
    assert nusa(*FIT, *words)[0] == 0
    model = Model.load("m.safetensors")
    assert model.classes == ["ant", "bee", "cat"]
    assert (model.predict(table).outlier == (table.kind == "dog")).mean() > 0.9


@pytest.mark.parametrize(
    ("words", "message"),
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
def test_fit_refuses(nusa, table, words, message):
    refused(nusa(*FIT, *words), message)
    assert not Path("m.safetensors").exists()


def test_predict_refuses_and_leaves_old_files_whole(nusa, table, monkeypatch):
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 100)
    nusa(*FIT, "--method", "cosine-mean")
    nusa("predict", "m.safetensors", "t.csv", "--out", "p.csv")
    old = Path("p.csv").read_text()
    predict = ["predict", "m.safetensors", "--out", "p.csv"]
    table.drop(columns=["size 1", "size 4"]).to_csv("few.csv", index=False)
    Path("late.csv").write_text(Path("t.csv").read_text() + "1,2,3,4,5,6,ant,7\n")
    refused(nusa(*predict, "few.csv"), "size 1, size 4")
    refused(nusa(*predict, "late.csv"), f"row {len(table) + 2} has 8 cells")
    refused(nusa(*predict, save_features("x.npz", {"x": np.ones((2, 3))})), "3 columns")
    refused(nusa(*predict, Path()), "no backbone")
    refused(nusa(*predict, "t.csv", "--out", "./t.csv"), "overwrite")
    assert Path("p.csv").read_text() == old
    assert not list(Path().glob(".*csv"))


def test_class_names_stay_text_in_predictions(nusa, table):
    table.assign(kind="=" + table.kind).to_csv("t.csv", index=False)
    nusa(*FIT, "--method", "cosine-mean")
    found = predictions(nusa("predict", "m.safetensors", "t.csv"))
    assert found.nearest_class.str.startswith("'=").all()
