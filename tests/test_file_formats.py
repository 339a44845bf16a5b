"""Table files as people really save them: each row is read rightly, or its fault is named."""

import gzip
import json
import os
import threading
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nusa
from nusa import InputError, TableSchema
from nusa.io import cells
from nusa.settings.yaml_file import parse_yaml

PARTS = pd.DataFrame(
    {
        "width": [18.5, 14.25, 9.5, 18.25, 14.5, 9.25, 18.75, 14.75],
        "weight": [31.5, 40.25, 49.5, 32.25, 41.5, 48.25, 30.5, 39.75],
        "colour": ["red", "blue"] * 4,
    }
)
MATRIX = np.column_stack([PARTS.width, PARTS.weight, [1, 0] * 4])
CLEAN = PARTS.to_csv(index=False, lineterminator="\n")
LABELLED = PARTS.assign(label=["nut", "nut", "bolt", "bolt"] * 2)
NEEDS_PIPES = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")


def write(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def transform(path, train=PARTS, **options):
    """Return the matrix that a model of `train` reads from a file, and the problems by row."""
    table_schema = TableSchema.from_schema(TableSchema().fit(train).schema_, **options)
    matrices = []
    problems = {}
    for batch in table_schema.transform_batches(path, lenient=True):
        n_rows = sum(map(len, matrices))
        problems |= {n_rows + row: problem for row, problem in batch.problems.items()}
        matrices.append(batch.x)
    return np.concatenate(matrices), problems


def assert_is_clean(path):
    x, problems = transform(path)
    np.testing.assert_array_equal(x, MATRIX)
    assert problems == {}


def save_sheet(rows, name="t.xlsx"):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    book.save(name)
    return name


def edit_workbook(name, old, new):
    """Replace bytes in a workbook's XML, to make what only other programs write."""
    with zipfile.ZipFile(name) as archive:
        parts = {part: archive.read(part).replace(b" />", b"/>") for part in archive.namelist()}
    assert any(old in data for data in parts.values())
    with zipfile.ZipFile(name, "w") as archive:
        for part, data in parts.items():
            archive.writestr(part, data.replace(old, new))


def with_notes(notes, delimiter=",", position=0):
    """Return the table as text, with a column of notes that are not quoted."""
    rows = [line.split(",") for line in CLEAN.splitlines()]
    for row, note in zip(rows, ["note", *notes], strict=True):
        row.insert(position, note)
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize("n_between", [0, 4])
def test_a_stray_quote_that_an_inch_mark_closes_is_named(delimiter, position, n_between):
    notes = ["fine", '"rattles', *["fine"] * n_between, 'length 2"', *["fine"] * (5 - n_between)]
    with pytest.raises(InputError, match=r"row 3: .*quote left open"):
        transform(write(with_notes(notes, delimiter, position)))


def test_a_stray_quote_that_closes_in_another_column_is_named():
    text = CLEAN.replace("14.25", '"14.25').replace("32.25", '32.25"')
    with pytest.raises(InputError, match=r"row 3: .*quote left open"):
        transform(write(text))


def test_a_quote_left_open_on_the_last_line_is_named():
    with pytest.raises(InputError, match=r"row 10: .*quote left open"):
        transform(write(CLEAN + '1.5,2.5,"re'))


@pytest.mark.parametrize(
    "note", ["two\nlines", "Hi, Al, Bo, Cy\nthanks, bye, now, Di", "a,b,c,\nd,e,f,g\n\nh,i,j,k"]
)
def test_a_quoted_text_of_several_lines_is_one_cell(note):
    PARTS.assign(note=note)[["note", *PARTS.columns]].to_csv("t.csv", index=False)
    assert_is_clean("t.csv")


def test_a_very_long_text_is_one_cell():
    assert_is_clean(write(with_notes(["fine"] * 7 + ["word " * 40_000])))


@pytest.mark.parametrize(
    ("first_row", "expected"),
    [("20.5,,", [20.5, np.nan, np.nan]), (",,red", [np.nan, np.nan, 1]), ("NA,,", [np.nan] * 3)],
)
def test_a_sparse_first_row_without_a_header_is_a_sample(first_row, expected):
    text = first_row + "\n" + CLEAN.partition("\n")[2]
    x, _ = transform(write(text), no_header=True)
    np.testing.assert_array_equal(x, [expected, *MATRIX])


def test_a_first_row_with_only_a_category_is_a_sample():
    train = PARTS[["colour", "width", "weight"]]
    x, _ = transform(write("green,,\nred,1.5,2.5\n"), train, no_header=True)
    np.testing.assert_array_equal(x, [[-1, np.nan, np.nan], [1, 1.5, 2.5]])


def test_a_sparse_first_row_of_a_sheet_is_a_sample():
    x, _ = transform(save_sheet([[20.5], [1.5, 2.5, "red"]]), no_header=True)
    np.testing.assert_array_equal(x, [[20.5, np.nan, np.nan], [1.5, 2.5, 1]])


def test_a_sparse_row_without_a_header_is_read_alone_as_among_others():
    x, _ = transform(write("20.5,,\n"), no_header=True)
    np.testing.assert_array_equal(x, [[20.5, np.nan, np.nan]])


@pytest.mark.parametrize("title", ["Parts", "Parts,,", "Parts,,\n,,", "```csv"])
def test_a_title_above_rows_without_a_header_is_no_sample(title):
    x, _ = transform(write(title + "\n" + CLEAN.partition("\n")[2]), no_header=True)
    np.testing.assert_array_equal(x, MATRIX)


@pytest.mark.parametrize("no_header", [False, True])
def test_a_short_line_has_a_problem_and_an_empty_cell_has_none(no_header):
    text = (CLEAN.partition("\n")[2] if no_header else CLEAN) + "1.5,2.5,\n1.5,2"
    x, problems = transform(write(text), no_header=no_header)
    assert len(x) == 10
    assert problems == {9: "the line has only 2 of the table's 3 cells"}


def test_a_short_line_is_refused_in_training():
    with pytest.raises(InputError, match="row 10: the line has only 2 of"):
        TableSchema().fit(write(CLEAN + "1.5,2"))


def test_a_closing_markdown_fence_is_no_sample():
    assert_is_clean(write(f"```csv\n{CLEAN}```\n"))


def test_a_row_of_sums_has_a_problem():
    _, problems = transform(write(CLEAN + "117.75,313.5,"))
    assert list(problems) == [8]
    assert "totals" in problems[8]


def test_totals_with_a_unit_are_refused_in_training():
    with pytest.raises(InputError, match="row 5: it holds the totals"):
        TableSchema().fit(write("item,cost\nnut,$1.50\nbolt,$2.25\nnut,$4.00\nTotal,$7.75\n"))


def test_a_titled_totals_row_is_refused_in_training():
    rows = [["colour", "width"], *zip(PARTS.colour, PARTS.width, strict=True), ["Total", 117.75]]
    with pytest.raises(InputError, match="row 10: it holds the totals"):
        TableSchema().fit(save_sheet(rows))


def test_a_totals_row_is_found_below_many_batches(monkeypatch):
    monkeypatch.setattr(cells, "CELLS_PER_BATCH", 1)
    _, problems = transform(write("colour,width,weight\n" + "red,1,2\n" * 49 + "Total,49,98\n"))
    assert list(problems) == [49]


def test_a_category_called_total_is_a_sample():
    _, problems = transform(write("colour,width,weight\nred,1,2\nred,3,4\ntotal,5,3\n"))
    assert problems == {}


def test_a_nul_character_is_the_problem_of_its_row_alone():
    x, problems = transform(write(CLEAN.replace("49.5", "49\0\0")))
    assert list(problems) == [2]
    assert "NUL character" in problems[2]
    np.testing.assert_array_equal(np.delete(x, 2, axis=0), np.delete(MATRIX, 2, axis=0))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.arff.gz", "t.jsonl.gz"])
@pytest.mark.parametrize("start", ["", "% a,b\n" * 100], ids=["first", "later"])
def test_an_endless_line_is_refused(name, start):
    content = gzip.compress(start.encode()) + gzip.compress(b"1" * 2**20) * 30
    with pytest.raises(InputError, match="line of more than 10,000,000 characters"):
        TableSchema().fit(write(content, name))


def pipe(content, name):
    """Return a named pipe that gives `content` once."""
    os.mkfifo(name)
    threading.Thread(target=Path(name).resolve().write_bytes, args=[content], daemon=True).start()
    return name


@NEEDS_PIPES
@pytest.mark.parametrize("name", ["t.csv", "stdin"])
def test_a_named_pipe_is_read(name):
    assert_is_clean(pipe(CLEAN.encode(), name))


@NEEDS_PIPES
def test_a_message_names_the_pipe_and_not_its_copy():
    with pytest.raises(InputError, match=r"^t\.csv, row 10"):
        TableSchema().fit(pipe(CLEAN.encode() + b"1.5", "t.csv"))


@NEEDS_PIPES
def test_a_pipe_of_arrays_is_refused():
    os.mkfifo("t.npz")
    with pytest.raises(InputError, match="is a pipe"):
        nusa.read("t.npz")


FORMULAS = [PARTS.columns, [1.5, None, "red"], [2.5, "=A3*4", "red"]]


def test_a_formula_without_a_stored_value_is_refused():
    with pytest.raises(InputError, match=r"cell B3 has a formula.*Open the workbook.*save"):
        transform(save_sheet(FORMULAS))


def test_a_formula_with_zero_in_place_of_its_value_is_refused():
    edit_workbook(save_sheet(FORMULAS), b"</f><v/>", b"</f><v>0</v>")
    with pytest.raises(InputError, match="cell B3 has a formula"):
        transform("t.xlsx")


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (b"><f>A3*4</f><v>10</v>", 10),
        (b"><f>A3*4</f><v>0</v>", 0),
        (b' t="str"><f>A3*4</f><v></v>', np.nan),
    ],
)
def test_a_calculated_formula_gives_its_value(stored, expected):
    edit_workbook(save_sheet(FORMULAS), b"><f>A3*4</f><v/>", stored)
    edit_workbook("t.xlsx", b' fullCalcOnLoad="1"', b"")
    np.testing.assert_array_equal(transform("t.xlsx")[0][:, 1], [np.nan, expected])


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_passed_over(state):
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as writer:
        PARTS.to_excel(writer, sheet_name="new", index=False)
        PARTS[:3].assign(extra=1).to_excel(writer, sheet_name="old", index=False)
        writer.sheets["old"].sheet_state = state
    assert_is_clean("t.xlsx")


def test_a_space_in_a_far_cell_of_a_sheet_takes_little_memory():
    book = openpyxl.load_workbook(save_sheet([PARTS.columns, *PARTS.itertuples(index=False)]))
    book.active["XFD1000"] = " "
    book.save("t.xlsx")
    tracemalloc.start()
    try:
        assert_is_clean("t.xlsx")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10_000_000


INDEXED = LABELLED.set_axis(pd.Index([5.5, 3.5, 8.5, 1.5, 9.5, 2.5, 7.5, 4.5], name="serial"))


def test_a_named_pandas_index_in_parquet_is_no_feature():
    INDEXED.to_parquet("t.parquet")
    assert nusa.read("t.parquet").schema.names == list(PARTS.columns)


@pytest.mark.parametrize(("option", "is_feature"), [("keep", True), ("drop", False)])
def test_an_option_may_name_the_index_of_a_parquet_file(option, is_feature):
    INDEXED.to_parquet("t.parquet")
    assert ("serial" in nusa.read("t.parquet", **{option: "serial"}).schema.names) == is_feature


def test_a_model_that_has_the_index_as_a_feature_still_finds_it():
    INDEXED.to_parquet("t.parquet")
    x, _ = transform("t.parquet", train=INDEXED.reset_index()[["serial"]])
    np.testing.assert_array_equal(x[:, 0], INDEXED.index)


def test_integer_categories_in_parquet_are_categorical():
    sites = [10, 30] * 4
    pd.DataFrame({"site": pd.Categorical(sites)}).to_parquet("pandas.parquet")
    pq.write_table(pa.table({"site": pa.array(sites).dictionary_encode()}), "arrow.parquet")
    for name in ("pandas.parquet", "arrow.parquet"):
        assert TableSchema().fit(name).categories_ == {"site": ("10", "30")}


def test_a_folder_of_parquet_files_is_one_table():
    Path("t.parquet").mkdir()
    LABELLED[:3].to_parquet("t.parquet/part-0.parquet")
    LABELLED[3:].to_parquet("t.parquet/part-1.parquet")
    write("", "t.parquet/_SUCCESS")
    np.testing.assert_array_equal(nusa.read("t.parquet").parts["train"].x, MATRIX)


def test_the_partitions_of_a_parquet_folder_are_a_column():
    PARTS.to_parquet("t.parquet", partition_cols=["colour"])
    np.testing.assert_array_equal(transform("t.parquet")[0], [*MATRIX[1::2], *MATRIX[::2]])


def test_the_files_of_a_parquet_folder_may_differ_in_columns_and_types():
    Path("t.parquet").mkdir()
    pd.DataFrame({"width": [1], "weight": [2]}).to_parquet("t.parquet/a.parquet")
    PARTS.to_parquet("t.parquet/b.parquet")
    np.testing.assert_array_equal(transform("t.parquet")[0], [[1, 2, np.nan], *MATRIX])


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson", "t.jsonl.gz"])
def test_json_lines_give_the_clean_result(name):
    LABELLED.to_json(name, orient="records", lines=True)
    np.testing.assert_array_equal(nusa.read(name).parts["train"].x, MATRIX)


def test_each_json_line_is_read_by_its_own_keys():
    lines = ['{"width": 1.5}', "", '{"colour": "red", "weight": 2, "width": null}', "[1]", '{"wi']
    x, problems = transform(write("\n".join(lines), "t.jsonl"))
    np.testing.assert_array_equal(x[:2], [[1.5, np.nan, np.nan], [np.nan, 2, 1]])
    assert list(problems) == [2, 3]


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
def test_a_column_of_vectors_in_a_file_gives_a_feature_for_each_element(name):
    frame = pd.DataFrame({"vector": MATRIX[:, :2].tolist(), "label": LABELLED.label})
    frame.to_parquet("t.parquet")
    write("\n".join(map(json.dumps, frame.to_dict("records"))), "t.jsonl")
    np.testing.assert_array_equal(nusa.read(name).parts["train"].x, MATRIX[:, :2])


def arff(declaration, values):
    rows = "".join(f"{value},{width}\n" for value, width in zip(values, PARTS.width, strict=True))
    return write(f"@relation t\n{declaration}\n@attribute width real\n@data\n{rows}", "t.arff")


@pytest.mark.parametrize(
    "declaration",
    [
        "@attribute holes integer",
        "@attribute holes integer [0,9]",
        "@ATTRIBUTE\t'real date' REAL [0.5, 9.5]",
    ],
)
def test_an_arff_number_keeps_its_decimals(declaration):
    values = [6.84, 2, 3, 2, 6.84, 2, 3, 2]
    assert TableSchema().fit_transform(arff(declaration, values))[:, 0].tolist() == values


@pytest.mark.parametrize("declaration", ["date", 'date "yyyy-MM-dd"'])
def test_an_arff_date_can_be_the_time(declaration):
    days = [3, 1, 2, 4, 5, 6, 7, 8]
    path = arff(f"@attribute day {declaration}", [f"2024-01-0{day}" for day in days])
    times = nusa.read(path, no_label=True, time="day").parts["train"].time
    np.testing.assert_array_equal(np.argsort(times), np.argsort(days))


@pytest.mark.parametrize("template", ["[{}]", "{{<<: [{}]}}"])
def test_nested_yaml_aliases_are_refused(template):
    lines = ["a0: &a0 {x: 1}"]
    for level in range(1, 7):
        lines.append(f"a{level}: &a{level} " + template.format(f"*a{level - 1}, " * 8))
    with pytest.raises(InputError, match="aliases repeat"):
        parse_yaml("\n".join(lines), "s.yaml")


def test_an_ordinary_yaml_alias_is_read():
    assert parse_yaml("drop: &a [x, y]\nkeep: *a", "s.yaml")["keep"] == ["x", "y"]
