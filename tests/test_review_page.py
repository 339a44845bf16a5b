"""The page of a review in a real browser, and the loop from it to a better model."""

import json
import shlex
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from browser import chromium, open_self_contained
from nusa import Model
from support import mixed_trees, paint_scenes, requests, succeeded, trees_with_new_classes

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page(program):
    with chromium(program) as browser:
        yield browser.new_page()


def open_and_check(page):
    """Open the page in the folder "review", check what holds for every kind, and end on a phone."""
    open_self_contained(page, "review/review.html")
    assert page.locator("svg circle").count() >= 6


def run_command_on_page(nusa, page, verb):
    _, *arguments = shlex.split(page.locator("pre", has_text=f"nusa {verb}").inner_text())
    succeeded(nusa(*arguments))


def append_group(training_table, label_column, name):
    """Do as the page says: label group-1.csv, and add its rows to the training table."""
    group = pd.read_csv("review/group-1.csv").assign(**{label_column: name})
    group.to_csv(training_table, mode="a", header=False, index=False)


def evaluate_both(nusa, *data):
    models = ["m.safetensors", "refitted.safetensors"]
    succeeded(nusa("evaluate", *models, "--features", *data, "--out", "evaluation"))
    return json.loads(Path("evaluation/evaluation.json").read_text())["models"]


def assert_the_new_class_is_learned(before, after):
    assert before["caught"] > 0.8
    assert after["caught"] is None  # no class is unknown any more
    assert after["accuracy"] > 0.9
    assert after["false_alarm_rate"] < 0.25


def test_the_loop_for_a_table(nusa, page):
    def table(rows, seed):
        frame = mixed_trees(rows, seed)
        is_yew = frame.index % 5 == 0
        frame.loc[is_yew, ["a", "b", "c"]] = np.random.default_rng(seed).normal(
            10, 1, (rows // 5, 3)
        )
        frame.loc[is_yew, "d"] += 8
        return frame.assign(label=frame.label.mask(is_yew, "yew")).rename(columns={"label": "Tree"})

    table(400, 0).query("Tree != 'yew'").to_csv("my trees.csv", index=False)
    table(400, 1).drop(columns="Tree").to_csv("march.csv", index=False)
    table(400, 2).to_csv("test.csv", index=False)
    succeeded(
        nusa("fit", "--features", "my trees.csv", "--label", "Tree", "--out", "m.safetensors")
    )
    day_before = datetime.now().astimezone().date().isoformat()
    succeeded(nusa("review", "m.safetensors", "march.csv", "--out", "review"))
    open_and_check(page)

    about = page.inner_text(".about")
    assert "march.csv, 400 samples" in about
    assert "m.safetensors" in about
    assert about.split()[-1] >= day_before
    summary = json.loads(Path("review/review.json").read_text())
    flagged, size = summary["flagged"], summary["groups"][0]["size"]
    text = page.inner_text("main")
    assert "A sample is flagged if" in text
    assert f"{400 - flagged} pass and {flagged} are flagged" in text
    assert f"{size} are in a group and {flagged - size} are in none" in text
    assert f"is about {400 * summary['new_share']:.0f} samples" in text

    assert "--parameters" not in page.inner_text("pre")  # the model has the defaults
    append_group("my trees.csv", "Tree", "yew")
    run_command_on_page(nusa, page, "fit")
    assert_the_new_class_is_learned(*evaluate_both(nusa, "test.csv", "--label", "Tree"))


def test_the_loop_for_sentences(nusa, page):
    pets = ["cat", "dog", "fox", "hen", "pig", "rat", "cow", "owl", "goat", "duck"]
    deeds = ["knocked over a vase", "broke a vase", "knocked over a lamp"]
    texts = [f"{MARKUP} the {pet} {deed}" for pet in pets for deed in deeds]
    requests().to_csv("requests.csv", index=False)
    pd.DataFrame({"text": texts[::2] + texts[1::4]}).to_csv("new.csv", index=False)
    known = requests()[:9].assign(text=lambda frame: frame.text + " today")
    test = pd.concat([known, pd.DataFrame({"text": texts[3::4], "label": "pets"})])
    test.to_csv("test.csv", index=False)
    succeeded(nusa("fit", "--features", "requests.csv", "--text", "text", "--out", "m.safetensors"))
    succeeded(nusa("review", "m.safetensors", "new.csv", "--out", "review"))
    open_and_check(page)
    assert MARKUP in page.locator("section").first.inner_text()

    append_group("requests.csv", "label", "pets")
    run_command_on_page(nusa, page, "fit")
    before, after = evaluate_both(nusa, "test.csv")
    assert before["caught"] == 1
    assert after["caught"] is None
    assert after["accuracy"] == 1


def test_the_loop_for_photos(nusa, page, tiny_timm):
    paint_scenes("photos", classes=3, count=20)
    paint_scenes("batch", classes=4, count=30, seed=1)
    paint_scenes("test", classes=4, count=10, seed=2)
    succeeded(
        nusa("fit", "--features", "photos", "--backbone", tiny_timm, "--out", "m.safetensors")
    )
    succeeded(nusa("review", "m.safetensors", "batch", "--out", "review"))
    open_and_check(page)

    for summary in page.locator("summary").all():
        summary.click()
    flagged = pd.read_csv("review/groups.csv")
    assert page.locator("img:visible").count() == len(flagged)
    assert page.locator("section img:visible").count() == flagged.group.count()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth === 48)")
    image = page.locator("section img").first
    small = image.bounding_box()["width"]
    image.click()
    assert small > 90
    assert image.bounding_box()["width"] > 2.5 * small

    shutil.move("review/group-1", "photos/dog")
    run_command_on_page(nusa, page, "fit")
    assert_the_new_class_is_learned(*evaluate_both(nusa, "test"))


def test_the_page_of_a_shift_names_the_column_and_its_command_calibrates(
    nusa, page, trees_model_file
):
    mixed_trees(600, seed=3).eval("d = d + 3").to_csv("may.csv", index=False)
    printed = succeeded(nusa("review", trees_model_file, "may.csv", "--out", "review")).stdout
    assert "d is higher by 3" in printed
    open_and_check(page)
    assert page.inner_text("h1") == "The known classes have shifted, in d."

    run_command_on_page(nusa, page, "calibrate")
    later = mixed_trees(600, seed=4).eval("d = d + 3")
    assert Model.load("calibrated.safetensors").predict(later).outlier.mean() < 0.09


def test_the_page_for_a_table_shows_markup_as_text_and_wraps_long_names(page):
    long_class_name = MARKUP + "_" * 60
    train = mixed_trees(450).rename(columns={"d": MARKUP}).replace("oak", long_class_name)
    batch, _ = trees_with_new_classes(500)
    model = Model.fit(train, label="label", method="mahalanobis")
    model.review(batch.rename(columns={"d": MARKUP})).save("review")
    open_and_check(page)
    assert MARKUP in page.locator("section").first.inner_text()


def test_the_plot_tells_long_class_names_apart():
    train = mixed_trees(450)
    train["label"] = "a_tree_of_the_northern_forest_" + train.label
    batch, _ = trees_with_new_classes(500)
    review = Model.fit(train, label="label", method="mahalanobis").review(batch)
    names = [label.text for label in review.plot.labels if "…" in label.text]
    assert len(set(names)) == len(names) > 1


def test_the_examples_of_a_group_run_from_its_centre_to_its_edge(tiny_timm):
    paint_scenes("photos", classes=4, count=30)
    model = Model.fit("photos", known="ant,bee,cat", backbone=tiny_timm)
    review = model.review("photos/dog")
    examples = review.groups[0].examples
    members = [Path("photos/dog", name) for name in review.members.query("group == 1").file]
    points = model.embedder.embed(members, lambda *_: None).x
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    by_distance = np.argsort(np.linalg.norm(points - points.mean(axis=0), axis=1))
    assert len(examples) == 12
    assert examples[0] == members[by_distance[0]]
    assert examples[-1] == members[by_distance[-1]]
