"""`TableSchema` by itself, the stored `Schema`, and the options of `nusa.read`."""

import doctest
import inspect
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nusa
from nusa import InputError
from nusa.api import reading
from nusa.data import dataset
from nusa.data.reader import Reader
from nusa.io.options import DataOptions
from nusa.preprocessing import table_schema
from nusa.preprocessing.schema import Schema
from nusa.preprocessing.table_schema import TableSchema
from support import blobs, mixed_trees, save_features

FRAME = mixed_trees()
FEATURES = FRAME.drop(columns="label")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 100)


@pytest.mark.parametrize("module", [table_schema, reading, dataset])
def test_the_docstring_examples_run(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_the_matrix_has_the_numbers_and_the_category_codes_of_pandas():
    x = TableSchema().fit(FEATURES).transform(FEATURES)
    expected = FEATURES.assign(
        site=FEATURES.site.astype("category").cat.codes.replace(-1, np.nan),
        bark=FEATURES.bark.astype("category").cat.codes,
    )
    np.testing.assert_array_equal(x, expected.to_numpy(float))


@pytest.mark.parametrize("source", [FRAME, "t.csv", "t.parquet"], ids=["frame", "csv", "parquet"])
def test_training_and_prediction_give_the_same_matrix(small_batches, source):
    FRAME.to_csv("t.csv", index=False, sep=";", decimal=",")
    FRAME.to_parquet("t.parquet")
    data = nusa.read(source, label="label")
    x = data.parts["train"].x
    np.testing.assert_array_equal(Reader(data.schema).read_all(source).x, x)
    np.testing.assert_array_equal(TableSchema(drop="label").fit_transform(source), x)
    np.testing.assert_array_equal(TableSchema(drop="label").fit(source).transform(source), x)


def test_the_fitted_state_is_visible():
    frame = FEATURES.assign(row=range(240), ticket=[f"T-{i}" for i in range(240)], unused=None)
    fitted = TableSchema().fit(frame)
    assert fitted.get_feature_names_out().tolist() == list(FEATURES.columns)
    assert fitted.categories_ == {"site": ("café", "north", "south"), "bark": ("rough", "smooth")}
    assert fitted.dropped_columns_ == {"row": "row numbers", "ticket": "ids", "unused": "empty"}


def test_labels_reveal_row_numbers_that_restart_in_each_class():
    frame = pd.DataFrame({"a": FRAME.a[:20], "count": [*range(5)] * 4})
    assert TableSchema().fit(frame).dropped_columns_ == {}
    labels = np.repeat(list("pqrs"), 5)
    assert TableSchema().fit(frame, labels).dropped_columns_ == {"count": "row numbers"}


def test_an_unfitted_schema_says_so():
    with pytest.raises(InputError, match="not fitted"):
        TableSchema().transform(FEATURES)


def test_columns_are_found_by_name_in_any_order():
    fitted = TableSchema().fit(FEATURES)
    np.testing.assert_array_equal(fitted.transform(FRAME.iloc[:, ::-1]), fitted.transform(FEATURES))


def test_an_array_is_matched_by_position():
    rows = [[1.5, "x"], [2.5, "y"], [0.5, "x"]]
    fitted = TableSchema().fit(rows)
    assert fitted.transform([[3.5, "y"]]).tolist() == [[3.5, 1]]


def test_a_table_without_rows_gives_an_empty_matrix():
    fitted = TableSchema().fit(FEATURES)
    assert fitted.transform(FEATURES[:0]).shape == (0, 7)
    assert fitted.transform(FEATURES[:0].to_numpy()).shape == (0, 7)


def test_a_bad_cell_is_an_error_unless_lenient():
    fitted = TableSchema().fit(FEATURES)
    new = FEATURES[:3].assign(c=[1, "oops", 2])
    with pytest.raises(InputError, match="row 2, column 'c': 'oops'"):
        fitted.transform(new)
    [batch] = fitted.transform_batches(new, lenient=True)
    assert batch.problems == {1: "column 'c': 'oops' is not a finite number"}


def test_a_file_is_streamed(small_batches):
    with Path("t.csv").open("w", encoding="utf-8") as file:
        FEATURES.to_csv(file, index=False, lineterminator="\n")
        file.write("1," * 30 + "1\n")
    batches = TableSchema().fit(FEATURES).transform_batches("t.csv")
    assert len(next(batches).x) < 20
    with pytest.raises(InputError, match="31 cells"):
        list(batches)


def test_a_schema_survives_json():
    schema = replace(TableSchema(text="bark").fit(FEATURES).schema_, allows_missing=False)
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict()))) == schema


def test_the_kind_of_input_is_stored():
    assert nusa.read(FRAME, label="label").schema.kind == "table"
    assert TableSchema(text="bark").fit(FEATURES).schema_.kind == "text"
    assert nusa.read(np.eye(3)).schema.kind == "array"
    assert nusa.read(save_features("f.npz", blobs() | {"meta": "{}"})).schema.kind == "array"
    of_images = blobs() | {"meta": '{"backbone": "wrn-16-1"}'}
    assert nusa.read(save_features("f.npz", of_images)).schema.kind == "image"


def test_a_missing_value_is_a_problem_if_the_schema_allows_none():
    frame = FEATURES[["a", "c"]]
    schema = replace(TableSchema().fit(frame).schema_, allows_missing=False)
    [batch] = Reader(schema, lenient=True).batches(frame[:2].assign(c=[1, None]))
    assert batch.problems == {1: "a missing value, which this model cannot score; fit it again"}


def test_read_has_a_keyword_for_every_option():
    parameters = set(inspect.signature(nusa.read).parameters)
    assert parameters == {"source", "labels", "device", *DataOptions.model_fields}


def test_read_suggests_the_right_keyword():
    with pytest.raises(InputError, match="Did you mean 'label'"):
        nusa.read(FRAME, lable="label")


def test_reading_a_dataset_changes_only_the_options_that_are_given():
    data = nusa.read(FRAME, label="label", division_seed=3, scale="none")
    changed = nusa.read(data, division_seed=0)
    assert changed.division_seed == 0
    assert changed.scale == "none"


def test_reading_a_table_imports_no_heavy_library():
    FRAME.to_csv("t.csv", index=False)
    heavy = {"PIL", "numba", "pyod", "sklearn", "torch", "nusa.preprocessing.backbone"}
    code = f"import sys, nusa; nusa.read('t.csv'); print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
