"""A report's CSV files, and the file that `extract-features` writes."""

import csv
import io

import numpy as np

from nusa.pages.tables import Column, Table
from support import V1, paint_images, refused, succeeded


def test_text_stays_in_its_cell_of_a_reports_table():
    text = "hello\r=1+1"
    table = Table(name="t", caption="", columns=[Column("set", "Set")], rows=[{"set": text}])
    assert list(csv.reader(io.StringIO(table.to_csv(), newline=""))) == [["set"], [text]]


def test_features_that_the_user_added_to_are_replaced_only_with_overwrite(nusa):
    images = paint_images("photos", count=40, size=(12, 9))
    weights = V1 / "photos/wrn.safetensors"
    extract = ["extract-features", "--data", images, "--weights", weights, "--out", "f.npz"]
    succeeded(nusa(*extract))
    with np.load("f.npz") as file:
        arrays = dict(file)
    np.savez("f.npz", **arrays, outside_mine_x=arrays["test_x"])
    refused(nusa(*extract), "changed since", "--overwrite")
    succeeded(nusa(*extract, "--overwrite"))
