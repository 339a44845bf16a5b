"""`Model` and its file, from Python. The commands are in `test_fit_and_predict.py`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nusa import InputError, Model, make_detector
from nusa.persistence import tensor_file
from support import V1, blobs, damaged, trees

DATA = blobs()
X, Y = DATA["train_x"], DATA["train_y"]
HELD_OUT, QUERIES = DATA["val_x"], DATA["test_x"]


def fit_model(method, **options):
    return Model.fit(X, Y, HELD_OUT, method=method, **options)


def calibration_scores(model):
    return model.calibrator.overall_threshold_.scores


# Fitting


@pytest.mark.parametrize("method", ["knn", "lof", "ocsvm"])
def test_a_model_scores_as_pyod_does(method):
    detector = make_detector(method)
    pyod = detector if method == "ocsvm" else detector.reference()  # ocsvm itself runs PyOD
    scores = fit_model(method, scale="none").pipeline.outlier_score(QUERIES)
    np.testing.assert_allclose(scores, pyod.fit(X, Y).outlier_score(QUERIES), rtol=1e-8)


def test_the_features_of_directional_are_scaled_but_not_centred():
    std = X.std(axis=0)
    expected = make_detector("directional").fit(X / std).outlier_score(QUERIES / std)
    np.testing.assert_allclose(fit_model("directional").pipeline.outlier_score(QUERIES), expected)


def test_copies_of_training_samples_are_left_out_of_the_calibration_set(caplog):
    model = Model.fit(X, Y, np.r_[HELD_OUT, X[:90]], method="knn")
    np.testing.assert_array_equal(calibration_scores(model), calibration_scores(fit_model("knn")))
    assert "90 of the 245 calibration samples are copies" in caplog.text


def test_numpy_scalars_are_accepted_as_arguments():
    fit_model("nusa", seed=np.int64(1), false_alarm_rate=np.float32(0.25)).save("m.safetensors")
    expected = calibration_scores(fit_model("nusa", seed=1, false_alarm_rate=0.25))
    np.testing.assert_array_equal(calibration_scores(Model.load("m.safetensors")), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.where(np.arange(len(Y)) == 4, np.nan, Y)}, "row 5 is missing"),
        ({"y": [np.nan, *map(str, Y[1:])]}, "row 1 is missing"),
        ({"y": [None, *Y[1:]]}, "row 1 is missing"),
        ({"y": Y[1:]}, "330 rows"),
        ({"scale": "None"}, "scale cannot be 'None'"),
        ({"seed": -1}, "seed cannot be"),
        ({"false_alarm": 0.1}, "Did you mean 'false_alarm_rate'"),
        ({"y": "kind"}, "label='kind'"),
        ({"calibration_x": X}, "other than copies"),
        ({"method": "knn-ratio"}, "outlier_label="),
        ({"drop": "a"}, "drop= is for tables"),
    ],
)
def test_errors_name_python_arguments_rather_than_flags(arguments, message):
    with pytest.raises(InputError, match=message):
        Model.fit(**{"x": X, "y": Y} | arguments)


# Data frames

TRAIN_TABLE = trees()
HELD_OUT_TABLE = trees(seed=1).drop(columns="label")
NEW_TABLE = trees(seed=2)


def fit_on_table(held_out):
    return Model.fit(TRAIN_TABLE.drop(columns="label"), TRAIN_TABLE.label, held_out)


@pytest.fixture(scope="module")
def table_model():
    return fit_on_table(HELD_OUT_TABLE)


def test_a_model_classifies_the_rows_of_a_data_frame(table_model):
    assert (table_model.predict(NEW_TABLE).nearest_class == NEW_TABLE.label).mean() > 0.98


@pytest.mark.parametrize(
    "new",
    [NEW_TABLE.iloc[:, ::-1], NEW_TABLE.drop(columns="label").to_numpy()],
    ids=["reversed columns", "an array"],
)
def test_columns_are_matched_by_name_or_else_by_their_order_in_training(table_model, new):
    calibrated_on_reversed_columns = fit_on_table(HELD_OUT_TABLE.iloc[:, ::-1])
    pd.testing.assert_frame_equal(
        calibrated_on_reversed_columns.predict(new).to_frame(),
        table_model.predict(NEW_TABLE).to_frame(),
    )


@pytest.mark.parametrize(
    "row", [NEW_TABLE.iloc[3], NEW_TABLE.iloc[3].to_dict()], ids=["Series", "dict"]
)
def test_a_single_row_can_be_predicted(table_model, row):
    expected = table_model.predict(NEW_TABLE).score[3]
    assert table_model.predict(row).to_frame().score.tolist() == pytest.approx([expected])


def test_samples_and_labels_whose_index_is_in_different_orders_are_refused():
    with pytest.raises(InputError, match="one index in two orders"):
        Model.fit(TRAIN_TABLE.drop(columns="label")[::-1], TRAIN_TABLE.label)


def test_an_absent_column_is_named(table_model):
    with pytest.raises(InputError, match=r"lacks the model's column\(s\): c"):
        table_model.predict(NEW_TABLE.drop(columns="c"))


# The model file


@given(position=st.floats(0, 1), flip=st.sampled_from([0, 1, 64, 255]))
def test_a_damaged_model_file_is_refused_or_predicts_as_before(position, flip):
    original = V1 / "model.safetensors"
    Path("m.safetensors").write_bytes(damaged(original.read_bytes(), position, flip))
    try:
        model = Model.load("m.safetensors")
    except InputError as error:
        assert "m.safetensors" in str(error)
    else:
        x = np.ones((1, model.schema.n_features))
        assert model.predict(x).to_frame().equals(Model.load(original).predict(x).to_frame())


def test_a_model_file_of_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(tensor_file.CURRENT_FORMATS, "model", 4)
        fit_model("cosine-mean").save("m.safetensors")
    with pytest.raises(InputError, match="model format 4"):
        Model.load("m.safetensors")
