"""Tables as people save them."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nusa import InputError
from nusa_experiments.data import limits
from nusa_experiments.data.division import divide
from nusa_experiments.data.loading import load_dataset
from nusa_experiments.data.numbers import parse_number
from nusa_experiments.settings import load_settings
from support import blob_table

TABLE = blob_table(classes=3, columns=3, rows=(20, 1, 1))
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")


def read(content, name="t.csv", **flags):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(load_settings(**{"features": name, "label": "kind"} | flags))


def all_rows(dataset):
    return np.concatenate([part.x for part in dataset.parts.values()])


def test_rows_keep_their_values_and_labels_and_divide_60_20_20():
    dataset = read(CLEAN)
    assert dataset.columns == ["size 0", "size 1", "size 2"]
    assert [(part.y == 0).sum() for part in dataset.parts.values()] == [12, 4, 4]
    found = {
        (*x, dataset.classes.name[y])
        for p in dataset.parts.values()
        for x, y in zip(*p, strict=True)
    }
    assert found == set(TABLE.itertuples(index=False, name=None))
    assert read(CLEAN, seed=3).fingerprint() == dataset.fingerprint()
    assert read(CLEAN, division_seed=3).fingerprint() != dataset.fingerprint()


@given(
    notation=st.sampled_from([",.", ",,", ";,", ";.", "\t.", "\t,"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "{0}\n", "\n\n", "\n{0}{0}{0}\n"]),
    top=st.sampled_from(["", "\ufeff", "Export, 2020; all\n\n", "Kind{0}{0}{0}\n", "sep={0}\n"]),
    padding=st.sampled_from(["", " "]),
    upper=st.booleans(),
    numbered=st.booleans(),
)
def test_any_way_of_saving_gives_the_clean_result(
    notation, quoting, ending, top, padding, upper, numbered
):
    delimiter, decimal = notation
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
def test_any_bytes_are_read_or_refused_by_name(junk, at, suffix):
    whole = CLEAN.encode()
    try:
        dataset = read(whole[:at] + junk + whole[at:], f"t.{suffix}")
    except InputError as error:
        assert f"t.{suffix}" in str(error) or "too small" in str(error)
    else:
        assert len(all_rows(dataset)) == len(TABLE)
        assert np.isfinite(all_rows(dataset)).all()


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
def test_number_notations(cell, point, comma):
    assert (parse_number(cell, "."), parse_number(cell, ",")) == (point, comma)


def test_an_open_decimal_mark_is_asked_for():
    text = "a;kind\n" + "".join(
        f"{1 + i % 7}.{i * i % 900 + 100};{'xyz'[i % 3]}\n" for i in range(30)
    )
    with pytest.raises(InputError, match=r"row 2, column 'a'.*--decimal"):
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


def test_a_column_that_may_be_row_numbers_needs_the_users_word():
    frame = TABLE.assign(age=COUNT**2)
    with pytest.raises(InputError, match="--drop 'age', or --keep 'age'"):
        read(frame)
    assert (read(frame, keep="age").n_columns, read(frame, drop="AGE").n_columns) == (4, 3)


def test_identical_rows_and_groups_stay_on_one_side():
    frame = pd.concat([TABLE, TABLE[:20]]).assign(
        site=lambda f: [f"s{i // 2}" for i in range(len(f))]
    )
    dataset = read(frame, group="site")
    part_of = {tuple(x): name for name, part in dataset.parts.items() for x in part.x}
    assert sum(len(np.unique(part.x, axis=0)) for part in dataset.parts.values()) == len(TABLE)
    sides = [part_of[tuple(row)] for row in frame.iloc[:, :3].to_numpy()]
    assert frame.assign(side=sides).groupby("site").side.nunique().max() == 1


@given(st.integers(0, 999), st.integers(20, 400))
def test_division_keeps_every_row_and_every_group(seed, n_groups):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(3, size=300), rng.integers(n_groups, size=300)
    parts = divide(labels, groups, {"a": 0.6, "b": 0.2, "c": 0.2}, seed, dict(enumerate("xyz")))
    assert sorted(np.concatenate(list(parts.values()))) == list(range(300))
    assert sum(len(set(groups[rows])) for rows in parts.values()) == len(set(groups))
    assert 150 <= len(parts["a"]) <= 210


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
        (TABLE.assign(note="hi"), "row 2, column 'note'.*--drop 'note'"),
        (with_cell("size 1", ""), "row 6, column 'size 1' is empty"),
        (with_cell("size 1", "inf"), "row 6, column 'size 1'.*finite"),
        (with_cell("size 1", "1,5"), "row 6.*decimal mark"),
        (with_cell("kind", " "), "row 6, column 'kind' is empty"),
        (with_cell("kind", "NA"), "missing value"),
        (with_cell("kind", "Ant"), "'Ant' and 'ant'"),
        (with_cell("kind", "yak"), "'yak' is too small"),
        (TABLE.rename(columns={"kind": "kinds"}), "Did you mean 'kinds'"),
        (TABLE.rename(columns={"size 1": "size 0"}), "2 columns named"),
        (CLEAN + "1,2,3,ant,4\n", "row 71 has 5 cells"),
        (CLEAN.replace(",cat\n", ',"cat\n', 1), "quote left open"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "empty"),
        ("kind," + ",".join(f"c{i}" for i in range(20_001)), "limit is 20,000"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_bad_tables(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_too_many_rows_are_refused_before_any_is_parsed(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="limit is 100"):
        read("a,kind\n" + "not a number,x\n" * 200)
