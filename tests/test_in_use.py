"""`predict`'s options, `review` and `export`."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from nusa import InputError, Model
from nusa.export import methods
from nusa.export.methods import GRAPHS
from nusa.monitoring import scan
from support import (
    SAVABLE,
    V1,
    blobs,
    mixed_trees,
    paint_scenes,
    predictions,
    refused,
    requests,
    trees,
)

TRAIN = mixed_trees(450)


@pytest.fixture
def model():
    fitted = Model.fit(TRAIN[:300], label="label", calibration_x=mixed_trees(600, seed=9))
    fitted.save("m.safetensors")
    return fitted


def test_a_bad_cell_is_its_rows_problem_alone(nusa, model):
    new = mixed_trees(6, seed=1).astype({"a": object})
    expected = model.predict(new).to_frame()
    new.loc[[1, 2, 4], "a"] = ["inf", "=oops", 1e30]
    new.to_csv("new.csv", index=False)
    status, _, err = nusa("predict", "m.safetensors", "new.csv", "--out", "p.csv")
    found = pd.read_csv("p.csv")
    assert (status, "3 could not be scored" in err) == (1, True)
    assert found.problem[2] == "column 'a': '=oops' is not a finite number"
    bad = found.problem.notna()
    assert (found.row[bad].tolist(), found.outlier[bad].all()) == ([2, 3, 5], True)
    assert found.loc[bad, "class":"confidence"].drop(columns="outlier").isna().all(axis=None)
    np.testing.assert_allclose(found.score[~bad], expected.score[~bad], rtol=1e-7)
    np.testing.assert_allclose(model.predict(new).score, found.score, rtol=1e-7)
    of_arrays = Model.fit(blobs()["train_x"]).predict([[0] * 12, [0, np.nan] * 6])
    assert of_arrays.problem.tolist() == ["", "column 2 is nan"]


def test_a_damaged_photo_is_its_own_problem(nusa, tiny_timm):
    Model.fit(paint_scenes("photos"), backbone=tiny_timm).save("m.safetensors")
    expected = predictions(nusa("predict", "m.safetensors", "photos/ant")).set_index("file")
    Path("photos/ant/3.png").write_bytes(Path("photos/ant/3.png").read_bytes()[:200])
    status, out, _ = nusa("predict", "m.safetensors", "photos/ant")
    found = pd.read_csv(io.StringIO(out), index_col="file")
    assert (status, "not a readable image" in found.problem["3.png"]) == (1, True)
    pd.testing.assert_series_equal(found.score.drop("3.png"), expected.score.drop("3.png"))
    refused(nusa("predict", "m.safetensors", "photos/bee", "--why"), "numbers or categories")
    refused(nusa("predict", "m.safetensors", "photos/bee", "--carry", "id"), "columns of a table")


def test_carried_columns_stay_as_they_were_written(nusa, model):
    new = mixed_trees(3).assign(ticket=["007", "=1+1", "NA"], score=["1.50", "", "a, b"])
    new.to_csv("new.csv", index=False)
    out = nusa("predict", "m.safetensors", "new.csv", "--carry", "Ticket,score", "--carry", "a")[1]
    found = pd.read_csv(io.StringIO(out), dtype=str, na_filter=False)
    assert list(found.columns[6:]) == ["confidence", "problem", "ticket", "input_score", "a"]
    assert (found.ticket.tolist(), found.input_score.tolist()) == (
        ["007", "'=1+1", "NA"],
        list(new.score),
    )
    refused(
        nusa("predict", "m.safetensors", "new.csv", "--carry", "tiket"), "Did you mean 'ticket'"
    )


def test_another_rate_needs_no_new_fit(nusa, model):
    new = mixed_trees(3000, seed=2)
    for rate in (0.01, 0.2):
        found = model.predict(new, false_alarm_rate=rate)
        np.testing.assert_array_equal(found.outlier, model.predict(new).p_value <= rate)
        assert found.outlier.mean() == pytest.approx(rate, rel=0.25, abs=0.01)
    new.to_csv("new.csv", index=False)
    refused(nusa("predict", "m.safetensors", "new.csv", "--false-alarm", 0.001), "at least 999")


def test_confidence_is_the_probability_of_the_nearest_class():
    data = blobs(columns=2, rows=(300, 30, 300))
    x, y, new = data["train_x"], data["train_y"], data["test_x"]
    expected = LinearDiscriminantAnalysis(priors=np.full(5, 0.2)).fit(x, y).predict_proba(new)
    found = Model.fit(x, y, data["val_x"], method="mahalanobis").predict(new)
    np.testing.assert_allclose(found.confidence, expected.max(1), atol=0.01)
    for method in ("knn", "nusa", "cosine-mean"):
        found = Model.fit(x, y, data["val_x"], method=method).predict(new)
        accuracy = (found.nearest_class == data["test_y"]).mean()
        assert found.confidence.mean() == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize("method", SAVABLE)
def test_why_names_the_extreme_cell_first(method):
    train, new = trees(150, 8), trees(32, 8, seed=1)
    fitted = Model.fit(
        train, None, trees(99, 8, 2), label="label", method=method, outliers=new[:9].assign(h=14)
    )
    for row in range(32):
        new.iloc[row, row % 8] = [-9999, 9999, -30, 60][row // 8]
    assert [why[0] for why in fitted.predict(new, why=True).why] == list("abcdefgh") * 4


def test_why_speaks_in_the_users_columns_and_units(model):
    oak = pd.DataFrame(
        {"a": 15, "b": 10, "c": 10, "d": 10, "site": "north", "bark": "rough", "tall": 1}, range(5)
    )
    oak.loc[1, "d"], oak.loc[2, "bark"], oak.loc[4, "d"] = 250000, "Flaky", 5
    why = model.predict(oak.assign(c=oak.c.mask(oak.index == 3)), why=True).why
    low, high = TRAIN[:300].query("label == 'oak'").d.quantile([0.05, 0.95]).round(1)
    assert (why[0], why[4]) == ("", f"d 5 (usual {low:g} to {high:g})")
    assert why[1].startswith("d 250000 (usual ")
    assert why[2].startswith("bark Flaky (usual rough")
    assert why[3].startswith("c empty (usual ")


def test_a_model_is_safe_to_share_between_threads(model):
    batches = [mixed_trees(50, seed=seed) for seed in range(16)]
    shared = Model.load("m.safetensors")
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda rows: shared.predict(rows, why=True).to_frame(), batches))
    for rows, result in zip(batches, found, strict=True):
        pd.testing.assert_frame_equal(result, model.predict(rows, why=True).to_frame())


def with_new_kinds(rows):
    """15% of the rows are of one new kind, and 5% of another."""
    frame = mixed_trees(rows, seed=5)
    kind = np.select([frame.index % 20 < 3, frame.index % 20 == 3], [1, 2], 0)
    noise = np.random.default_rng(1).normal(size=(rows, 4)).round(2)
    for number, centre in ((1, [10, 10, 10, 18]), (2, [3, 10, 3, 10])):
        frame.loc[kind == number, [*"abcd"]] = (noise + centre)[kind == number]
    return frame.assign(site="north"), kind


@pytest.mark.parametrize("sample", [2000, 120])
def test_review_finds_the_new_kinds_and_its_groups_join_back(nusa, model, monkeypatch, sample):
    monkeypatch.setattr(scan, "RESERVOIR_SIZE", sample)
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 3000)
    frame, kind = with_new_kinds(1000)
    frame.assign(Group=[f"={i + 1}" for i in frame.index]).to_csv("new.csv", index=False)
    for _ in range(2):
        assert nusa("review", "m.safetensors", "new.csv", "--carry", "Group", "--out", "r")[0] == 0
    summary, members = json.loads(Path("r/review.json").read_text()), pd.read_csv("r/groups.csv")
    assert members.row.tolist() == (1 + np.flatnonzero(model.predict(frame).outlier)).tolist()
    assert (summary["rows"], summary["flagged"], summary["drift"]) == (1000, len(members), True)
    assert members.input_Group.tolist() == [f"'={row}" for row in members.row]
    assert summary["expected"] == pytest.approx(50, abs=1)
    assert summary["new_share"] == pytest.approx(0.2, abs=0.08)  # two standard errors
    assert [group["size"] for group in summary["groups"]] == members.group.value_counts().tolist()
    agree = members.group.fillna(0) == kind[members.row - 1]
    assert agree[kind[members.row - 1] > 0].mean() > 0.95
    assert (members.group > 2).sum() < 10  # the known oaks with smooth bark are rare and alike
    assert summary["groups"][0]["columns"][0].startswith("d 1")
    Path("r/groups.csv").write_text("row,group,my label\n")
    refused(nusa("review", "m.safetensors", "new.csv", "--out", "r"), "overwrite")


def test_known_rows_seldom_show_drift_even_after_a_small_calibration():
    found = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        train, held, new = (rng.normal(size=(n, 3)) for n in (60, 40, 1000))
        found.append(Model.fit(train, None, held, method="mahalanobis").review(new))
    assert sum(review.drift for review in found) <= 2
    assert sum(review.flagged > 67 for review in found) > 6  # which a binomial test would report


def test_review_of_very_few_rows(model):
    for rows in (TRAIN[:1], TRAIN[:1].assign(a=999), TRAIN[:9].assign(a=999)):
        (review := model.review(rows)).save("r")
        assert review.rows == len(rows)
    assert (review.drift, review.flagged) == (True, 9)
    with pytest.raises(InputError, match="No sample could be scored"):
        model.review(TRAIN[:2].assign(a="x"))


def test_the_review_page_for_a_table_sentences_and_photos(program, tiny_timm):
    markup = "<img src=x onerror=alert(1)>"
    frame = with_new_kinds(500)[0].rename(columns={"d": markup})
    train = TRAIN.rename(columns={"d": markup}).replace("oak", f"{markup}{'_' * 60}")
    Model.fit(train, label="label").review(frame).save("table")
    sentences = [
        f"{markup} the {pet} knocked over a vase"
        for pet in ["cat", "dog", "fox", "hen", "pig", "rat"]
    ]
    Model.fit(requests(), label="label", text="text").review(sentences).save("text")
    paint_scenes("photos", classes=4, count=20)
    photos = Model.fit("photos", known="ant,bee,cat", backbone=tiny_timm)
    photos.review("photos/dog").save("pictures")
    problems, fetched = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--disable-quic"]
        )
        page = browser.new_page(viewport={"width": 360, "height": 700})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: fetched.append(request.url))
        for name in ("table", "text", "pictures"):
            page.goto(Path(name, "review.html").resolve().as_uri())
            assert page.inner_text("h1").startswith("Something new")
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            assert page.locator("svg circle").count() >= 6
            shown = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert shown == [48] * 8 if name == "pictures" else markup in page.inner_text("section")
        browser.close()
    assert (problems, len([url for url in fetched if not url.startswith("data:")])) == ([], 3)


def through_onnx(path, rows):
    session = onnxruntime.InferenceSession(path)
    if isinstance(rows, np.ndarray):
        feed = {"x": rows}
    else:
        columns = {one: rows[one.name.removeprefix("input_")] for one in session.get_inputs()}
        feed = {
            one.name: cells.fillna("").to_numpy(object)
            if "string" in one.type
            else cells.to_numpy(float)
            for one, cells in columns.items()
        }
    found = dict(
        zip((one.name for one in session.get_outputs()), session.run(None, feed), strict=True)
    )
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
    return pd.DataFrame(found | {"nearest_class": classes[found["nearest_class"]]})


def assert_exports(fitted, rows, **options):
    fitted.export("m.onnx", **options)
    found = through_onnx("m.onnx", rows)
    assert list(found) == ["nearest_class", "outlier", "score", "p_value"]
    expected = fitted.predict(rows, **options).to_frame()[found.columns]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7, atol=1e-7)
    assert 0 < found.outlier.mean() < 1


@pytest.mark.parametrize("method", GRAPHS)
def test_an_export_gives_what_predict_gives(method):
    new = with_new_kinds(300)[0].assign(site=mixed_trees(300).site.str.upper())
    new.loc[5, "bark"], new.loc[6, "a"], new.loc[7, "c"], new.loc[8, "bark"] = (
        "flaky",
        None,
        -9999,
        None,
    )
    train, new = (frame.rename(columns={"c": "score"}) for frame in (TRAIN, new))
    assert_exports(Model.fit(train, label="label", method=method), new)
    data = blobs(columns=40)
    of_arrays = Model.fit(
        data["train_x"], data["train_y"], data["val_x"], method=method, per_class=True
    )
    assert_exports(of_arrays, np.r_[data["test_x"], np.zeros((1, 40))], false_alarm_rate=0.1)


def test_embeddings_one_class_categories_alone_and_format_1_export():
    x = np.random.default_rng(0).normal(1, 1, (400, 130))
    assert_exports(Model.fit(x[:300]), np.r_[x[300:], x[:3] * 9, x[:1] * 0])
    words = TRAIN[["site", "bark"]].assign(code=[f"c{i % 13}" for i in range(450)])
    assert_exports(Model.fit(words), words.assign(bark=words.bark.mask(words.index < 5, "odd")))
    assert_exports(Model.load(V1 / "models/vim.safetensors"), pd.read_csv(V1 / "new.csv"))


def test_export_refuses(nusa, model, monkeypatch):
    refused(nusa("export", V1 / "models/knn.safetensors", "--out", "m.onnx"), "nusa-kernel", "vim")
    Path("theirs.onnx").write_text("mine")
    refused(nusa("export", "m.safetensors", "--out", "theirs.onnx"), "overwrite")
    monkeypatch.setattr(methods, "MAX_SQUARED_DISTANCE", 1.0)
    refused(nusa("export", "m.safetensors", "--out", "m.onnx"), "disagrees with predict")
    assert not Path("m.onnx").exists()
