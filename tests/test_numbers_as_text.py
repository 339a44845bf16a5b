"""A cell such as "1.285", in a source that has no delimiter to hint at the decimal mark."""

import pandas as pd
import pytest

from nusa import TableSchema

TRAIN = pd.DataFrame({"weight": [1462.5, 1248.5, 1316.5], "width": [1.5, 2.5, 3.5]})


def predict(frame, suffix):
    source = f"t.{suffix}" if suffix else frame
    if suffix == "xlsx":
        frame.to_excel(source, index=False)
    elif suffix == "csv":
        frame.to_csv(source, index=False)
    [batch] = TableSchema().fit(TRAIN).transform_batches(source, lenient=True)
    return batch


@pytest.mark.parametrize("suffix", ["xlsx", None])
def test_a_text_that_fits_its_column_only_as_thousands_has_a_problem(suffix):
    batch = predict(pd.DataFrame({"weight": ["1.462,5", "1.285"], "width": "1.285"}), suffix)
    assert batch.x[0].tolist() == [1462.5, 1.285]
    assert "'1.285' could have decimals or thousands" in batch.problems[1]


@pytest.mark.parametrize("suffix", ["xlsx", "csv", None])
def test_a_small_number_in_a_column_of_thousands_is_read(suffix):
    batch = predict(pd.DataFrame({"weight": [1.285], "width": [2.5]}), suffix)
    assert batch.x.tolist() == [[1.285, 2.5]]
