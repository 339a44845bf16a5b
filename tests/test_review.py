"""`review`: whether a batch holds something new, and which flagged samples belong together."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from nusa import InputError, Model
from support import mixed_trees, paint_scenes, refused, requests, succeeded, trees_with_new_classes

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
    # Oaks with smooth bark are known, but rare and alike, so they may form a small third group.
    assert (flagged.group > 2).sum() < 10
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


# The page, in a browser

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 360, "height": 700}


@pytest.fixture
def page(program):
    """A browser tab of the size of a phone."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--disable-quic"]
        )
        yield browser.new_page(viewport=PHONE)
        browser.close()


def open_and_check(page, review):
    """Open a review's page, and check what must hold for every kind of input."""
    review.save("review")
    url = Path("review/review.html").resolve().as_uri()
    problems = []
    requested = []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: requested.append(request.url))
    page.goto(url)

    assert page.inner_text("h1").startswith("Something new")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.locator("svg circle").count() >= 6
    assert problems == []
    assert [address for address in requested if not address.startswith("data:")] == [url]


def test_the_page_for_a_table_shows_markup_as_text_and_wraps_long_names(page):
    long_class_name = MARKUP + "_" * 60
    train = mixed_trees(450).rename(columns={"d": MARKUP}).replace("oak", long_class_name)
    batch, _ = trees_with_new_classes(500)
    model = Model.fit(train, label="label")
    open_and_check(page, model.review(batch.rename(columns={"d": MARKUP})))
    assert MARKUP in page.inner_text("section")


def test_the_page_for_texts_shows_markup_as_text(page):
    pets = ["cat", "dog", "fox", "hen", "pig", "rat"]
    texts = [f"{MARKUP} the {pet} knocked over a vase" for pet in pets]
    model = Model.fit(requests(), label="label", text="text")
    open_and_check(page, model.review(texts))
    assert MARKUP in page.inner_text("section")


def test_the_page_for_images_shows_eight_thumbnails(page, tiny_timm):
    paint_scenes("photos", classes=4, count=20)
    model = Model.fit("photos", known="ant,bee,cat", backbone=tiny_timm)
    open_and_check(page, model.review("photos/dog"))
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert widths == [48] * 8
