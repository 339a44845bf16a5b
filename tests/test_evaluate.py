"""`nusa evaluate` and `Model.evaluate`, checked against scikit-learn on `predict`'s output."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score, roc_auc_score

from browser import chromium, open_self_contained
from nusa import InputError, Model
from nusa.monitoring import statistics
from support import (
    ROOT,
    blobs,
    mixed_trees,
    paint_scenes,
    predictions,
    refused,
    requests,
    save_features,
    succeeded,
    trees,
)

MARKUP = "<img src=x onerror=alert(1)>"


def labelled_trees(rows, seed=3):
    """Return trees with a tenth of yews, a twentieth of firs, and some wrong labels."""
    table = mixed_trees(rows, seed=seed)
    position = table.index % 20
    table.loc[position < 2, ["label", "d"]] = table.assign(label="yew", d=table.d + 4)
    table.loc[position == 2, ["label", "a"]] = table.assign(label="fir", a=table.a - 3)
    table.loc[table.index % 50 == 7, "label"] = "oak"
    return table


TEST = labelled_trees(600)
WEEDS = mixed_trees(80, seed=4).drop(columns="label").assign(c=6.0)


@pytest.fixture
def command(trees_model_file, monkeypatch):
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 2000)  # so the file takes several batches
    TEST.to_csv("test.csv", index=False)
    WEEDS.to_csv("weeds.csv", index=False)
    return ["evaluate", trees_model_file, "--features", "test.csv", "--out", "e"]


def read_figures():
    return json.loads(Path("e/evaluation.json").read_text())


def test_the_figures_equal_scikit_learns_on_the_output_of_predict(nusa, command, trees_model):
    succeeded(nusa(*command, "--outside", "weeds=weeds.csv"))
    [figures] = read_figures()["models"]

    outputs = [predictions(nusa("predict", command[1], name)) for name in ("test.csv", "weeds.csv")]
    output = pd.concat(outputs, ignore_index=True)
    label = pd.Series([*TEST.label, *["weeds"] * len(WEEDS)])
    known = label.isin(trees_model.classes)
    truth = label.where(known, "?")
    answer = output["class"].fillna("?")
    expected = {
        "rows": len(output),
        "accuracy": accuracy_score(label[known], output.nearest_class[known]),
        "false_alarm_rate": output.outlier[known].mean(),
        "caught": output.outlier[~known].mean(),
        "auroc": roc_auc_score(~known, output.score),
        "macro_f1": f1_score(truth, answer, average="macro"),
        "open_set_accuracy": accuracy_score(truth, answer),
    }
    assert {key: figures[key] for key in expected} == pytest.approx(expected, abs=1e-12)
    matrix = confusion_matrix(truth, answer, labels=[*trees_model.classes, "?"])
    assert figures["confusion"] == matrix.tolist()

    by_class = pd.DataFrame(figures["by_class"]).set_index("class")
    assert by_class.kind.tolist() == ["known"] * 3 + ["unknown"] * 2 + ["ood"]
    flagged = by_class.false_alarm_rate.fillna(by_class.caught)
    assert flagged.to_dict() == pytest.approx(output.outlier.groupby(label).mean().to_dict())
    rows = known | (label == "fir")
    assert by_class.auroc["fir"] == pytest.approx(roc_auc_score(~known[rows], output.score[rows]))


def test_python_gives_the_figures_of_the_file(nusa, command, trees_model):
    succeeded(nusa(*command))
    assert [trees_model.evaluate(TEST, name=command[1]).metrics] == read_figures()["models"]


def test_each_other_setting_gives_what_predict_flags_at_it(trees_model):
    known = TEST.label.isin(trees_model.classes)
    by_setting = trees_model.evaluate(TEST).metrics["by_setting"]
    assert len(by_setting) >= 4
    for entry in by_setting:
        flagged = trees_model.predict(TEST, false_alarm_rate=entry["setting"]).outlier
        assert entry["false_alarm_rate"] == flagged[known].mean()
        assert entry["caught"] == flagged[~known].mean()


def test_what_does_not_apply_is_null(trees_model):
    def nulls(labels):
        metrics = trees_model.evaluate(TEST[TEST.label.isin(labels)]).metrics
        return [key for key, value in metrics.items() if value is None]

    assert nulls(["oak"]) == ["caught", "auroc"]
    assert nulls(["yew"]) == ["accuracy", "false_alarm_rate", "auroc"]


# Intervals and comparisons


@pytest.mark.parametrize("n_hits", [0, 3, 40])
def test_the_interval_of_a_share_is_wilsons(n_hits):
    interval = statistics.interval(statistics.share(np.arange(40) < n_hits), groups=None)
    assert interval == pytest.approx(binomtest(n_hits, 40).proportion_ci(method="wilson"))


@pytest.mark.parametrize("measure", [statistics.auroc, statistics.macro_f1])
def test_the_influences_give_the_variance_over_new_samples(measure):
    rng = np.random.default_rng(0)

    def draw():
        truth = rng.choice(3, 400, p=[0.6, 0.3, 0.1])
        if measure is statistics.auroc:
            return measure((truth + rng.normal(size=400)).round(), truth > 0)
        return measure(truth, np.where(rng.random(400) < 0.7, truth, rng.choice(3, 400)))

    draws = [draw() for _ in range(600)]
    estimated = np.mean([each.influence @ each.influence for each in draws])
    assert estimated == pytest.approx(np.var([each.value for each in draws]), rel=0.15)


def test_copies_within_a_group_do_not_narrow_the_intervals(trees_model):
    copies = pd.concat([TEST.assign(tree=TEST.index)] * 9)
    once = trees_model.evaluate(TEST).metrics["intervals"]
    grouped = trees_model.evaluate(copies, group="tree").metrics["intervals"]
    np.testing.assert_allclose(
        list(grouped.values()), list(once.values()), atol=0.003
    )  # t against z


def test_four_disagreements_are_not_significant():
    right = np.ones(1000, bool)
    worse = statistics.share(np.arange(1000) >= 4)
    assert statistics.difference(statistics.share(right), worse, None).p_value > 0.05


@pytest.fixture(scope="module")
def weak_model(trees_train):
    return Model.fit(trees_train, label="label", drop="a,d", method="mahalanobis")


def test_the_better_model_is_named_in_either_order(trees_model, weak_model):
    one = trees_model.evaluate(TEST, name="good", against={"weak": weak_model})
    other = weak_model.evaluate(TEST, name="weak", against={"good": trees_model})
    assert one.comparisons == other.comparisons
    assert one.answer[0].startswith("good is better than weak.")
    for key in ("auroc", "macro_f1"):
        good, weak = one.to_frame()[key]
        assert one.comparisons[0]["differences"][key]["difference"] == pytest.approx(good - weak)


def test_a_small_lead_is_named_but_not_called_sure(trees_model, weak_model):
    evaluation = weak_model.evaluate(TEST[:25], name="weak", against={"good": trees_model})
    assert evaluation.answer[0].startswith("good is ahead of weak, but that may be chance.")


def test_a_model_is_tied_with_itself(trees_model):
    assert "are tied" in trees_model.evaluate(TEST, against=trees_model).answer[0]


def test_models_with_different_classes_are_compared_on_what_both_know(trees_model):
    wider = Model.fit(labelled_trees(600, seed=8), label="label", known="oak,elm,ash,yew")
    evaluation = trees_model.evaluate(TEST, against={"wider": wider})
    differences = evaluation.comparisons[0]["differences"]
    assert differences["accuracy"]["rows"] == TEST.label.isin(trees_model.classes).sum()
    assert differences["caught"]["rows"] == (TEST.label == "fir").sum()
    assert differences["macro_f1"] is None
    assert "Only wider knows yew" in evaluation.answer[0]


def test_the_command_compares_models(nusa, command, weak_model):
    weak_model.save("weak.safetensors")
    result = succeeded(nusa(*command, "weak.safetensors"))
    assert f"{command[1]} is better than weak.safetensors." in result.stdout
    names = [figures["model"] for figures in read_figures()["models"]]
    assert names == [command[1], "weak.safetensors"]


def test_the_commands_in_the_manual_run(nusa, command, trees_model, weak_model):
    trees_model.save("model.safetensors")
    weak_model.save("other.safetensors")
    mixed_trees(200, seed=6).to_csv("recent.csv", index=False)
    manual = (ROOT / "docs/evaluating.md").read_text(encoding="utf-8")
    for line in re.findall("^nusa (.+)", manual, re.MULTILINE):
        succeeded(nusa(*line.split()))
    assert Path("evaluation/evaluation.html").exists()
    assert Model.load("newer.safetensors").inspect()["calibration_samples"] == 200


# Labels


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_the_models_own_label_column_is_found(suffix):
    model = Model.fit(trees().rename(columns={"label": "kind"}), label="kind", method="knn")
    test = trees(seed=1).rename(columns={"label": "kind"})
    writers = {
        ".csv": test.to_csv,
        ".jsonl": lambda path: test.to_json(path, orient="records", lines=True),
        ".parquet": test.to_parquet,
    }
    writers[suffix](f"test{suffix}")
    assert model.evaluate(f"test{suffix}").metrics["known_rows"] == len(test)


def test_a_table_without_a_header_has_its_labels_by_position():
    trees().to_csv("train.csv", header=False, index=False)
    model = Model.fit("train.csv", no_header=True, label="5", method="knn")
    trees(seed=1).to_csv("test.csv", header=False, index=False)
    assert model.evaluate("test.csv").metrics["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("classes", "written"), [([0, 7], ["0.0", " 7"]), ([False, True], ["FALSE", "true"])]
)
def test_numbers_and_booleans_match_however_they_are_written(classes, written):
    rows = trees().drop(columns="label")
    is_oak = (rows.index % 3 == 0).astype(int)
    model = Model.fit(rows, np.array(classes)[is_oak], method="knn")
    assert model.evaluate(rows.assign(label=np.array(written)[is_oak])).metrics["accuracy"] > 0.95


@pytest.mark.parametrize("spelling", ["Elm", "elm."])
def test_a_label_that_is_nearly_a_class_is_unknown_with_a_warning(trees_model, spelling):
    evaluation = trees_model.evaluate(TEST.replace("elm", spelling))
    assert evaluation.metrics["known_rows"] == TEST.label.isin(["oak", "ash"]).sum()
    assert f"nearly like a class of model: {spelling}." in evaluation.caveats[0]


def test_a_class_named_unknown_is_a_class_like_any_other():
    model = Model.fit(trees().replace("oak", "unknown"), label="label", method="knn")
    metrics = model.evaluate(trees(seed=1).replace("oak", "unknown")).metrics
    assert metrics["unknown_rows"] == 0
    assert np.shape(metrics["confusion"]) == (4, 4)


def test_a_feature_files_labels_are_matched_by_name():
    path = save_features("blobs.npz", arrays := blobs())
    metrics = Model.fit(path, known="bee,dog", method="knn").evaluate(path).metrics
    assert metrics["known_rows"] == np.isin(arrays["test_y"], [1, 3]).sum()
    assert metrics["accuracy"] > 0.9


def test_a_model_without_labels_takes_unlabelled_samples_as_known():
    oaks = trees(300).query("label == 'oak'").drop(columns="label")
    model = Model.fit(oaks[:60], no_label=True, method="knn")
    metrics = model.evaluate(oaks[60:], outside={"far": oaks + 9}).metrics
    assert (metrics["known_rows"], metrics["caught"]) == (40, 1)
    with pytest.raises(InputError, match="Say with known= which of these are its class: oak, elm"):
        model.evaluate(trees(seed=1))
    assert model.evaluate(trees(seed=1), known="oak").metrics["known_rows"] == 40


# Bad input and files


def test_rows_without_a_label_or_a_score_are_left_out_and_counted(nusa, command, trees_model):
    spoilt = TEST.assign(a=["many", *TEST.a[1:]], label=[*TEST.label[:-2], "", "NA"])
    spoilt.to_csv("test.csv", index=False)
    refused(nusa(*command), "not every sample could be scored", "row 1: column 'a'")
    [figures] = read_figures()["models"]
    expected = trees_model.evaluate(TEST[1:-2], name=command[1]).metrics
    assert figures == expected | {"problems": 1, "unlabelled": 2}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (TEST.drop(columns="label"), {}, "Name the column of labels with label="),
        (TEST.drop(columns="label").to_numpy(), {}, "Give the samples' labels as y"),
        (TEST, {"label": "lable"}, "Did you mean 'label'"),
        (TEST, {"label": "bark"}, "one of the model's features"),
        (TEST, {"y": "label"}, "To name the label column"),
        (TEST, {"y": TEST.label, "label": "label"}, "Give either"),
        (TEST, {"y": ["oak"] * 5}, "more samples than the 5 labels"),
        (TEST[:4], {"y": ["oak"] * 5}, "4 samples, but 5 labels"),
        (TEST, {"y": TEST.label[::-1]}, "one index in two orders"),
        (TEST.assign(label=""), {}, "Every label is missing"),
        (TEST.assign(a="many"), {}, "No labelled sample could be scored"),
        (labelled_trees(1100).assign(label=range(1100)), {}, "Are these really the labels"),
        (TEST[:0], {}, "has no rows"),
        (TEST, {"outside": {"web": "absent.csv"}}, "absent.csv: no such file"),
        (TEST, {"outside": WEEDS}, "give them by name"),
        (TEST, {"against": "other.safetensors"}, "takes models"),
        (TEST, {"known": "oak"}, "fitted without labels"),
    ],
)
def test_bad_input_is_refused(trees_model, rows, options, message):
    with pytest.raises(InputError, match=message):
        trees_model.evaluate(rows, **options)


def test_a_drifted_false_alarm_rate_is_pointed_out(trees_model):
    assert trees_model.evaluate(mixed_trees(600, seed=3)).caveats == []
    [caveat] = trees_model.evaluate(TEST.assign(a=TEST.a - 3)).caveats
    assert "Calibrate it on recent known samples" in caveat


@pytest.mark.parametrize("name", ["evaluation.json", "evaluation.html"])
def test_an_edited_file_is_replaced_only_when_asked(nusa, command, name):
    succeeded(nusa(*command))
    succeeded(nusa(*command))
    path = Path("e", name)
    edited = path.read_text() + " "
    path.write_text(edited)
    refused(nusa(*command), name, "--overwrite")
    assert path.read_text() == edited
    succeeded(nusa(*command, "--overwrite"))
    assert path.read_text() != edited


def test_memory_does_not_grow_with_the_width_of_the_rows(monkeypatch):
    monkeypatch.setattr("nusa.io.npz.VALUES_PER_BATCH", 20_000)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 200))
    y = rng.integers(3, size=len(x))
    model = Model.fit(x[:300], y[:300], known=[0, 1], method="cosine-mean")
    np.savez("test.npz", x=x, y=y)
    model.evaluate(x[:99], y[:99])  # imports the modules
    tracemalloc.start()
    model.evaluate("test.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 5


# The page


@pytest.fixture
def open_page(program):
    """A function that opens an evaluation's page, and checks it at desktop and phone width."""
    with chromium(program) as browser:

        def open_and_check(evaluation):
            evaluation.save("e")
            page = browser.new_page()
            open_self_contained(page, "e/evaluation.html")
            return page

        yield open_and_check


def test_the_page_of_two_models_shows_users_text_as_text(open_page, trees_train, weak_model):
    long_name = MARKUP + "_" * 60
    model = Model.fit(trees_train.replace("oak", long_name), label="label", method="knn")
    test = TEST.replace("oak", long_name).assign(note=MARKUP)
    evaluation = model.evaluate(test, name=long_name, against=weak_model, carry="note")
    page = open_page(evaluation)

    assert long_name in page.inner_text(".answer")
    assert page.locator("polyline").count() == page.locator("circle:has(title)").count() == 2
    cells = page.locator(".matrix").first.locator("tbody td").all_inner_texts()
    counts = [0 if text == "·" else int(text) for text in cells]
    assert counts == np.ravel(evaluation.metrics["confusion"]).tolist()

    output = model.predict(test).to_frame()
    page.locator("summary").first.click()
    least_suspect = output.score[test.label.isin(["yew", "fir"])].idxmin()
    assert f"row {least_suspect + 1};" in page.locator(".mistakes li").first.inner_text()


def test_the_page_shows_the_images_that_were_mistaken(open_page, tiny_timm):
    model = Model.fit(paint_scenes("train", count=8), method="cosine-mean", backbone=tiny_timm)
    paint_scenes("photos/train", count=1)
    paint_scenes("photos/test", classes=4, count=3, seed=1)
    Path("photos/test/ant/0.png").rename("photos/test/bee/ant.png")
    evaluation = model.evaluate("photos")
    assert [entry["rows"] for entry in evaluation.metrics["by_class"]] == [2, 4, 3, 3]
    page = open_page(evaluation)
    assert page.locator("img[alt='test/bee/ant.png']").evaluate("image => image.naturalWidth") > 0


def test_the_page_shows_the_texts_that_were_mistaken(open_page):
    model = Model.fit(requests(), text="text", label="label", method="cosine-mean")
    texts = ["play a song", "will it snow", f"pay the bill {MARKUP}"]
    page = open_page(model.evaluate(texts, ["music", "weather", "music"]))
    assert texts[2] in page.locator(".mistakes q").all_inner_texts()


def test_the_page_lists_the_confusions_of_many_classes(open_page):
    y = np.arange(800) % 40
    x = np.column_stack([y, y % 7]) + np.random.default_rng(0).normal(0, 0.4, (800, 2))
    page = open_page(Model.fit(x[:600], y[:600], method="mahalanobis").evaluate(x[600:], y[600:]))
    assert page.locator("table.confusions tbody tr").count() > 0
