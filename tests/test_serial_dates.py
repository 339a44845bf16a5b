"""Dates that a spreadsheet has saved as serial numbers are not features."""

import pandas as pd
import pytest

from nusa import TableSchema

SERIALS = [45292, 45311, 45297, 45340, 45297, 45402, 45311, 45360]  # early 2024


def dropped_columns(name):
    return (
        TableSchema().fit(pd.DataFrame({name: SERIALS, "width": [1.5, 2.5] * 4})).dropped_columns_
    )


@pytest.mark.parametrize("name", ["day", "Date", "OrderDate", "date_of_sale", "created_at"])
def test_serial_numbers_under_the_name_of_a_date_are_dates(name):
    assert dropped_columns(name) == {name: "dates"}


@pytest.mark.parametrize("name", ["salary", "steps per day", "sales to date", "time"])
def test_amounts_in_the_range_of_serial_dates_are_features(name):
    assert dropped_columns(name) == {}
