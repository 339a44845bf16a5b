"""Cells that fit both decimal marks, percentages in a workbook, and placeholders like "n.a."."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import nusa
from nusa import InputError, TableSchema
from nusa.preprocessing.schema import FeatureColumn, Schema

EUROS = "amount;rate\n164 €;5,5\n2.480 €;7,25\n9.143 €;1,5\n"
DOLLARS = 'amount,rate\n"$1,365.19",5.5\n$210.50,7.25\n$980.00,1.5\n'
PERCENTAGES = "amount,rate\n1.5,17.2%\n2.5,0.7%\n4.5,300%\n3.5,1.125%\n"
MEASUREMENTS = "amount,temp,ratio\n962.47,16.966,0.1881\n61.97,30.782,0.2044\n"
FRACTIONS = [0.172, 0.007, 3, 0.01125]


def written(text):
    Path("t.csv").write_text(text, encoding="utf-8")
    return "t.csv"


def fitted(text):
    return TableSchema().fit(written(text))


def read_rows(table_schema, source):
    """Return the values of each row, or its problem."""
    [batch] = table_schema.transform_batches(source, lenient=True)
    return [batch.problems.get(row, values) for row, values in enumerate(batch.x.tolist())]


def as_source(frame, kind):
    if kind == "xlsx":
        frame.to_excel("t.xlsx", index=False)
    elif kind == "jsonl":
        frame.to_json("t.jsonl", orient="records", lines=True)
    return {"pandas": frame, "records": frame.to_dict("records")}.get(kind, f"t.{kind}")


def workbook(rates, number_format="0.0%", amounts=(1.5, 2.5, 4.5, 3.5)):
    book = openpyxl.Workbook()
    book.active.append(["amount", "rate"])
    for row in zip(amounts, rates, strict=False):
        book.active.append(row)
    for cell in book.active["B"]:
        cell.number_format = number_format
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize("kind", ["pandas", "records", "xlsx", "jsonl"])
def test_text_has_the_models_mark_where_the_source_has_no_delimiter(kind):
    frame = pd.DataFrame({"amount": ["11.357 €", "1.365 €"], "rate": 5.5})
    assert read_rows(fitted(EUROS), as_source(frame, kind)) == [[11357, 5.5], [1365, 5.5]]


@pytest.mark.parametrize(
    ("training", "row"),
    [
        (EUROS, "amount,rate\n11.357 €,5"),
        (EUROS, "amount,rate\n11.357,5"),
        (EUROS, 'amount,rate\n"11,357",5'),
        (DOLLARS, "amount;rate\n11,357;5"),
        (DOLLARS, "amount;rate\n11.357;5"),
    ],
)
def test_too_small_a_reading_is_a_problem_if_the_delimiter_contradicts_the_model(training, row):
    [problem] = read_rows(fitted(training), written(row))
    assert "decimal='comma'" in problem


@pytest.mark.parametrize(
    ("training", "text"),
    [
        (DOLLARS, 'amount,rate\n1.684,"5,5"\n684,5'),
        (DOLLARS, 'amount,rate\n"$1.365,19",1.684\n684,5'),
        (DOLLARS, 'amount,rate\n"1,684","5,5"\n684,5'),
        (EUROS, "amount;rate\n1.684;5.5\n684;5"),
    ],
)
def test_a_cell_is_not_read_against_the_mark_that_its_row_shows(training, text):
    problem, other_row = read_rows(fitted(training), written(text))
    assert "decimal='comma'" in problem
    assert other_row == [684, 5]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("78,32;9,036;0,5579", [78.32, 9.036, 0.5579]),
        ("78;-9,036;0,557", [78, -9.036, 0.557]),
        ("78.32;9.036;1", [78.32, 9.036, 1]),
        ("1.078,32;9.036;1", [1078.32, 9036, 1]),
        ("7,832;9,036;0,5", [7.832, 9.036, 0.5]),
    ],
)
def test_a_cell_in_doubt_has_the_mark_that_its_row_shows(row, expected):
    assert read_rows(fitted(MEASUREMENTS), written(f"amount;temp;ratio\n{row}")) == [expected]


@pytest.mark.parametrize(
    "row",
    [
        "78;9,036;1",
        "78,321;9,036;1",  # which has two readings itself
        "78,32;9,036;0.5579",
        "1,078,320;9,036;0,5579",
    ],
)
def test_a_cell_stays_in_doubt_if_its_row_shows_no_mark_or_both(row):
    text = f"amount;temp;ratio\n78,32;19,036;0,5579\n{row}"
    other_row, problem = read_rows(fitted(MEASUREMENTS), written(text))
    assert other_row == [78.32, 19.036, 0.5579]
    assert "'9,036' could have decimals or thousands" in problem


@pytest.mark.parametrize("amount", [78.32, "78.32"])  # a bad cell in another row makes it text
def test_in_a_frame_a_cell_stays_in_doubt_whatever_type_its_neighbour_has(amount):
    frame = pd.DataFrame({"amount": [amount], "temp": ["9,036"], "ratio": [1]})
    [problem] = read_rows(fitted(MEASUREMENTS), frame)
    assert "'9,036' could have decimals or thousands" in problem


def test_the_rows_mark_excuses_no_other_fault():
    [problem] = read_rows(fitted(MEASUREMENTS), written("amount;temp;ratio\n78,32;9,036 kg;0,5"))
    assert "'9,036 kg' is not a finite number" in problem


def test_the_mark_of_another_row_is_no_evidence():
    rows = read_rows(fitted(DOLLARS), written('amount,rate\n684,"5,5"\n"1,684",1.684'))
    assert rows == [[684, 5.5], [1684, 1.684]]


def test_a_given_mark_settles_the_row():
    table_schema = TableSchema.from_schema(fitted(DOLLARS).schema_, decimal="comma")
    assert read_rows(table_schema, written('amount,rate\n1.684,"5,5"')) == [[1684, 5.5]]


@pytest.mark.parametrize("number_format", ["0%", "0.00%", "0.0%", r"#,##0.0\ %;[Red]-0.0\ %"])
def test_a_percent_cell_is_read_as_it_is_shown(number_format):
    x = fitted(PERCENTAGES).transform(workbook(FRACTIONS, number_format))
    assert x[:, 1].tolist() == [17.2, 0.7, 300, 1.125]


@pytest.mark.parametrize("number_format", ['0.0"%"', r"0.0\%", "0.0_%"])
def test_a_percent_sign_that_is_only_text_does_not_scale(number_format):
    assert fitted(PERCENTAGES).transform(workbook([17.2], number_format))[0, 1] == 17.2


def test_a_workbook_of_percentages_is_fitted_like_its_csv():
    from_workbook = TableSchema().fit(workbook(FRACTIONS))
    assert from_workbook.schema_ == fitted(PERCENTAGES).schema_


def test_percent_cells_are_fitted_beside_text_with_decimal_commas():
    source = workbook(FRACTIONS, amounts=["1,5", "2,5", "4,5", "3,5"])
    assert TableSchema().fit_transform(source)[:, 1].tolist() == [17.2, 0.7, 300, 1.125]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (FeatureColumn("rate"), FRACTIONS),
        (FeatureColumn("rate", digits=(0, 1)), FRACTIONS),
        (FeatureColumn("rate", ("0.007", "0.01125", "0.172", "3")), [2, 0, 3, 1]),
        (FeatureColumn("rate", ("0.7%", "1.125%", "17.2%", "300%")), [2, 0, 3, 1]),
    ],
)
@pytest.mark.parametrize("decimal", [None, "point"])
def test_the_stored_column_decides_between_fraction_and_percentage(column, expected, decimal):
    schema = replace(Schema(n_features=1, columns=(column,), kind="table"), decimal=decimal)
    x = TableSchema.from_schema(schema).transform(workbook(FRACTIONS))
    np.testing.assert_array_equal(x[:, 0], expected)


def test_a_percent_cell_is_a_problem_in_a_column_of_larger_bare_numbers():
    [problem] = read_rows(fitted(PERCENTAGES.replace("%", "")), workbook([0.172]))
    assert "'17.2%'" in problem


def test_a_dash_among_numbers_is_named_since_it_may_mean_zero_or_missing():
    frame = pd.DataFrame({"v": [*map(str, np.sqrt(np.arange(40))), "-"]})
    with pytest.raises(InputError, match="'-'"):
        TableSchema().fit(frame)


@pytest.mark.parametrize("placeholder", [r"\N", "Null", "n.a."])
@pytest.mark.parametrize("unit", ["", " kg"])
def test_a_placeholder_among_numbers_is_missing(placeholder, unit, caplog):
    values = np.arange(20) ** 2 + 0.5
    frame = pd.DataFrame({"v": [*(f"{value}{unit}" for value in values), placeholder]})
    table_schema = TableSchema()
    np.testing.assert_array_equal(table_schema.fit_transform(frame)[:, 0], [*values, np.nan])
    np.testing.assert_array_equal(table_schema.transform(frame)[:, 0], [*values, np.nan])
    assert f"Read as missing: {placeholder} in v" in caplog.text


def test_a_dash_among_words_is_a_category():
    assert fitted("v\n-\n+\n-\n").categories_ == {"v": ("+", "-")}


@pytest.mark.parametrize(("other", "is_said"), [("glass", True), ("+", False)])
def test_a_class_that_may_be_a_missing_label_is_named(other, is_said, caplog):
    nusa.read(
        pd.DataFrame({"v": np.sqrt(np.arange(40)), "label": ["-", other] * 20}), label="label"
    )
    assert ("'-' is read as a class" in caplog.text) == is_said
