"""`nusa fit --suspects` and `nusa.find_suspects`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nusa import find_suspects, read
from support import mixed_trees, paint_images, predictions, refused, requests, succeeded, trees

FIT = ["fit", "--out", "m.safetensors", "--suspects", "s.csv"]
QUICK = ["--method", "mahalanobis"]
FLIPPED = {3: "elm", 100: "ash", 200: "oak"}  # they are an oak, an elm and an ash


def flipped_trees():
    frame = mixed_trees()
    frame.loc[list(FLIPPED), "label"] = list(FLIPPED.values())
    return frame


@pytest.fixture(scope="module")
def suspects():
    """The list for a table with three wrong labels, a mistyped one and a row of no class."""
    frame = flipped_trees()
    frame.loc[50, "label"] = "ahs"
    frame.loc[60, ["a", "b", "c", "d"]] = [25, -4, 24, 22]
    return find_suspects(frame.set_axis(frame.index + 1000), label="label")


def test_wrong_labels_and_the_row_of_no_class_come_first(suspects):
    assert set(suspects.row[:5]) == {4, 101, 201, 51, 61}


def test_a_clearly_wrong_label_comes_before_a_sample_in_the_tail_of_its_class():
    frame = trees(300)
    frame.loc[3] = [15, 10, 10, 10, "elm"]  # a typical oak
    frame.loc[60, "d"] = 19
    assert find_suspects(frame, label="label").index[:2].tolist() == [3, 60]


def test_few_other_rows_are_listed(suspects):
    assert len(suspects) <= 10


def test_the_true_class_is_suggested_under_the_frames_own_index(suspects):
    assert suspects.suggested[[1003, 1100, 1200]].tolist() == ["oak", "elm", "ash"]
    assert suspects.label[[1003, 1100, 1200]].tolist() == list(FLIPPED.values())


def test_no_class_is_suggested_for_an_outlier(suspects):
    assert suspects.suggested[1060] is None


def test_a_label_that_only_one_row_has_is_listed(suspects):
    assert suspects.loc[1050].tolist() == [51, "ahs", "ash", "no other sample has this label"]


def test_one_class_has_only_outliers():
    x = np.random.default_rng(0).normal(size=(200, 3))
    x[17, 0] = 30
    found = find_suspects(x)
    assert found.row[0] == 18
    assert found.suggested.isna().all()


def test_a_group_that_is_mislabelled_as_a_whole_follows_a_single_wrong_label():
    plots = trees(60, columns=8)
    frame = plots.loc[plots.index.repeat(6)].reset_index(names="plot")
    frame[list("abcdefgh")] += np.random.default_rng(1).normal(0, 0.1, (len(frame), 8))
    frame.loc[frame["plot"] == 9, "label"] = "elm"  # rows 55 to 60, which are oaks
    frame.loc[200, "label"] = "ash"
    found = find_suspects(read(frame, label="label", group="plot"))
    assert found.row[0] == 201
    whole_group = found[found.row.between(55, 60)]
    assert whole_group.suggested.tolist() == ["oak"] * 6
    assert whole_group.reason.str.startswith("without its group").all()


def test_copies_of_a_mislabelled_row_do_not_vouch_for_each_other():
    frame = trees()
    frame.loc[0, "label"] = "elm"
    found = find_suspects(frame.loc[[0] * 7 + list(frame.index)], label="label")
    assert set(found.row[:8]) == set(range(1, 9))


def test_rows_are_those_of_predict_after_others_were_left_out(nusa):
    frame = flipped_trees().assign(id=[f"tree {i}" for i in range(240)])
    frame.loc[[0, 1], "label"] = "junk"
    frame.loc[4:12, "label"] = "birch"
    frame.loc[13, "label"] = "acer"
    lines = frame.to_csv(index=False).splitlines()
    Path("t.csv").write_text("\n".join([*lines[:30], "", *lines[30:]]))
    flags = ["--drop", "id", "--outlier-label", "junk", "--known", "ash,elm,oak"]
    result = succeeded(nusa(*FIT, *QUICK, "--features", "t.csv", *flags))
    listed = pd.read_csv("s.csv")
    assert list(listed) == ["row", "label", "suggested", "reason"]
    assert f"Suspects: s.csv ({len(listed)} sample" in result.stdout
    rows = predictions(nusa("predict", "m.safetensors", "t.csv", "--carry", "id")).set_index("row")
    assert set(rows.id[listed.row[:3]]) == {"tree 3", "tree 100", "tree 200"}


def test_confirmed_outliers_are_read_with_the_datas_encoding(nusa):
    frame = flipped_trees()
    frame.to_csv("t.csv", index=False, encoding="latin-1")
    frame[:5].assign(d=20, site="café").to_csv("o.csv", index=False, encoding="latin-1")
    flags = ["--encoding", "latin-1", "--outliers", "o.csv", "--method", "knn-ratio"]
    succeeded(nusa(*FIT, "--features", "t.csv", *flags))
    assert {4, 101, 201} <= set(pd.read_csv("s.csv").row)


def test_a_mislabelled_text_comes_first():
    frame = requests()
    row = frame.index[frame.text == "please pay my bill"][0]
    frame.loc[row, "label"] = "music"
    first = find_suspects(frame.text, frame.label).iloc[0]
    assert (first.name, first.suggested) == (row, "money")


@pytest.mark.parametrize("source", ["folder", "table"])
def test_images_are_named_as_predict_names_them(source, nusa, tiny_timm):
    paint_images("photos", count=20)
    shutil.move(sorted(Path("photos/cat").iterdir())[0], "photos/ant/stray.png")
    files = sorted(path.as_posix() for path in Path("photos").glob("*/*"))
    table = pd.DataFrame({"image": files, "label": [Path(name).parent.name for name in files]})
    table.to_csv("t.csv", index=False)
    data = ["photos"] if source == "folder" else ["t.csv", "--images", "image"]
    succeeded(nusa(*FIT, "--backbone", tiny_timm, "--divide", "random", "--features", *data))
    first = pd.read_csv("s.csv").iloc[0]
    assert first.file.endswith("ant/stray.png")
    assert first.file in predictions(nusa("predict", "m.safetensors", data[0])).file.tolist()


def test_a_subsample_of_images_keeps_their_names(tiny_timm):
    paint_images("photos")
    data = read("photos", backbone=tiny_timm, images_per_class=5)
    train = data.parts["train"]
    whole = read("photos", backbone=tiny_timm).parts["train"]
    positions = [whole.ids.tolist().index(name) for name in train.ids]
    np.testing.assert_allclose(train.x, whole.x[positions], atol=1e-5)


def test_a_label_that_looks_like_a_formula_stays_text(nusa):
    flipped_trees().replace({"label": {"elm": "=1+1"}}).to_csv("t.csv", index=False)
    succeeded(nusa(*FIT, *QUICK, "--features", "t.csv"))
    assert pd.read_csv("s.csv").set_index("row").label[4] == "'=1+1"


def test_an_edited_list_is_kept_unless_told_to_overwrite(nusa):
    flipped_trees().to_csv("t.csv", index=False)
    command = [*FIT, *QUICK, "--features", "t.csv"]
    succeeded(nusa(*command))
    succeeded(nusa(*command))
    edited = Path("s.csv").read_text() + "7,oak,,checked by me\n"
    Path("s.csv").write_text(edited)
    Path("m.safetensors").unlink()
    refused(nusa(*command), "s.csv", "--overwrite")
    assert Path("s.csv").read_text() == edited
    assert not Path("m.safetensors").exists()
    succeeded(nusa(*command, "--overwrite"))
    assert Path("s.csv").read_text() != edited


@pytest.mark.parametrize(("path", "phrase"), [("t.csv", "t.csv"), ("s.txt", ".csv file")])
def test_the_list_is_not_written_over_the_data_or_as_another_type(path, phrase, nusa):
    trees().to_csv("t.csv", index=False)
    command = ["fit", "--features", "t.csv", "--out", "m.safetensors", "--overwrite"]
    refused(nusa(*command, "--suspects", path), phrase)
    assert len(pd.read_csv("t.csv")) == 120
