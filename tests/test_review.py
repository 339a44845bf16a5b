"""`review`: whether a batch holds something new, and which flagged samples belong together."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

from nusa import InputError, Model
from support import mixed_trees, refused, succeeded, trees, trees_with_new_classes

BATCH, NEW_CLASS = trees_with_new_classes(1000)


@pytest.fixture(params=[2000, 120], ids=["all flagged rows clustered", "a subsample clustered"])
def review_command(request, nusa, trees_model_file, monkeypatch):
    """Review `BATCH` into the folder "r", and return the command's arguments."""
    monkeypatch.setattr("nusa.monitoring.scan.RESERVOIR_SIZE", request.param)
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 3000)  # so the file takes several batches
    # The carried column has the name of an output column, and cells that look like formulas.
    BATCH.assign(Group=[f"={index + 1}" for index in BATCH.index]).to_csv("new.csv", index=False)
    arguments = ["review", trees_model_file, "new.csv", "--carry", "Group", "--out", "r"]
    succeeded(nusa(*arguments))
    return arguments


def read_summary():
    return json.loads(Path("r/review.json").read_text())


def test_the_summary_counts_the_flagged_rows_and_estimates_the_new_share(review_command):
    summary = read_summary()
    flagged = pd.read_csv("r/groups.csv")
    assert summary["rows"] == 1000
    assert summary["flagged"] == len(flagged)
    assert summary["expected"] == pytest.approx(50, abs=1)
    assert summary["drift"] is True
    assert summary["new_class"] is True
    assert summary["shift"] is True  # in this batch every site is "north"
    assert summary["shifted_columns"] == ["site"]
    assert summary["groups"][0]["p_value"] < 0.001
    assert summary["new_share"] == pytest.approx(0.2, abs=0.08)  # two standard errors
    assert [group["size"] for group in summary["groups"]] == flagged.group.value_counts().tolist()


def test_the_table_of_groups_joins_back_to_the_input(review_command, trees_model):
    flagged = pd.read_csv("r/groups.csv")
    expected_rows = 1 + np.flatnonzero(trees_model.predict(BATCH).outlier)
    assert flagged.row.tolist() == expected_rows.tolist()
    assert flagged.input_Group.tolist() == [f"'={row}" for row in flagged.row]


def test_the_two_largest_groups_are_the_two_new_classes(review_command):
    flagged = pd.read_csv("r/groups.csv")
    new_class = NEW_CLASS[flagged.row - 1]
    in_the_right_group = flagged.group == new_class
    assert in_the_right_group[new_class > 0].mean() > 0.95
    assert flagged.group.max() == 2
    largest_group = read_summary()["groups"][0]
    assert largest_group["columns"][0].startswith("d 1")  # in the first new class, d is about 18


def test_a_review_replaces_its_own_output_but_not_once_the_user_has_edited_it(nusa, review_command):
    first_summary = read_summary()
    first_groups = pd.read_csv("r/groups.csv")
    succeeded(nusa(*review_command))
    assert read_summary() == first_summary
    pd.testing.assert_frame_equal(pd.read_csv("r/groups.csv"), first_groups)

    Path("r/groups.csv").write_text("row,group,my label\n")
    refused(nusa("review", "m.safetensors", "new.csv", "--out", "r"), "overwrite")


def test_known_samples_seldom_show_drift_even_with_a_small_calibration_set():
    reviews = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        train, held_out, batch = (rng.normal(size=(n_rows, 3)) for n_rows in (60, 40, 1000))
        model = Model.fit(train, calibration_x=held_out, method="mahalanobis")
        reviews.append(model.review(batch))
    assert sum(review.drift for review in reviews) <= 2
    # A binomial test, which takes the 5% as exact, would report drift above 67 flagged samples.
    assert sum(review.flagged > 67 for review in reviews) > 6


@pytest.mark.parametrize(
    ("n_rows", "cells"),
    [(1, {}), (1, {"a": 999}), (9, {"a": 999})],
    ids=["one known row", "one outlier", "nine outliers"],
)
def test_very_few_rows_can_be_reviewed_and_saved(trees_model, trees_train, n_rows, cells):
    review = trees_model.review(trees_train[:n_rows].assign(**cells))
    review.save("r")
    assert review.rows == n_rows


def test_nine_outliers_in_nine_rows_are_drift(trees_model, trees_train):
    review = trees_model.review(trees_train[:9].assign(a=999))
    assert review.flagged == 9
    assert review.drift


def test_a_batch_without_a_valid_sample_is_refused(trees_model, trees_train):
    with pytest.raises(InputError, match="No sample could be scored"):
        trees_model.review(trees_train[:2].assign(a="x"))


# The files of the groups


def read_cells(path, **options):
    return pd.read_csv(path, dtype=str, keep_default_na=False, **options)


def test_a_groups_file_has_its_own_rows_in_the_training_tables_columns(review_command):
    flagged = pd.read_csv("r/groups.csv")
    expected = read_cells("new.csv").iloc[flagged.row[flagged.group == 2] - 1].drop(columns="Group")
    pd.testing.assert_frame_equal(read_cells("r/group-2.csv"), expected.reset_index(drop=True))


def test_a_groups_file_is_written_like_the_training_table_with_formulas_as_text():
    trees(300).assign(note=["=1+1", "-", "+"] * 100).to_csv(
        "t.csv", sep=";", decimal=",", index=False
    )
    model = Model.fit("t.csv", method="mahalanobis", categories="note")
    batch = trees(300, seed=1).assign(note=["=1+1", "-", "+"] * 100).drop(columns="label")
    batch.loc[:59, "d"] = -1.5e-5
    model.review(batch[batch.columns[::-1]]).save("r")
    group = read_cells("r/group-1.csv", sep=";")
    assert group.columns.tolist() == ["a", "b", "c", "d", "label", "note"]
    assert set(group.d) == {"-1,5e-05"}
    assert set(group.label) == {""}
    assert set(group.note) <= {"'=1+1", "-", "+"}


def test_a_large_groups_file_holds_a_subsample_and_the_page_says_so(trees_model, monkeypatch):
    monkeypatch.setattr("nusa.monitoring.group_files.MAX_CELLS", 20 * BATCH.shape[1])
    trees_model.review(BATCH).save("r")
    assert len(pd.read_csv("r/group-1.csv")) == 20
    assert "20 of its samples, drawn at random" in Path("r/review.html").read_text()


def test_the_group_of_an_array_is_saved_as_an_array():
    x = np.random.default_rng(0).normal(size=(700, 3))
    x[400:450] += 20
    Model.fit(x[:400], method="mahalanobis").review(x[400:]).save("r")
    np.testing.assert_array_equal(np.load("r/group-1.npy"), x[400:450])


def test_a_later_review_removes_the_old_group_files(trees_model):
    trees_model.review(BATCH).save("r")
    Path("r/group-7.csv").write_text("mine")
    trees_model.review(mixed_trees(300, seed=2)).save("r")
    assert [path.name for path in Path("r").glob("group-*")] == ["group-7.csv"]


def test_a_labelled_group_file_is_never_removed(trees_model):
    trees_model.review(BATCH).save("r")
    Path("r/group-1.csv").write_text("labelled")
    later = trees_model.review(mixed_trees(300, seed=2))
    with pytest.raises(InputError, match=r"group-1\.csv.*changed since"):
        later.save("r")
    later.save("r", overwrite=True)
    assert Path("r/group-1.csv").read_text() == "labelled"


def test_a_review_of_a_group_file_does_not_replace_it(nusa, trees_model, trees_model_file):
    trees_model.review(BATCH).save("r")
    result = nusa("review", trees_model_file, "r/group-1.csv", "--out", "r", "--overwrite")
    refused(result, "the input")


def test_the_command_that_fits_again_asks_for_the_users_estimator():
    model = Model.fit(trees(150), label="label", estimator=LogisticRegression(max_iter=1000))
    page = model.review(trees(90, seed=1).eval("d = d + 9"))._repr_html_()
    assert "--estimator FILE.py:NAME" in page


def test_the_command_that_fits_again_asks_for_the_confirmed_outliers():
    model = Model.fit(trees(150), label="label", outliers=trees(5).assign(a=30))
    page = model.review(trees(90, seed=1).eval("d = d + 9"))._repr_html_()
    assert "--outliers OUTLIERS" in page


def test_memory_does_not_grow_with_the_batch(monkeypatch):
    monkeypatch.setattr("nusa.monitoring.scan.RESERVOIR_SIZE", 200)
    monkeypatch.setattr("nusa.monitoring.group_files.MAX_CELLS", 4000)
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 40_000)
    x = np.random.default_rng(0).normal(size=(40_000, 40))
    model = Model.fit(pd.DataFrame(x[:500]).add_prefix("x"), method="mahalanobis")
    x[::3] += 5
    batch = pd.DataFrame(x).add_prefix("x")

    def peak_bytes(n_rows):
        tracemalloc.start()
        assert model.review(batch[:n_rows]).groups
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    small = peak_bytes(4000)
    flagged_rows_bytes = x[4000::3].nbytes
    assert peak_bytes(40_000) - small < flagged_rows_bytes / 4


# The plot


def test_the_plot_of_a_sorted_batch_shows_every_class(trees_model, monkeypatch):
    monkeypatch.setattr("nusa.monitoring.plot.MAX_DOTS", 150)
    plot = trees_model.review(mixed_trees(900, seed=2).sort_values("label")).plot
    dots = np.array([dot[:2] for dot in plot.dots if dot.group < 0])
    nearest_label = cdist(dots, [label[:2] for label in plot.labels]).argmin(axis=1)
    assert np.bincount(nearest_label) == pytest.approx([50, 50, 50], abs=20)


def test_the_plot_names_each_class_that_a_group_is_nearest_to(trees_model, monkeypatch):
    monkeypatch.setattr("nusa.monitoring.plot.MAX_CLASS_LABELS", 0)
    review = trees_model.review(BATCH)
    names = {label.text for label in review.plot.labels}
    assert names == {"1", "2"} | {group.nearest_class for group in review.groups}
