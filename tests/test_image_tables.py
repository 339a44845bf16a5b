"""A table of image paths and labels, with `--images COLUMN`."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nusa as library
from nusa import InputError, Model
from support import paint_scenes, predictions, refused, succeeded

TABLE = "data/photos.csv"


@pytest.fixture
def table():
    """The rows of `TABLE`, whose paths are relative to its folder and have two spaces."""
    paint_scenes("data/my  photos", count=15)
    files = sorted(Path("data/my  photos").glob("*/*"))
    frame = pd.DataFrame(
        {
            "id": [f"p{row}" for row in range(len(files))],
            "path": [file.relative_to("data").as_posix() for file in files],
            "plant": np.arange(len(files)) // 3,
            "label": [file.parent.name for file in files],
        }
    )
    frame.to_csv(TABLE, index=False)
    return frame


@pytest.fixture
def model(table, tiny_timm):
    return Model.fit(TABLE, images="path", backbone=tiny_timm)


def test_a_table_of_paths_gives_the_scores_of_the_folder(model, tiny_timm):
    of_folder = Model.fit("data/my  photos", backbone=tiny_timm).predict("data/my  photos")
    np.testing.assert_allclose(model.predict(TABLE).score, of_folder.score, rtol=1e-6)
    np.testing.assert_allclose(model.predict("data/my  photos").score, of_folder.score, rtol=1e-6)


def test_a_frame_has_paths_from_the_working_directory(table, model, tiny_timm):
    frame = pl.from_pandas(table.assign(path="data/" + table.path))
    fitted = Model.fit(frame.drop("label"), frame["label"], images="path", backbone=tiny_timm)
    for new in (frame, frame.to_dicts(), frame["path"]):
        np.testing.assert_allclose(fitted.predict(new).score, model.predict(TABLE).score, rtol=1e-6)


def test_groups_follow_the_images_that_are_kept(table, tiny_timm):
    options = {"images": "path", "group": "plant", "backbone": tiny_timm}
    whole = library.read(TABLE, **options).parts["train"]
    some = library.read(TABLE, images_per_class=4, **options).parts["train"]
    rows = [(whole.x == x).all(axis=1).argmax() for x in some.x]
    assert len(rows) == 12
    assert len(set(zip(some.group, table.plant[rows], strict=True))) == len(set(some.group))
    assert len(set(some.group)) == table.plant[rows].nunique()


def test_the_commands_take_a_table_of_paths(nusa, table, tiny_timm):
    data = ["--features", TABLE, "--images", "path", "--group", "plant", "--backbone", tiny_timm]
    succeeded(nusa("run", *data, "--methods", "mahalanobis", "--outside", TABLE, "--out", "run"))
    fit = nusa("fit", *data, "--false-alarm", "0.2", "--out", "m.safetensors")
    assert "Only the images are features. Left out: id." in fit.stderr

    result = predictions(nusa("predict", "m.safetensors", TABLE, "--carry", "id"))
    assert result.file.tolist() == table.path.tolist()
    assert result.id.tolist() == table.id.tolist()
    assert result.nearest_class.tolist() == table.label.tolist()

    paint_scenes("data/new", classes=4, count=3, seed=1)
    dogs = pd.DataFrame({"path": [f"new/dog/{n}.png" for n in range(3)], "id": ["a", "b", "c"]})
    dogs.to_csv("data/new.csv", index=False)
    succeeded(nusa("review", "m.safetensors", "data/new.csv", "--carry", "id", "--out", "review"))
    assert pd.read_csv("review/groups.csv").id.tolist() == ["a", "b", "c"]


def test_a_missing_image_is_the_problem_of_its_row(table, model):
    expected = model.predict(TABLE).score[3:]
    table.loc[:2, "path"] = ["gone.png", None, "photos.csv"]
    table.to_csv(TABLE, index=False)
    prediction = model.predict(TABLE)
    assert prediction.problem[0] == f"column 'path': there is no file {Path('data/gone.png')}"
    assert prediction.problem[1] == "column 'path' is empty"
    assert "not a readable image" in prediction.problem[2]
    np.testing.assert_allclose(prediction.score[3:], expected, rtol=1e-4, atol=1e-4)


def test_a_missing_image_alone_is_a_problem_too(model):
    assert "no file" in model.predict({"path": "gone.png"}).problem[0]


def test_fit_names_the_row_of_a_missing_image(nusa, table):
    table.loc[4, "path"] = "gone.png"
    table.to_csv(TABLE, index=False)
    result = nusa("fit", "--features", TABLE, "--images", "path", "--out", "m.safetensors")
    refused(result, "row 6", "gone.png")


def test_a_table_without_a_header_is_read_by_position(table, tiny_timm):
    table.to_csv(TABLE, index=False, header=False)
    fitted = Model.fit(TABLE, no_header=True, images="2", label="4", backbone=tiny_timm)
    assert fitted.predict(TABLE).nearest_class.tolist() == table.label.tolist()


@pytest.mark.parametrize("options", [{"text": "id"}, {"keep": "plant"}, {"label": "path"}])
def test_options_that_cannot_go_with_images_are_refused(table, options):
    with pytest.raises(InputError, match="images="):
        library.read(TABLE, images="path", **options)
