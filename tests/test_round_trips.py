"""Cells come back as they were: from a group's file to a new model, and through `--carry`."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from nusa import InputError, Model, TableSchema
from nusa.data.labelled import LabelMatcher
from nusa.data.tables import read_table
from nusa.io.options import TableOptions
from nusa.preprocessing.schema import UNSEEN, FeatureColumn, Schema
from nusa.support.logger import SILENT
from support import ROOT, mixed_trees, trees

CODES = {"@plan": ["=free", "- none", "'tis", "+"], "zip": ["01234", "80331", "04109", "10115"]}
REMARKS = ["a\rb", "a\r\nb", "a\nb", "end\r", "plain"]


def customers(rows, seed=0):
    frame = trees(rows, seed=seed).rename(columns={"label": "Class"}).replace("oak", "=oak")
    return frame.assign(**{name: cells * (rows // len(cells)) for name, cells in CODES.items()})


# A group's file


@pytest.fixture
def reviewed_model():
    customers(300).to_csv("beans.csv", index=False)
    batch = customers(300, seed=1)
    batch.loc[:59, "d"] += 20
    batch.to_csv("batch.csv", index=False)
    model = Model.fit("beans.csv", method="mahalanobis")
    model.save("model.safetensors")
    model.review("batch.csv").save("review")
    assert "'=free" in Path("review/group-1.csv").read_text()
    return model


def test_a_groups_rows_add_no_category_or_class_to_the_training_table(reviewed_model):
    _, rows = Path("review/group-1.csv").read_text().split("\n", 1)
    with Path("beans.csv").open("a") as file:
        file.write(rows)
    better = Model.fit("beans.csv", method="mahalanobis")
    assert better.schema.categorical == reviewed_model.schema.categorical
    assert list(better.classes) == list(reviewed_model.classes)


def test_the_manuals_example_adds_no_category_or_column(reviewed_model):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/review.md").read_text(), re.DOTALL)
    names = {}
    exec(example.replace('label="Class"', 'label="Class", method="mahalanobis"'), names)
    assert names["better"].schema.names == reviewed_model.schema.names
    assert names["better"].schema.categorical == reviewed_model.schema.categorical


def test_a_groups_file_scores_as_its_rows_did(reviewed_model):
    flagged = pd.read_csv("review/groups.csv")
    expected = reviewed_model.predict("batch.csv").score[flagged.row[flagged.group == 1] - 1]
    np.testing.assert_allclose(reviewed_model.predict("review/group-1.csv").score, expected)


def test_an_exported_model_knows_an_escaped_category():
    train = trees(300).assign(plan=["=free", "pro"] * 150)
    Model.fit(train, label="label", method="mahalanobis").export("m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    inputs = {name: np.full(2, 10.0) for name in "abcd"}
    inputs["plan"] = np.array(["=free", "'=free"], object)
    [scores] = session.run(["score"], inputs)
    assert scores[0] == scores[1]


@pytest.mark.parametrize("options", [{}, {"categories": "plan"}])
def test_a_category_that_occurs_only_escaped_has_its_own_name(options):
    fitted = TableSchema(**options).fit(pd.DataFrame({"plan": ["'=new", "'tis"] * 9}))
    assert fitted.categories_ == {"plan": ("'tis", "=new")}


def test_a_stored_category_with_an_apostrophe_stays_apart():
    schema = Schema(n_features=1, columns=(FeatureColumn("plan", ("'=a", "'=b", "=a")),))
    cells = pd.DataFrame({"plan": ["'=a", "'=A", "=a", "'=b", "=b"]})
    assert TableSchema.from_schema(schema).transform(cells)[:, 0].tolist() == [0, 0, 2, 1, UNSEEN]


def test_an_escaped_label_is_of_its_class_unless_it_is_a_class_itself():
    matcher = LabelMatcher(["=a", "=b", "'=b"])
    assert [matcher.index(label) for label in ("'=a", "=b", "'=b")] == [0, 1, 2]


def test_an_escaped_text_is_read_as_the_original_but_not_by_an_earlier_model():
    cells = ["'- first point", "' =1+1", "'tis so"]
    frame = pd.DataFrame({"note": cells})
    schema = TableSchema(text="note").fit(frame).schema_
    earlier = replace(schema, unescapes_texts=False)
    for stored, expected in ((schema, ["- first point", "=1+1", "'tis so"]), (earlier, cells)):
        loaded = TableSchema.from_schema(Schema.from_dict(stored.to_dict()))
        [batch] = loaded.transform_batches(frame)
        assert batch.texts == expected


def test_training_texts_lose_the_apostrophe_too():
    frame = pd.DataFrame({"note": ["'- first point", "'tis so"], "label": ["a", "b"]})
    table = read_table(frame, TableOptions(text="note", label="label"), SILENT)
    assert table.texts == ["- first point", "'tis so"]


# Carriage returns


def read_column(text, name):
    return [row[name] for row in csv.DictReader(io.StringIO(text, newline=""))]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_carried_cell_keeps_its_line_breaks(nusa, trees_model_file, line_end):
    frame = mixed_trees(20).assign(a=1000, remark=REMARKS * 4)
    frame.to_csv("new.csv", index=False, quoting=csv.QUOTE_ALL, lineterminator=line_end)
    arguments = (trees_model_file, "new.csv", "--carry", "remark")
    printed = nusa("predict", *arguments).stdout
    nusa("predict", *arguments, "--out", "p.csv")
    nusa("review", *arguments, "--out", "r")
    for text in (
        printed,
        *(Path(name).read_bytes().decode() for name in ("p.csv", "r/groups.csv")),
    ):
        assert read_column(text, "remark") == REMARKS * 4


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_lines_end_is_not_part_of_its_last_cell(trees_model, line_end):
    mixed_trees(5).assign(remark="x").to_csv("new.csv", index=False, lineterminator=line_end)
    assert trees_model.predict("new.csv", carry="remark").extra["remark"].tolist() == ["x"] * 5


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_stray_quote_is_found_with_any_line_end(line_end):
    lines = ["size\tname", '1\t"nut', "2\tbolt", '3\tpipe 5"', "4\tnut", ""]
    Path("t.tsv").write_bytes(line_end.join(lines).encode())
    with pytest.raises(InputError, match="quote left open"):
        TableSchema().fit("t.tsv")
