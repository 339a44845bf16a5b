"""Tables with categories and missing values; OOD sets; data of one class."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import nusa as library
from nusa import InputError, Model, make_detector
from nusa.data.reader import Reader
from nusa.preprocessing.column_encoder import MAX_CATEGORIES, ColumnEncoder
from nusa.preprocessing.schema import UNSEEN
from nusa.settings.settings import Experiment
from nusa.support.logger import SILENT
from nusa_experiments import compare
from nusa_experiments.execution.preparation import prepare
from support import (
    STUDY_METHODS,
    blobs,
    mixed_trees,
    predictions,
    refused,
    save_features,
    study,
    trees,
)

FRAME = mixed_trees()


def saved(frame, name="t.csv", **options):
    """Write a frame as a CSV file, and return its name."""
    frame.to_csv(name, index=False, **options)
    return name


def test_the_encoder_imputes_and_marks_missing_values_and_one_hot_encodes_categories():
    frame = pd.DataFrame({"n": [1, 2, None, 9], "c": ["x", "y", "x", None], "m": [5.0, 6, 7, 8]})
    data = library.read(frame)
    x = data.parts["train"].x
    encoder = ColumnEncoder("none").fit(x, None, data.schema)
    # The columns: n, m, "n is missing", "c is missing", "c is x", "c is y".
    expected = [[1, 5, 0, 0, 1, 0], [2, 6, 0, 0, 0, 1], [2, 7, 1, 0, 1, 0], [9, 8, 0, 1, 0, 0]]
    assert encoder.transform(x).tolist() == expected
    assert encoder.transform(np.array([[1, -1, np.nan]])).tolist() == [[1, 6.5, 0, 0, 0, 0]]


def test_thousands_of_categories_do_not_make_thousands_of_columns():
    frame = trees(9000).assign(town=[f"town {i % 3000}" for i in range(9000)])
    data = library.read(frame, label="label")
    assert len(data.schema.categorical[4]) == 3000
    encoder = ColumnEncoder("standard").fit(data.parts["train"].x, None, data.schema)
    assert encoder.n_features_out == 4 + MAX_CATEGORIES


def test_any_way_of_saving_categories_and_missing_values_gives_the_same_matrix():
    FRAME.to_parquet("t.parquet")
    FRAME.astype({"site": "category"}).to_parquet("u.parquet")
    FRAME.to_excel("t.xlsx", index=False)
    upper_case = FRAME.assign(site=FRAME.site.str.upper(), tall=FRAME.tall.astype(str).str.upper())
    mixed_case = FRAME.assign(
        bark=np.where(FRAME.index % 7, FRAME.bark, FRAME.bark.str.title() + " ")
    )
    sources = [
        saved(FRAME, "na.csv", na_rep="NA"),
        saved(FRAME, "question.csv", na_rep="?"),
        saved(FRAME, "slash.csv", na_rep="N/A"),
        saved(FRAME, "null.csv", na_rep="null"),
        saved(FRAME, "semi.csv", sep=";", decimal=","),
        saved(upper_case, "upper.tsv", sep="\t"),
        saved(mixed_case, "mixed_case.csv"),
        "t.parquet",
        "u.parquet",
        "t.xlsx",
        FRAME,
        FRAME.convert_dtypes(),
    ]
    expected = library.read(saved(FRAME))
    assert expected.schema.categorical == {4: ("café", "north", "south"), 5: ("rough", "smooth")}
    for source in sources:
        assert library.read(source, label="label").fingerprint() == expected.fingerprint()


def test_ids_free_text_dates_and_empty_columns_are_left_out_with_a_warning(caplog):
    rows = range(len(FRAME))
    extra = FRAME.assign(
        ticket=[f"T-{i}" for i in rows],
        note=[f"seen by the gate on visit {i % 90}" for i in rows],
        day=[f"2024-01-{i % 9 + 1:02}" for i in rows],
        unused=None,
    )
    expected = library.read(FRAME, label="label")
    assert library.read(saved(extra)).fingerprint() == expected.fingerprint()
    assert "ticket (ids), note (free text), day (dates). text=, categories= or time=" in caplog.text
    assert "empty: unused" in caplog.text


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 100)


@pytest.mark.parametrize("row", [0, 200])
def test_a_word_among_numbers_is_an_error_in_any_batch(small_batches, row):
    frame = FRAME.astype({"c": object})
    frame.loc[row, "c"] = "broken"
    with pytest.raises(InputError, match=f"row {row + 2}, column 'c': 'broken'"):
        library.read(saved(frame))


def test_one_word_among_few_numbers_is_an_error(small_batches):
    with pytest.raises(InputError, match="'unknown' is not a finite number"):
        library.read(saved(FRAME.assign(doors=["2", "4", "unknown"] * 80)))


def test_a_few_words_and_numbers_are_categories(small_batches):
    frame = FRAME.assign(doors=["2", "4", "few", "many"] * 60)
    assert library.read(saved(frame)).schema.categorical[7] == ("2", "4", "few", "many")


def test_a_column_that_is_empty_in_the_first_batches_can_be_categorical(small_batches):
    frame = FRAME.assign(site=FRAME.site.mask(FRAME.index < 50))
    data = library.read(saved(frame))
    assert data.schema.categorical[4] == ("café", "north", "south")
    np.testing.assert_array_equal(np.isnan(data.parts["train"].x[:, 4]), frame.site.isna())


def test_a_new_cell_matches_a_category_exactly_or_where_that_is_unambiguous():
    frame = trees().assign(code=["1", "2", "ab", "AB", "cd"] * 24)
    schema = library.read(frame, label="label", categories="code").schema
    new = trees(6).assign(code=["1.0", 2, "AB", "Ab", "CD", "ef"])
    codes = Reader(schema).read_all(new).x[:, 4].astype(int)
    category_of = dict(enumerate(schema.categorical[4])) | {UNSEEN: None}
    assert [category_of[code] for code in codes] == ["1", "2", "AB", None, "cd", None]


def test_corrupting_the_unknown_classes_training_rows_changes_no_score():
    def scores(frame, out):
        return study(saved(frame), out, methods=STUDY_METHODS, unknown=["ash"], divide="random")

    frame = FRAME.assign(site=FRAME.site.mask(FRAME.label == "oak", "hill"))
    before = scores(frame, "a")
    train = prepare(library.read("t.csv", divide="random"), Experiment(), SILENT)[0].parts["train"]
    in_train = pd.MultiIndex.from_frame(frame[["a", "c", "d"]]).isin(
        list(map(tuple, train.x[:, [0, 2, 3]]))
    )
    corrupted = in_train & (frame.label == "ash")
    assert corrupted.sum() == 48
    frame.loc[corrupted, "a"] *= -300
    frame.loc[corrupted, ["c", "bark"]] = None
    frame.loc[corrupted, "site"] = np.resize(["aaa", "mid", "zzz", "north"], 48)
    for job, result in scores(frame, "b").items():
        np.testing.assert_array_equal(result.scores, before[job].scores, job.method)


@pytest.mark.parametrize("method", ["nusa-kernel", "nusa", "lof"])
def test_a_row_gets_the_same_result_from_every_interface_and_in_any_batch(nusa, method):
    fitting = "fit", "--features", saved(FRAME), "--method", method, "--out", "m.safetensors"
    assert nusa(*fitting)[0] == 0
    new = mixed_trees(24, seed=1)
    new.loc[0, "site"] = "west"
    new.loc[1, "a"] = None
    new.loc[2, ["b", "site"]] = None
    shell = predictions(nusa("predict", "m.safetensors", saved(new, "new.csv", na_rep="NA")))
    model = Model.load("m.safetensors")
    keys = ["nearest_class", "outlier", "score", "p_value"]
    for found in (
        model.predict(new).to_frame(),
        Model.fit(FRAME, label="label", method=method).predict(pd.read_csv("new.csv")).to_frame(),
        pd.concat(model.predict(new[i : i + 1]).to_frame() for i in range(24)),
        pd.concat(model.predict(saved(new[i : i + 1], "one.csv")).to_frame() for i in range(24)),
        model.predict(new.drop(columns="label").to_numpy()).to_frame(),
    ):
        found = found[keys].astype({"outlier": int}).reset_index(drop=True)
        pd.testing.assert_frame_equal(found, shell[keys], rtol=1e-6, atol=1e-8)
    assert shell.outlier[:2].tolist() == [1, 1]


def test_a_model_stores_no_category_of_rows_that_it_was_not_fitted_on():
    frame = FRAME.assign(site=FRAME.site.mask(FRAME.label == "ash", "secret"))
    Model.fit(frame, label="label", known=["oak", "elm"]).save("m.safetensors")
    assert b"secret" not in Path("m.safetensors").read_bytes()


def test_a_model_of_a_table_without_a_header_takes_rows_with_or_without_the_label(nusa):
    frame = trees()[["label", *"abcd"]]
    arguments = "--features", saved(frame, header=False), "--no-header", "--label", 1
    assert nusa("fit", *arguments, "--out", "m.safetensors")[0] == 0
    with_label = predictions(nusa("predict", "m.safetensors", "t.csv"))
    assert (with_label.nearest_class == frame.label).all()

    features_only = saved(frame[[*"abcd"]], "features.csv", header=False)
    without_label = predictions(nusa("predict", "m.safetensors", features_only))
    pd.testing.assert_frame_equal(without_label, with_label)

    from_frame = Model.load("m.safetensors").predict(pd.read_csv("t.csv", header=None))
    np.testing.assert_allclose(from_frame.score, with_label.score, rtol=1e-7)

    too_narrow = saved(frame[[*"abc"]], "narrow.csv", header=False)
    refused(nusa("predict", "m.safetensors", too_narrow), "3 columns")


def test_many_correlated_columns_of_similar_spread_are_an_embedding_unless_told_otherwise(caplog):
    rng = np.random.default_rng(0)
    independent = rng.normal(size=(50, 128))
    assert library.read(independent).scale == "standard"
    x = independent + rng.normal(size=(50, 8)) @ rng.choice([-1, 1], size=(8, 128))
    assert library.read(x).scale == "embedding"
    assert "scale='standard'" in caplog.text
    too_few_columns = x[:, 1:]
    assert library.read(too_few_columns).scale == "standard"
    unequal_spreads = x * np.geomspace(1, 100, 128)
    assert library.read(unequal_spreads).scale == "standard"
    with_integer_column = np.c_[x, x[:, 0].round()]
    assert library.read(with_integer_column).scale == "standard"
    assert library.read(x, scale="standard").scale == "standard"


def test_ood_sets_are_scored_against_the_known_samples(nusa):
    data = blobs()
    rng = np.random.default_rng(0)
    ood_sets = {"near": rng.normal(1, 1.3, (40, 12)), "far": rng.normal(1, 2, (30, 12))}
    save_features("f.npz", data | {"outside_near_x": ood_sets["near"]})
    save_features("far.npz", {"x": ood_sets["far"]})
    run = "run", "--features", "f.npz", "--methods", "knn,nusa", "--workers", 1, "--out", "run"
    refused(nusa(*run, "--outside", "=far=far.npz"), "NAME=PATH")
    assert nusa(*run, "--outside", "far=far.npz")[0] == 0
    assert nusa(*run, "--outside", "far=far.npz", "--known", "0,1")[0] == 0
    assert nusa("report", "run")[0] == 0

    table = pd.read_csv("run/outside.csv")
    assert " ".join(table.columns) == "known method seed set auroc aupr fpr95 tpr_at_5 aupr_in oscr"
    table = table.query("method == 'knn'").set_index(["known", "set"])
    for known in ([0, 1], [0, 1, 2, 3, 4]):
        train = data["train_x"][np.isin(data["train_y"], known)]
        test = data["test_x"][np.isin(data["test_y"], known)]
        detector = make_detector("knn").fit(train)
        for name, samples in ood_sets.items():
            is_ood = np.arange(len(test) + len(samples)) >= len(test)
            scores = detector.outlier_score(np.r_[test, samples])
            metrics = table.loc[" ".join(map(str, known)), name]
            assert metrics.auroc == pytest.approx(roc_auc_score(is_ood, scores))
            assert metrics.aupr == pytest.approx(average_precision_score(is_ood, scores))

    main = pd.read_csv("run/metrics.csv").query("method == 'knn'")
    assert main.n_test_unknown.tolist() == [102, 70]
    [no_ood] = study(save_features("g.npz", data), "no-ood", methods="knn", known=["0,1"]).values()
    assert main.auroc.iloc[0] == pytest.approx(no_ood.evaluation.metrics["auroc"])
    refused(nusa(*run), "other OOD sets")


def test_rows_with_the_outlier_label_are_an_ood_set(nusa):
    run = "run", "--methods", "knn", "--workers", 1, "--features"
    assert nusa(*run, saved(FRAME), "--outlier-label", "ash", "--out", "a")[0] == 0
    is_ash = FRAME.label == "ash"
    saved(FRAME[~is_ash], "known.csv")
    saved(FRAME[is_ash], "ash.csv")
    assert nusa(*run, "known.csv", "--outside", "ash=ash.csv", "--out", "b")[0] == 0
    assert Path("a/outside.csv").read_text() == Path("b/outside.csv").read_text()
    assert pd.read_csv("a/outside.csv").iloc[0, :4].tolist() == ["elm oak", "knn", 0, "ash"]


def test_an_ood_set_may_be_a_data_frame():
    known = FRAME[FRAME.label != "ash"]
    ash = FRAME[FRAME.label == "ash"]
    options = {"label": "label", "methods": "knn", "workers": 1}
    in_memory = compare(known, outside={"ash": ash}, **options)
    on_disk = compare(known, outside={"ash": saved(ash)}, **options)
    pd.testing.assert_frame_equal(in_memory.outside, on_disk.outside)
    assert "only 32 known and 80 unknown" in in_memory.advice


def test_unlabelled_data_of_one_class_can_be_compared_and_fitted(nusa):
    frame = trees(360)
    oaks = frame[frame.label == "oak"].drop(columns="label")
    saved(frame[frame.label != "oak"].drop(columns="label"), "others.csv")
    refused(
        nusa("fit", "--features", saved(oaks), "--out", "m.safetensors"), "--label", "--no-label"
    )

    data = "--features", saved(oaks), "--no-label"
    refused(nusa("run", *data), "needs an OOD set")
    status, out, _ = nusa("run", *data, "--outside", "others.csv", "--workers", 1)
    assert status == 0
    assert "--no-label" in out
    assert nusa("report")[0] == 0

    assert nusa("fit", *data, "--out", "m.safetensors")[0] == 0
    assert predictions(nusa("predict", "m.safetensors", "others.csv")).outlier.mean() > 0.95
    new_oaks = trees(900, seed=1)[::3]
    assert Model.fit(oaks).predict(new_oaks).outlier.mean() < 0.12
