"""Reading table files: their formats, headers, number notations, labels and errors."""

import csv
import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nusa
from nusa import InputError
from nusa.io import limits
from nusa.io.numbers import parse_number
from nusa.settings.settings import Experiment
from nusa.splitting.stratified import stratified_split
from nusa.support.logger import SILENT
from nusa_experiments.execution.preparation import prepare
from support import blob_table

TABLE = blob_table(classes=3, columns=3, rows=(20, 1, 1))
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")


def read(content, name="t.csv", **options):
    """Write a frame, text or bytes to a file (unless None), and return it read and split."""
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset = nusa.read(name, **{"label": "kind"} | options)
    return prepare(dataset, Experiment(), SILENT)[0]


def all_rows(dataset):
    return np.concatenate([split.x for split in dataset.parts.values()])


def test_rows_keep_their_values_and_labels():
    dataset = read(CLEAN)
    assert dataset.schema.names == ["size 0", "size 1", "size 2"]
    rows = {
        (*x, dataset.classes.name_of[y])
        for split in dataset.parts.values()
        for x, y in zip(split.x, split.y, strict=True)
    }
    assert rows == set(TABLE.itertuples(index=False, name=None))


def test_a_class_is_split_60_20_20():
    assert [(split.y == 0).sum() for split in read(CLEAN).parts.values()] == [12, 4, 4]


def test_another_seed_gives_another_split():
    assert read(CLEAN, division_seed=3).fingerprint() != read(CLEAN).fingerprint()


@given(
    file_options=st.sampled_from([",.", ",,", ";,", ";.", "\t.", "\t,"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "{0}\n", "\n\n", "\n{0}{0}{0}\n"]),
    top=st.sampled_from(["", "\ufeff", "Export, 2020; all\n\n", "Kind{0}{0}{0}\n", "sep={0}\n"]),
    padding=st.sampled_from(["", " "]),
    upper=st.booleans(),
    numbered=st.booleans(),
)
def test_any_way_of_saving_gives_the_clean_result(
    *, file_options, quoting, ending, top, padding, upper, numbered
):
    delimiter, decimal = file_options
    frame = TABLE.rename(columns=str.upper) if upper else TABLE
    frame = frame.assign(**{frame.columns[-1]: padding + frame.iloc[:, -1] + padding})
    frame = frame.rename(columns=lambda name: padding + name + padding)
    options = {"sep": delimiter, "decimal": decimal, "quoting": quoting, "lineterminator": "\n"}
    text = frame.to_csv(index=numbered, **options).replace("\n", ending.format(delimiter))
    assert read(top.format(delimiter) + text).fingerprint() == read(CLEAN).fingerprint()


def test_parquet_and_xlsx_give_the_clean_result():
    TABLE.set_axis(np.arange(len(TABLE)) ** 2).to_parquet("t.parquet")
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in [["A title"], [], list(TABLE.columns), *TABLE.itertuples(index=False), []]:
        sheet.append(list(row))
    book.save("t.xlsx")
    for name in ("t.parquet", "t.xlsx"):
        assert read(None, name).fingerprint() == read(CLEAN).fingerprint()


@given(
    st.binary(max_size=6) | st.sampled_from([b'"', b"\n", b",", b";", b"\0"]),
    st.integers(0, 200),
    st.sampled_from(["csv", "csv", "csv", "xlsx", "parquet"]),
)
def test_a_corrupted_file_is_read_or_refused_by_name(junk, offset, suffix):
    whole = CLEAN.encode()
    try:
        dataset = read(whole[:offset] + junk + whole[offset:], f"t.{suffix}")
    except InputError as error:
        assert f"t.{suffix}" in str(error) or "too small" in str(error)
    else:
        assert len(all_rows(dataset)) >= len(TABLE) - 1  # a misspelt class of one row is left out
        assert not np.isinf(all_rows(dataset)).any()


@pytest.mark.parametrize(
    ("cell", "point", "comma"),
    [
        ("1,234.5", 1234.5, None),
        ("1.234,5", None, 1234.5),
        ("1\u00a0234,5", None, 1234.5),
        ("1,234", 1234, 1.234),
        ("0,123", None, 0.123),
        ("−1e3", -1000, -1000),
        ("1_0", None, None),
        ("1,23,4", None, None),
    ],
)
def test_a_number_is_parsed_with_either_decimal_mark(cell, point, comma):
    assert parse_number(cell, ".") == point
    assert parse_number(cell, ",") == comma


def test_a_workbooks_numbers_are_never_parsed_as_text():
    frame = TABLE.round(3).astype(object)
    clean = read(frame)
    frame.iloc[0, 0] = f"{frame.iloc[0, 0]:.4f}".replace(".", ",")
    frame.to_excel("t.xlsx", index=False)
    assert read(None, "t.xlsx").fingerprint() == clean.fingerprint()


BODY = CLEAN.partition("\n")[2]
ARFF_ATTRIBUTES = "".join(f"@attribute 'size {i}' real\n" for i in range(3))
ARFF = f"% a note\n@relation t\n{ARFF_ATTRIBUTES}@attribute kind {{ant, bee, cat}}\n@data\n{BODY}"
NO_HEADER = {"no_header": True, "label": 4}


@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        pytest.param(gzip.compress(CLEAN.encode()), "t.csv.gz", {}, id="gzip"),
        pytest.param(ARFF, "t.arff", {}, id="arff"),
        pytest.param(CLEAN.encode("utf-16"), "t.csv", {"encoding": "utf-16"}, id="utf-16"),
        pytest.param(BODY, "t.data", NO_HEADER, id="no header"),
        pytest.param(BODY.replace(",", "   "), "t.data", NO_HEADER, id="spaces"),
        pytest.param(
            "A title\n" + BODY.replace(",", ";").replace(".", ","),
            "t.csv",
            NO_HEADER,
            id="title and decimal commas",
        ),
    ],
)
def test_other_formats_and_encodings_give_the_clean_result(content, name, options):
    assert read(content, name, **options).fingerprint() == read(CLEAN).fingerprint()


def test_a_truncated_gzip_file_is_refused():
    with pytest.raises(InputError, match="truncated"):
        read(gzip.compress(CLEAN.encode())[:-20], "t.csv.gz")


@pytest.mark.parametrize("label", ["1", "ant"])
def test_a_first_row_of_data_never_becomes_the_header(label):
    rows = TABLE.replace("ant", label).sort_values("kind").to_csv(index=False, header=False)
    for options in ({"label": label}, {"label": None, "no_label": True}):
        with pytest.raises(InputError, match="no header"):
            read(rows, **options)


@pytest.mark.parametrize("names", [[0, 1, 2, "kind"], [7157, 672, 1956, "kind"], [0, 1, 2, 3]])
def test_numbers_may_name_columns(names):
    found = read(TABLE.set_axis(names, axis=1), label=names[-1])
    assert found.fingerprint() == read(CLEAN).fingerprint()


def test_a_class_too_small_to_split_is_left_out_without_changing_the_rest():
    assert read(CLEAN + "1,2,3,asp\n").fingerprint() == read(CLEAN).fingerprint()


def test_labels_that_differ_in_case_are_kept_apart_on_request():
    frame = TABLE.replace("bee", "Ant")
    assert read(frame, categories="kind").classes.names == ("Ant", "ant", "cat")


def test_an_ambiguous_decimal_mark_must_be_given():
    text = "a;kind\n" + "".join(
        f"{1 + i % 7}.{i * i % 900 + 100};{'xyz'[i % 3]}\n" for i in range(30)
    )
    with pytest.raises(InputError, match=r"row 2, column 'a'.*decimal='comma'"):
        read(text)
    np.testing.assert_allclose(
        all_rows(read(text, decimal="comma")), 1000 * all_rows(read(text, decimal="point"))
    )


COUNT = np.arange(len(TABLE))
BY_CLASS = TABLE.sort_values("kind", kind="stable")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("", COUNT * 3),
        ("Unnamed: 0", COUNT),
        ("n", COUNT + 1001),
        ("n", np.random.default_rng(0).permutation(COUNT)),
        ("n", BY_CLASS.groupby("kind").cumcount()),
        ("Sample ID", COUNT**2),
    ],
)
def test_row_numbers_are_left_out(name, values):
    frame = BY_CLASS.assign(**{name: values})[[name, *TABLE.columns]]
    assert read(frame).fingerprint() == read(BY_CLASS).fingerprint()


def test_a_column_that_may_be_row_numbers_must_be_kept_or_dropped():
    frame = TABLE.assign(age=COUNT**2)
    with pytest.raises(InputError, match="drop='age', or keep='age'"):
        read(frame)
    assert read(frame, keep="age").n_columns == 4
    assert read(frame, drop="AGE").n_columns == 3


def test_duplicates_and_groups_stay_in_one_split():
    frame = pd.concat([TABLE, TABLE[:20]])
    frame = frame.assign(site=[f"s{row // 2}" for row in range(len(frame))])
    splits = read(frame, group="site").parts
    assert sum(len(np.unique(split.x, axis=0)) for split in splits.values()) == len(TABLE)
    split_of = {tuple(x): name for name, split in splits.items() for x in split.x}
    frame = frame.assign(split=[split_of[tuple(x)] for x in frame.iloc[:, :3].to_numpy()])
    assert frame.groupby("site").split.nunique().max() == 1


@given(st.integers(0, 999), st.integers(20, 400))
def test_a_stratified_split_keeps_every_row_and_cuts_no_group(seed, n_groups):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=300)
    groups = rng.integers(n_groups, size=300)
    shares = {"a": 0.6, "b": 0.2, "c": 0.2}
    splits = stratified_split(labels, groups, shares, seed, dict(enumerate("xyz")))
    assert sorted(np.concatenate(list(splits.values()))) == list(range(300))
    assert sum(len(set(groups[rows])) for rows in splits.values()) == len(set(groups))
    assert 150 <= len(splits["a"]) <= 210


def test_labels_may_be_any_integers_or_text():
    numbers = read(TABLE.assign(kind=TABLE.kind.map({"ant": "-5", "bee": "100.0", "cat": "7"})))
    assert numbers.classes.values == (-5, 7, 100)
    text = read(TABLE.assign(kind=TABLE.kind.map({"ant": "None", "bee": "007", "cat": "a, b"})))
    assert text.classes.names == ("007", "None", "a, b")


def test_accents_in_either_unicode_form_are_one_label():
    labels = TABLE.kind.replace("ant", "caf\u00e9")
    labels[labels.eq("caf\u00e9").idxmax()] = "cafe\u0301"
    assert read(TABLE.assign(kind=labels)).classes.names == ("bee", "caf\u00e9", "cat")


def with_cell(column, value):
    frame = TABLE.astype(object)
    frame.loc[4, column] = value
    return frame


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell("size 1", "oops"), "row 6, column 'size 1': 'oops'.*categories='size 1'"),
        (TABLE.assign(cost=[f"{'€$$'[i % 3]}{i * i}" for i in range(len(TABLE))]), "row 2.*unit"),
        (BODY, "no header.*no_header=True"),
        (CLEAN + "1,2,3,ant,,,,,,,,4\n", "row 71 has 12 cells"),
        (CLEAN.replace(",cat\n", ',"cat\n', 2), "quote left open"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (CLEAN.replace("cat", "café").encode("cp1252"), "encoding='cp1252'"),
        (with_cell("size 1", "inf"), "row 6, column 'size 1'.*finite"),
        (with_cell("size 1", "1,5"), "row 6.*decimal mark"),
        (with_cell("kind", " "), "row 6, column 'kind' is empty"),
        (with_cell("kind", "NA"), "missing value"),
        (with_cell("kind", "Ant"), "'Ant' and 'ant'"),
        (TABLE.rename(columns={"kind": "kinds"}), "Did you mean 'kinds'"),
        (TABLE.rename(columns={"size 1": "size 0"}), "2 columns named"),
        (CLEAN + "1,2,3,ant,4\n", "row 71 has 5 cells.* as in a spreadsheet"),
        (CLEAN.replace(",cat\n", ',"cat\n', 1), "quote left open"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "empty"),
        ("kind," + ",".join(f"c{i}" for i in range(20_001)), "limit is 20,000"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_bad_table_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_too_many_rows_are_refused_before_any_is_parsed(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="limit is 100"):
        read("a,kind\r" + "1,x,too wide\r" * 101)


def test_blank_lines_and_quoted_line_breaks_do_not_count_against_the_row_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    two_lines = "".join(f'{i * i % 53}.5,"x\ny"\n\n' for i in range(100))
    assert len(all_rows(read("a,kind\n" + two_lines))) == 100
