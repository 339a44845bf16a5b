"""The quick ways to split lines and to parse numbers agree with the general ones."""

import csv

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nusa.io.cells import MISSING_VALUES, OpenTable
from nusa.io.number_columns import NumberParser
from nusa.io.text_files import _split_plain_lines

CELLS = st.sampled_from(["1.5", "", "a b", "b ", " c", '"d"', "\0", "é\x0c"])


@settings(max_examples=300)
@given(st.lists(st.lists(CELLS, max_size=3), min_size=1, max_size=2), st.sampled_from(",;\t "))
def test_lines_are_split_as_the_csv_module_splits_them_or_not_at_all(rows, delimiter):
    lines = [delimiter.join(row) + "\n" for row in rows]
    expected = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    split = _split_plain_lines(lines, delimiter)
    assert split is None or split.to_lists() == expected


def test_plain_lines_do_not_need_the_csv_module():
    split = _split_plain_lines(["1,New York,\n", "2,Rome,x"], ",")
    assert split.to_lists() == [["1", "New York", ""], ["2", "Rome", "x"]]


def test_missing_values_among_numbers_are_parsed_without_a_loop_over_cells(monkeypatch):
    parser = NumberParser(OpenTable(name="t", header=["a"], batches=iter([])), "point")
    monkeypatch.delattr(NumberParser, "_parse_cell")
    values = parser.parse(np.array(["1.5", *MISSING_VALUES, "-2"], object))
    np.testing.assert_array_equal(values, [1.5, *[np.nan] * len(MISSING_VALUES), -2])
