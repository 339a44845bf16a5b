"""A column whose cells are lists of numbers, such as an embedding."""

import numpy as np
import pandas as pd
import pytest

import nusa
from nusa import InputError, Model

WIDTH = 6
X = np.random.default_rng(0).normal(size=(90, WIDTH)) + 3 * np.eye(WIDTH)[np.arange(90) % 3]
LABELS = np.array(["ant", "bee", "cat"] * 30)
FRAME = pd.DataFrame({"label": LABELS, "vector": X.tolist()})


@pytest.fixture(scope="module")
def model():
    return Model.fit(FRAME, label="label", method="mahalanobis", divide="random")


def with_first_cell(cell):
    return FRAME.assign(vector=pd.Series([cell, *FRAME.vector[1:]], dtype=object))


@pytest.mark.parametrize("cells", [X.tolist(), list(X)], ids=["lists", "arrays"])
def test_a_column_of_lists_becomes_a_feature_for_each_number(cells):
    data = nusa.read(FRAME.assign(vector=cells), label="label")
    np.testing.assert_array_equal(data.parts["train"].x, X)


def test_a_parquet_file_gives_the_scores_of_the_plain_array(model):
    FRAME.to_parquet("vectors.parquet")
    of_array = Model.fit(X, LABELS, method="mahalanobis", divide="random")
    np.testing.assert_allclose(model.predict("vectors.parquet").score, of_array.predict(X).score)


@pytest.mark.parametrize("cell", [[1.0, 2.0], [], "text", ["a"] * WIDTH, [10**400] * WIDTH, 1.5])
def test_a_bad_list_in_the_first_row_is_a_problem_of_that_row_alone(model, cell):
    prediction = model.predict(with_first_cell(cell))
    assert prediction.problem[0] == "column 'vector' is not a list of 6 numbers"
    np.testing.assert_allclose(prediction.score[1:], model.predict(FRAME).score[1:])


def test_a_missing_list_is_missing_values_even_in_a_row_alone(model):
    alone = model.predict(with_first_cell(None)[:1])
    np.testing.assert_allclose(alone.score, model.predict([[np.nan] * WIDTH]).score)


def test_a_list_of_another_length_is_named_in_training():
    with pytest.raises(InputError, match="row 1: column 'vector' is not a list of 6 numbers"):
        nusa.read(with_first_cell([1.0]), label="label")


def test_options_name_the_whole_column():
    dropped = nusa.read(with_first_cell([1.0]).assign(a=X[:, 0]), label="label", drop="vector")
    assert dropped.schema.names == ["a"]
    assert nusa.read(FRAME, label="label", keep="vector").n_columns == WIDTH
