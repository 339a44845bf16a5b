"""What each column of a table becomes, and how a fitted schema reads each new cell."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nusa
from nusa import InputError, Model, TableSchema
from nusa.preprocessing.schema import Schema

N_ROWS = 60
RNG = np.random.default_rng(0)
BASE = pd.DataFrame({"a": RNG.normal(size=N_ROWS).round(4), "label": ["p", "q", "r"] * 20})
AMOUNTS = RNG.uniform(10, 90, N_ROWS).round(2)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 50)


def table(**columns):
    """Return `BASE` with more columns, whose cells repeat if they are too few."""
    repeated = {name: np.resize(np.array(cells, object), N_ROWS) for name, cells in columns.items()}
    return BASE.assign(**repeated)


def saved(frame, sep=","):
    frame.to_csv("t.csv", index=False, sep=sep)
    return "t.csv"


def fitted(cells, name="v", **options):
    return TableSchema(drop="label", **options).fit(saved(table(**{name: cells})))


def read_cells(table_schema, cells, sep=None):
    """Return the value or the problem of each cell of the column v, in a frame or else a file."""
    stored = Schema.from_dict(json.loads(json.dumps(table_schema.schema_.to_dict())))
    frame = pd.DataFrame({"a": 1, "v": pd.Series(cells, dtype=object)})
    source = saved(frame, sep) if sep else frame
    [batch] = TableSchema.from_schema(stored).transform_batches(source, lenient=True)
    return [batch.problems.get(row, value) for row, value in enumerate(batch.x[:, 1])]


THREE_DECIMALS = [f"{value + 0.001:.3f}" for value in AMOUNTS]


@pytest.mark.parametrize("row", [0, 30])
@pytest.mark.parametrize("odd", ["20,08", "20,897"])
@pytest.mark.parametrize("with_short_cells", [False, True])
def test_one_comma_among_points_is_named(row, odd, with_short_cells):
    frame = table(v=THREE_DECIMALS)
    frame.loc[row, "v"] = odd
    with pytest.raises(InputError, match=f"row {row + 2}, column 'v': '{odd}'"):
        nusa.read(saved(frame if with_short_cells else frame.drop(columns="a"), "\t"))


@pytest.mark.parametrize("sep", [",", ";", "\t"])
def test_a_new_cell_is_read_as_it_would_be_alone(sep):
    model = fitted(AMOUNTS)
    assert read_cells(model, ["20,08", "20.897", "31.5"], sep) == [20.08, 20.897, 31.5]
    assert read_cells(model, ["20.897"], sep) == [20.897]


def test_a_semicolon_file_has_decimal_commas():
    assert read_cells(fitted(AMOUNTS * 20), ["610,291", "1200,5"], ";") == [610.291, 1200.5]


def test_a_semicolon_file_has_decimal_commas_in_a_column_of_any_size():
    assert read_cells(fitted([0.5, 20.25, 9000.5]), ["2,345"], ";") == [2.345]


def test_a_training_file_with_an_unusual_mark_is_read_alike_later():
    cells = [f"{value * 100:,.0f}".replace(",", ".") for value in AMOUNTS]
    model = TableSchema(drop="label", decimal="comma").fit(table(v=cells))
    assert read_cells(model, ["1.234"], ",") == [1234]


def test_thousands_are_read_as_in_training():
    model = fitted([f"{value * 100:,.0f}" for value in AMOUNTS])
    assert read_cells(model, ["1,234", "0,5"], ",") == [1234, 0.5]


@pytest.mark.parametrize(("scale", "cell"), [(1, "20,897"), (100, "2.897")])
def test_a_cell_that_fits_only_with_the_other_mark_is_a_problem(scale, cell):
    [problem] = read_cells(fitted(AMOUNTS * scale), [cell], "\t")
    assert "decimal='comma'" in problem


def test_a_model_of_decimal_commas_reads_either_mark():
    frame = table(v=AMOUNTS * 100).astype({"v": float})
    frame.to_csv("t.csv", index=False, sep=";", decimal=",")
    model = TableSchema(drop="label").fit("t.csv")
    assert read_cells(model, ["2.897"], ";") == [2897]
    assert read_cells(model, ["2897.5"], ",") == [2897.5]


@pytest.mark.parametrize("cell", ["NAN", "-nan", "Nan"])
@pytest.mark.parametrize("neighbour", ["1", ""])
def test_nan_is_missing_whatever_the_other_rows(cell, neighbour):
    assert np.isnan(read_cells(fitted(AMOUNTS), [cell, neighbour])[0])


DAYS = pd.date_range("2023-11-01", periods=N_ROWS, freq="5D")[RNG.permutation(N_ROWS)]
SECONDS = DAYS.to_numpy("datetime64[s]").astype(int)
FORMATS = ("%Y%m%d", "%Y%m", "%Y%m%d%H%M%S", "%b-%y", "%B %Y", "%m/%Y", "%Y/%m", "%Y-W%V", "%d%b%Y")


@pytest.mark.parametrize(
    "cells", [*map(DAYS.strftime, FORMATS), SECONDS, SECONDS * 1000, DAYS.to_period("Q")]
)
def test_dates_are_left_out_unless_kept(cells, caplog):
    assert fitted(cells).dropped_columns_ == {"v": "dates"}
    assert "time=" in caplog.text
    assert "keep=" in caplog.text
    assert fitted(cells, keep="v").schema_.names == ["a", "v"]


@pytest.mark.parametrize(
    "cells",
    [
        RNG.normal(1.5e9, 1e8, N_ROWS).round(),
        AMOUNTS + 2**30,
        [1.5e9],
        AMOUNTS * 1e4,
        [2007, 2008],
        ["Jan", "Market 24"],
    ],
)
def test_amounts_years_and_words_are_not_dates(cells):
    assert fitted(cells).dropped_columns_ == {}


def test_months_give_the_order_of_time():
    data = nusa.read(table(v=["Jan-24", "Dec-23", "Feb-24"]), label="label", time="v")
    assert np.argsort(data.parts["train"].time[:3]).tolist() == [1, 0, 2]


def test_codes_with_leading_zeros_are_categories_in_any_batch(small_batches):
    model = fitted(["10001"] * 50 + ["01234"] * 10)
    assert model.categories_ == {"v": ("01234", "10001")}
    assert read_cells(model, ["01234", 1234, "05000"]) == [0, 0, -1]


def test_masked_codes_are_categories():
    codes = [f"{300 + i}{'XX' if i % 3 else '12'}" for i in range(20)]
    assert len(fitted(codes).categories_["v"]) == 20


def test_one_padded_cell_does_not_make_codes():
    assert fitted([*range(97, 126), "099", *range(70, 100)], name="w").categories_ == {}


@pytest.mark.parametrize(
    ("cells", "values"),
    [(["010", "020"], [10, 20]), (["20240101"], [20240101]), (["No. 4", "No. 7"], [4, 7])],
)
def test_the_option_numbers_overrides_each_guess(cells, values):
    frame = table(v=cells)
    for source in (frame, frame.astype({"v": "category"})):
        x = nusa.read(source, label="label", numbers="v").parts["train"].x
        assert x[: len(values), 1].tolist() == values
    assert fitted(cells, numbers="v").categories_ == {}


def test_a_column_cannot_be_both_numbers_and_categories():
    with pytest.raises(InputError, match="both name v"):
        fitted(AMOUNTS, numbers="v", categories="v")


def test_under_categories_only_an_empty_cell_is_missing():
    model = fitted(["EU", "NA", "None", ""], categories="v")
    np.testing.assert_array_equal(read_cells(model, ["NA", "None", "", "null"]), [1, 2, np.nan, -1])


def test_a_model_keeps_na_as_a_category_and_as_a_class():
    frame = table(v=["EU", "NA"]).replace("p", "NA")
    with pytest.raises(InputError, match="categories='label'"):
        nusa.read(frame, label="label")
    model = Model.fit(frame, label="label", categories="v,label")
    assert "NA" in model.classes
    assert TableSchema.from_schema(model.schema).transform(frame)[:2, 1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("form", "unit"),
    [("${}", "$"), ("₹{}", "₹"), ("USD {}", "USD"), ("{}%", "%"), ("{} m²", "m²"), ("{} €", "€")],
)
def test_numbers_with_one_unit_are_numbers(form, unit):
    cells = list(map(form.format, AMOUNTS))
    model = fitted(cells)
    assert model.schema_.columns[1].unit == unit
    assert model.fit_transform("t.csv")[:, 1].tolist() == AMOUNTS.tolist()
    assert read_cells(model, cells) == AMOUNTS.tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["(31.70)", "5"], [-31.7, 5]),
        (["($1,031.70)", "-$2", "$-3", "$(4)", "$5"], [-1031.7, -2, -3, -4, 5]),
        (["36 months", "60 Months", "1 month"], [36, 60, 1]),
        (["１２．５", "３", ""], [12.5, 3, np.nan]),  # noqa: RUF001
        (["₹1,23,456.50", "₹40"], [123456.5, 40]),
        (["$1,234", "$980"], [1234, 980]),
        (["0", "0", "$4"], [0, 0, 4]),
        (["1,5 kg", "2,25 kg"], [1.5, 2.25]),
    ],
)
def test_other_ways_to_write_numbers(cells, values):
    x = TableSchema().fit_transform(table(v=cells)[["v"]])
    np.testing.assert_array_equal(x[: len(values), 0], values)


def test_another_unit_is_a_problem():
    found = read_cells(fitted([f"${value}" for value in AMOUNTS]), ["€5", "$5", 5, "5"])
    assert found == ["column 'v': '€5' has another unit than the column's '$'", 5, 5, 5]


def test_one_cell_does_not_give_a_column_its_unit():
    with pytest.raises(InputError, match="row 2, column 'v': '5%'"):
        fitted(["5%", *AMOUNTS[1:]])


def test_a_fraction_is_not_taken_for_a_percentage():
    found = read_cells(fitted([f"{value}%" for value in AMOUNTS]), [0.566, "0.5%", 56.6])
    assert "fraction or a percentage" in found[0]
    assert found[1:] == [0.5, 56.6]


@pytest.mark.parametrize(
    "cells", [["< 1 year", "2 years", "10+ years"], ["Room 1", "Room 2"], ["670-674", "675-679"]]
)
def test_ranges_and_numbered_names_are_categories(cells):
    assert set(fitted(cells).categories_["v"]) == set(cells)


def test_one_message_names_all_columns_that_need_a_decision(small_batches):
    frame = table(u=AMOUNTS, v=[f"{value} kg" for value in AMOUNTS], w=np.arange(N_ROWS) ** 2)
    frame.loc[50, "u"] = "broken"
    frame.loc[3, "v"] = "500 g"
    with pytest.raises(InputError, match=r"row 52.*'broken'.*'500 g' has another unit.*keep='w'"):
        nusa.read(saved(frame))


MEASURED = np.sort(RNG.choice(4000, N_ROWS, replace=False))


@pytest.mark.parametrize("offsets", [[90_000, 45_000, 30_000], [30_000, 45_000, 90_000]])
def test_a_sorted_measurement_is_a_feature(offsets):
    frame = BASE.sort_values("label").assign(area=MEASURED + np.repeat(offsets, 20))
    assert nusa.read(frame, label="label").schema.names == ["a", "area"]


def test_sorted_numbers_that_run_on_through_the_classes_are_still_in_doubt():
    with pytest.raises(InputError, match="looks like row numbers"):
        nusa.read(BASE.sort_values("label").assign(ref=MEASURED + 90_000), label="label")


@pytest.mark.parametrize("cell", [10**400, "\ud800", "1\ud800"], ids=["huge", "lone", "mixed"])
def test_an_impossible_number_is_a_problem_that_can_be_printed(cell):
    problem, missing, other = read_cells(fitted(AMOUNTS), [cell, None, 2])
    assert problem.encode().startswith(b"column 'v'")
    assert np.isnan(missing)
    assert other == 2


def test_odd_cells_in_a_categorical_column():
    model = fitted(["x", "y"])
    assert "not valid Unicode" in read_cells(model, ["x\ud800", "y"])[0]
    np.testing.assert_array_equal(read_cells(model, [10**400, None, "y"]), [-1, np.nan, 1])


@pytest.mark.parametrize(
    ("column", "cell"), [("a", 10**400), ("a", "\ud800"), ("label", "\ud800")], ids=range(3)
)
def test_an_impossible_training_cell_is_named(column, cell):
    frame = BASE.astype(object)
    frame.loc[4, column] = cell
    with pytest.raises(InputError, match=f"row 5. column '{column}'"):
        nusa.read(frame, label="label")


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("v", "person{}@example.org"),
        ("v", "+44 20 7946 00{}"),
        ("v", "123e4567-e89b-12d3-a456-4266141740{}"),
        ("v", "192.0.2.{}"),
        ("patientID", "P{}"),
        ("patient_id", "7{}1"),
    ],
)
def test_repeated_identifiers_are_left_out_unless_asked_for(name, form):
    cells = [form.format(person) for person in range(10, 25)]
    assert fitted(cells, name).dropped_columns_ == {name: "ids"}
    assert name in fitted(cells, name, categories=name).categories_


def test_no_address_reaches_the_model_file():
    frame = table(v=[f"person{i}@example.org" for i in range(10)]).astype({"v": "category"})
    Model.fit(frame, label="label").save("m.safetensors")
    assert b"example.org" not in Path("m.safetensors").read_bytes()
