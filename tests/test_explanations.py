"""`predict --why`: the columns that make a sample an outlier."""

import numpy as np
import pandas as pd
import pytest

from nusa import Model
from support import SAVABLE, trees

TYPICAL_OAK = {"a": 15, "b": 10, "c": 10, "d": 10, "site": "north", "bark": "rough", "tall": 1}


@pytest.mark.parametrize("method", SAVABLE)
def test_the_column_with_the_extreme_value_is_named_first(method):
    new = trees(32, columns=8, seed=1)
    model = Model.fit(
        trees(150, columns=8),
        label="label",
        calibration_x=trees(99, columns=8, seed=2),
        method=method,
        outliers=new[:9].assign(h=14),  # for knn-ratio
    )
    changes = [(column, value) for value in (-9999, 9999, -30, 60) for column in "abcdefgh"]
    for row, (column, value) in enumerate(changes):
        new.loc[row, column] = value
    named_first = [why.split()[0] for why in model.predict(new, why=True).why]
    assert named_first == [column for column, _ in changes]


def explain_oak_with(model, **cells):
    [why] = model.predict(pd.DataFrame([TYPICAL_OAK | cells]), why=True).why
    return why


def test_an_ordinary_sample_gets_no_explanation(trees_model):
    assert explain_oak_with(trees_model) == ""


def test_the_usual_range_is_the_central_90_percent_of_the_class(trees_model, trees_train):
    low, high = trees_train.query("label == 'oak'").d.quantile([0.05, 0.95]).round(1)
    assert explain_oak_with(trees_model, d=2) == f"d 2 (usual {low:g} to {high:g})"


@pytest.mark.parametrize(
    ("cells", "beginning"),
    [
        ({"d": 250000}, "d 250000 (usual "),
        ({"bark": "Flaky"}, "bark Flaky (usual rough"),
        ({"c": np.nan}, "c empty (usual "),
    ],
    ids=["a large number", "a new category", "a missing value"],
)
def test_an_explanation_uses_the_tables_own_columns_and_units(trees_model, cells, beginning):
    assert explain_oak_with(trees_model, **cells).startswith(beginning)
