"""Categories, gaps, outside sets and one class."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import nusa as library
from nusa import InputError, Model, make_detector
from nusa.data.reader import Reader
from nusa.preprocessing.column_encoder import MAX_LEVELS, Encoding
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
    frame.to_csv(name, index=False, **options)
    return name


def test_the_encoder_fills_and_marks_gaps_and_gives_each_level_a_column():
    frame = pd.DataFrame({"n": [1, 2, None, 9], "c": ["x", "y", "x", None], "m": [5.0, 6, 7, 8]})
    data = library.read(frame)
    encoder = Encoding(data.schema, "none").fit(x := data.parts["train"].x)
    # n, m; n's mark; c's gap, x and y
    expected = [[1, 5, 0, 0, 1, 0], [2, 6, 0, 0, 0, 1], [2, 7, 1, 0, 1, 0], [9, 8, 0, 1, 0, 0]]
    assert encoder(x).tolist() == expected
    assert encoder(np.array([[1, -1, np.nan]])).tolist() == [[1, 6.5, 0, 0, 0, 0]]


def test_thousands_of_values_do_not_make_thousands_of_columns():
    frame = trees(9000).assign(town=[f"town {i % 3000}" for i in range(9000)])
    data = library.read(frame, label="label")
    assert len(data.schema.categorical[4]) == 3000
    assert (
        len(Encoding(data.schema, "standard").fit(data.parts["train"].x).spread) == 4 + MAX_LEVELS
    )


def test_any_way_of_saving_categories_and_gaps_gives_the_same_rows():
    FRAME.to_parquet("t.parquet")
    FRAME.astype({"site": "category"}).to_parquet("u.parquet")
    FRAME.to_excel("t.xlsx", index=False)
    shouting = FRAME.assign(site=FRAME.site.str.upper(), tall=FRAME.tall.astype(str).str.upper())
    sloppy = FRAME.assign(bark=np.where(FRAME.index % 7, FRAME.bark, FRAME.bark.str.title() + " "))
    sources = [
        *(saved(FRAME, f"{i}.csv", na_rep=gap) for i, gap in enumerate(["NA", "?", "N/A", "null"])),
        saved(FRAME, "semi.csv", sep=";", decimal=","),
        saved(shouting, "upper.tsv", sep="\t"),
        saved(sloppy, "sloppy.csv"),
        *("t.parquet", "u.parquet", "t.xlsx", FRAME, FRAME.convert_dtypes()),
    ]
    expected = library.read(saved(FRAME))
    assert expected.schema.categorical == {4: ("café", "north", "south"), 5: ("rough", "smooth")}
    for source in sources:
        assert library.read(source, label="label").fingerprint() == expected.fingerprint()


def test_ids_free_text_dates_and_empty_columns_are_left_out_in_so_many_words(caplog):
    rows = range(len(FRAME))
    extra = FRAME.assign(
        ticket=[f"T-{i}" for i in rows],
        note=[f"seen by the gate on visit {i % 90}" for i in rows],
        day=[f"2024-01-{i % 9 + 1:02}" for i in rows],
        unused=None,
    )
    assert (
        library.read(saved(extra)).fingerprint() == library.read(FRAME, label="label").fingerprint()
    )
    assert "ticket (ids), note (free text), day (dates). text=, categories= or time=" in caplog.text
    assert "empty: unused" in caplog.text


def test_a_stray_word_is_an_error_in_any_chunk_but_few_values_are_categories(monkeypatch):
    monkeypatch.setattr("nusa.io.cells.CHUNK_CELLS", 100)
    for row in (0, 200):
        frame = FRAME.astype({"c": object})
        frame.loc[row, "c"] = "broken"
        with pytest.raises(InputError, match=f"row {row + 2}, column 'c': 'broken'"):
            library.read(saved(frame))
    with pytest.raises(InputError, match="'unknown' is not a finite number"):
        library.read(saved(FRAME.assign(doors=["2", "4", "unknown"] * 80)))
    late = FRAME.assign(
        doors=["2", "4", "few", "many"] * 60, site=FRAME.site.mask(FRAME.index < 50)
    )
    levels = library.read(saved(late)).schema.categorical
    assert (levels[4], levels[7]) == (("café", "north", "south"), ("2", "4", "few", "many"))


def test_a_new_cell_matches_its_level_exactly_or_where_that_is_unambiguous():
    frame = trees().assign(code=["1", "2", "ab", "AB", "cd"] * 24)
    schema = library.read(frame, label="label", categories="code").schema
    new = trees(6).assign(code=["1.0", 2, "AB", "Ab", "CD", "ef"])
    codes = Reader(schema).read_all(new).x[:, 4].astype(int)
    levels = [*schema.categorical[4], None]
    assert [levels[code] for code in codes] == ["1", "2", "AB", None, "cd", None]


def test_wrecking_the_unknown_classes_training_rows_changes_no_score():
    def scores(frame, out):
        flags = {"methods": STUDY_METHODS, "unknown": ["ash"], "divide": "random"}
        return study(saved(frame), out, **flags)

    frame = FRAME.assign(site=FRAME.site.mask(FRAME.label == "oak", "hill"))
    before = scores(frame, "a")
    train = prepare(library.read("t.csv", divide="random"), Experiment(), SILENT)[0].parts["train"]
    trained = pd.MultiIndex.from_frame(frame[["a", "c", "d"]]).isin(
        list(map(tuple, train.x[:, [0, 2, 3]]))
    )
    wrecked = trained & (frame.label == "ash")
    assert wrecked.sum() == 48
    frame.loc[wrecked, "a"] *= -300
    frame.loc[wrecked, ["c", "bark"]] = None
    frame.loc[wrecked, "site"] = np.resize(["aaa", "mid", "zzz", "north"], 48)
    for job, result in scores(frame, "b").items():
        np.testing.assert_array_equal(result.scores, before[job].scores, job.method)


@pytest.mark.parametrize("method", ["nusa-kernel", "nusa", "lof"])
def test_a_row_gets_one_result_alone_in_a_batch_from_the_shell_and_from_python(nusa, method):
    fitting = "fit", "--features", saved(FRAME), "--method", method, "--out", "m.safetensors"
    assert nusa(*fitting)[0] == 0
    new = mixed_trees(24, seed=1)
    new.loc[0, "site"], new.loc[1, "a"], new.loc[2, ["b", "site"]] = "west", None, None
    shell = predictions(nusa("predict", "m.safetensors", saved(new, "new.csv", na_rep="NA")))
    model, keys = Model.load("m.safetensors"), ["nearest_class", "outlier", "score", "p_value"]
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


def test_a_model_holds_no_level_of_rows_that_it_was_not_fitted_on():
    frame = FRAME.assign(site=FRAME.site.mask(FRAME.label == "ash", "secret"))
    Model.fit(frame, label="label", known=["oak", "elm"]).save("m.safetensors")
    assert b"secret" not in Path("m.safetensors").read_bytes()


def test_a_model_of_a_table_without_a_header_takes_rows_with_or_without_the_label(nusa):
    frame = trees()[["label", *"abcd"]]
    words = "--features", saved(frame, header=False), "--no-header", "--label", 1
    assert nusa("fit", *words, "--out", "m.safetensors")[0] == 0
    whole = predictions(nusa("predict", "m.safetensors", "t.csv"))
    assert (whole.nearest_class == frame.label).all()
    bare = predictions(
        nusa("predict", "m.safetensors", saved(frame[[*"abcd"]], "n.csv", header=False))
    )
    pd.testing.assert_frame_equal(bare, whole)
    found = Model.load("m.safetensors").predict(pd.read_csv("t.csv", header=None))
    np.testing.assert_allclose(found.score, whole.score, rtol=1e-7)
    refused(
        nusa("predict", "m.safetensors", saved(frame[[*"abc"]], "n.csv", header=False)), "3 columns"
    )


def test_many_columns_of_like_spread_are_an_embedding_unless_told_otherwise(caplog):
    x = np.random.default_rng(0).normal(size=(50, 128))
    assert library.read(x).scale == "embedding"
    assert "scale='standard'" in caplog.text
    others = x[:, 1:], x * np.geomspace(1, 100, 128), np.c_[x, x[:, 0].round()]
    assert {library.read(rows).scale for rows in others} == {"standard"}
    assert library.read(x, scale="standard").scale == "standard"


def test_outside_sets_are_scored_against_the_known_rows(nusa):
    data, rng = blobs(), np.random.default_rng(0)
    near, far = rng.normal(1, 1.3, (40, 12)), rng.normal(1, 2, (30, 12))
    path = save_features("f.npz", data | {"outside_near_x": near})
    outside = "--outside", f"=far={save_features('far.npz', {'x': far})}"
    run = "run", "--features", path, "--methods", "knn,nusa", "--workers", 1, "--out", "run"
    refused(nusa(*run, *outside), "NAME=PATH")
    run += "--outside", "far=far.npz"
    assert nusa(*run)[0] == nusa(*run, "--known", "0,1")[0] == nusa("report", "run")[0] == 0
    table = pd.read_csv("run/outside.csv")
    assert " ".join(table.columns) == "known method seed set auroc aupr fpr95 tpr_at_5"
    table = table.query("method == 'knn'").set_index(["known", "set"])
    for known in ([0, 1], [0, 1, 2, 3, 4]):
        train, test = (data[f"{p}_x"][np.isin(data[f"{p}_y"], known)] for p in ("train", "test"))
        score = make_detector("knn").fit(train).outlier_score
        for name, rows in {"near": near, "far": far}.items():
            truth, scores = np.arange(len(test) + len(rows)) >= len(test), score(np.r_[test, rows])
            found = table.loc[" ".join(map(str, known)), name]
            assert found.auroc == pytest.approx(roc_auc_score(truth, scores))
            assert found.aupr == pytest.approx(average_precision_score(truth, scores))
    main = pd.read_csv("run/metrics.csv").query("method == 'knn'")
    assert main.n_test_unknown.tolist() == [102, 70]
    [alone] = study(save_features("g.npz", data), "alone", methods="knn", known=["0,1"]).values()
    assert main.auroc.iloc[0] == pytest.approx(alone.evaluation.metrics["auroc"])
    refused(nusa(*run[:-2]), "other outside sets")


def test_rows_with_the_outlier_label_are_an_outside_set(nusa):
    run = "run", "--methods", "knn", "--workers", 1, "--features"
    assert nusa(*run, saved(FRAME), "--outlier-label", "ash", "--out", "a")[0] == 0
    ash = FRAME.label == "ash"
    apart = saved(FRAME[~ash], "known.csv"), "--outside", "ash=" + saved(FRAME[ash], "ash.csv")
    assert nusa(*run, *apart, "--out", "b")[0] == 0
    assert Path("a/outside.csv").read_text() == Path("b/outside.csv").read_text()
    assert pd.read_csv("a/outside.csv").iloc[0, :4].tolist() == ["elm oak", "knn", 0, "ash"]


def test_an_outside_set_may_be_rows_in_memory():
    known, ash = (FRAME[(FRAME.label == "ash") == side] for side in (False, True))
    options = {"label": "label", "methods": "knn", "workers": 1}
    in_memory, on_disk = (
        compare(known, outside={"ash": rows}, **options) for rows in (ash, saved(ash))
    )
    pd.testing.assert_frame_equal(in_memory.outside, on_disk.outside)
    assert "only 32 known and 80 unknown rows" in in_memory.advice


def test_one_class(nusa):
    frame = trees(360)
    good, bad = (
        frame[(frame.label == "oak") == side].drop(columns="label") for side in (True, False)
    )
    data = "--features", saved(good), "--no-label"
    refused(nusa("fit", *data[:2], "--out", "m.safetensors"), "--label", "--no-label")
    refused(nusa("run", *data), "needs an outside set")
    status, out, _ = nusa("run", *data, "--outside", saved(bad, "bad.csv"), "--workers", 1)
    assert (status, "--no-label" in out, nusa("report")[0]) == (0, True, 0)
    assert nusa("fit", *data, "--out", "m.safetensors")[0] == 0
    assert predictions(nusa("predict", "m.safetensors", "bad.csv")).outlier.mean() > 0.95
    assert Model.fit(good).predict(trees(900, seed=1)[::3]).outlier.mean() < 0.12
