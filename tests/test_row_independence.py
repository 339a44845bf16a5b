"""A row's prediction depends neither on the other rows, nor on the kind of frame or file."""

import csv
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nusa import Model, Prediction
from nusa.io import cells
from nusa.support.logger import SILENT

MISSING = [None, "", "NA", "NaN", "NAN", "n/a", "?"]
BAD_NUMBERS = ["oops", "inf", "1e400", "1_0", "20,08", "1.2.3", "12 kg", "2024-01-31", "--"]
NUMBER_SPELLINGS = [" 12.5 ", "+12.5", "1.25e1", "1,200.5", "1,200", "12.500", "−3", "\uff11\uff12"]
SITES = ["north", "south", "Évry", "North", " SOUTH ", "E\u0301vry", "west", "north, upper", 'a "b']
CODES = ["1", "2", "1.0", "01", "7", "true", 1, 2, 2.0, 7, True]

numbers = st.integers(-500, 3000).map(lambda hundredths: hundredths / 100)
number_cells = st.one_of(
    numbers, numbers, st.sampled_from(MISSING), st.sampled_from(NUMBER_SPELLINGS + BAD_NUMBERS)
)
rows = st.fixed_dictionaries(
    {
        "id": st.just("tree"),  # so that no row is a blank line, which a file does not count
        "height": number_cells,
        "girth": st.one_of(numbers, number_cells),
        "site": st.sampled_from(SITES + MISSING),
        "code": st.sampled_from(CODES + MISSING),
    }
)


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    kind = np.arange(120) % 3
    train = pd.DataFrame(
        {
            "height": rng.normal(8 + 4 * kind, 2),
            "girth": np.where(rng.random(120) < 0.1, np.nan, rng.normal(20 - 5 * kind, 3)),
            "site": rng.choice(["north", "south", "Évry", None], 120),
            "code": rng.choice([1, 2], 120),
        }
    )
    return Model.fit(train, kind, categories="code", divide="random")


def typed_columns(records):
    """Return each column with one type, as a typed format needs: as text if its types differ."""
    columns = {name: [record[name] for record in records] for name in records[0]}
    for name, values in columns.items():
        if len({type(value) for value in values if value is not None}) > 1:
            columns[name] = [value if value is None else as_text(value) for value in values]
    return columns


def as_text(value):
    """Return a cell as nusa shows it, where the float 2.0 is "2"."""
    if value is None:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def delimited_file(records, name, delimiter):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(records[0])
        writer.writerows(map(as_text, record.values()) for record in records)
    return name


def parquet_file(records):
    pq.write_table(pa.table(typed_columns(records)), "new.parquet")
    return "new.parquet"


def xlsx_file(records):
    workbook = openpyxl.Workbook()
    workbook.active.append(list(records[0]))
    for record in records:
        workbook.active.append(list(record.values()))
    workbook.save("new.xlsx")
    return "new.xlsx"


def json_lines_file(records):
    Path("new.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return "new.jsonl"


SOURCES = {
    "records": list,
    "pandas": pd.DataFrame,
    "polars": lambda records: pl.DataFrame(typed_columns(records)),
    "arrow": lambda records: pa.table(typed_columns(records)),
    "csv": lambda records: delimited_file(records, "new.csv", ","),
    "tsv": lambda records: delimited_file(records, "new.tsv", "\t"),
    "parquet": parquet_file,
    "xlsx": xlsx_file,
    "jsonl": json_lines_file,
}


def answers(prediction):
    """Return the class, the flag and the problem of each row."""
    return list(zip(prediction.nearest_class, prediction.outlier, prediction.problem, strict=True))


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=25)
@given(records=st.lists(rows, min_size=1, max_size=8), data=st.data())
def test_a_row_has_the_prediction_that_it_has_alone(model, source, records, data):
    names = data.draw(st.permutations(list(records[0])), label="column order")
    batch_size = data.draw(st.integers(1, 8), label="batch size")
    reordered = [{name: record[name] for name in names} for record in records]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "CELLS_PER_BATCH", 0)
        patch.setattr(cells, "MIN_BATCH_ROWS", batch_size)
        together = model.predict(SOURCES[source](reordered), feedback=SILENT)
    alone = Prediction.concatenate([model.predict(record, feedback=SILENT) for record in records])

    assert answers(together) == answers(alone)
    np.testing.assert_allclose(together.score, alone.score, rtol=1e-6, atol=1e-6)
