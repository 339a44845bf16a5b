"""The run command, its folder and its feature files."""

import io
import json
import sqlite3
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nusa import InputError
from nusa.data.feature_files import read_features
from nusa.detectors.registry import PAPER_METHODS
from nusa.settings.methods import SHORTLIST
from nusa.settings.paths import BUNDLED_FEATURES
from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.paper.cifar import CLASSES
from nusa_experiments.store.loading import load_studies
from support import ROOT, STUDY_METHODS, blobs, damaged, refused, save_features, stored, study

KNN = ["--methods", "knn", "--workers", "1"]


def test_run_ranks_the_twelve_methods_and_writes_their_metrics(nusa, features):
    smoke = ROOT / "configs/smoke.yaml"
    status, out, _ = nusa("run", "--features", features, "--known", "ant,2,dog", "--config", smoke)
    [folder] = Path("results/runs").glob("blobs-*")
    table = pd.read_csv(folder / "metrics.csv")
    assert status == 0
    assert " ".join(table.columns) == (
        "known n_known method seed auroc aupr fpr95 tpr_at_5 oscr accuracy n_test_known "
        "n_test_unknown engine seconds protocol"
    )
    assert sorted(table.method) == sorted(PAPER_METHODS)
    assert set(table.method[table.accuracy.notna()]) == {"nusa", "plain"}
    first = table.iloc[0]
    assert (first.known, first.n_test_known, first.n_test_unknown) == ("0 2 3", 90, 65)
    assert out.splitlines()[1].split()[0] == table.method[table.auroc.idxmax()]
    assert max(len(line) for line in out.splitlines() if "nusa fit" not in line) <= 80


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_unknown_classes_training_rows_and_other_test_rows_change_no_score(scale):
    data = blobs()
    flags = {"methods": STUDY_METHODS, "scale": scale}
    before = study(save_features("a.npz", data), "a", known=["0,1,2"], **flags)
    data["train_x"][data["train_y"] > 2] *= -3
    data["val_x"] += 5
    data["test_x"][-1] = 50
    after = study(save_features("b.npz", data), "b", known=["2,3,4", "0,1,2"], **flags)
    for job, result in before.items():
        np.testing.assert_array_equal(result.scores[:-1], after[job].scores[:-1], job.method)


def test_a_second_run_computes_only_what_is_missing(nusa, features):
    def run(*words):
        return nusa("run", "--features", features, "--workers", 1, *words)[2]

    assert "3 of 3 results" in run("--n-known", 2, "--first", 3, "--methods", "knn")
    assert "0 of 3 results" in run("--n-known", 2, "--first", 3, "--methods", "knn")
    assert "13 of 16" in run("--n-known", 2, "--first", 4, "--methods", "knn,pca", "--repeats", 2)
    assert "1 of 1 results" in run("--known", "0,1", "--methods", "knn")  # it lacked raw scores
    assert "0 of 1 results" in run("--known", "0,1", "--methods", "knn")
    assert "1 of 2 results" in run(
        "--n-known", 2, "--first", 1, "--methods", "knn,pca", "--redo", "pca"
    )
    [folder] = Path("results/runs").iterdir()
    assert len(pd.read_csv(folder / "metrics.csv")) == 16


def test_seeds_and_validation_rows(features):
    results = study(features, methods="nusa", known=["0,1"], seed=5, repeats=2, evaluate_on="val")
    alone = study(features, "alone", methods="nusa", known=["0,1"], seed=6, evaluate_on="val")
    first, second = (results[Job((0, 1), "nusa", seed)].scores for seed in (5, 6))
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(second, alone[Job((0, 1), "nusa", 6)].scores)
    on_test = study(features, "test", methods="nusa", known=["0,1"], seed=6)
    assert not np.allclose(second, on_test[Job((0, 1), "nusa", 6)].scores)


def test_a_folder_refuses_another_experiment_and_names_the_difference(nusa, features):
    run = ["run", "--known", "0,1", "--out", "run", *KNN, "--features"]
    nusa(*run, features)
    before = Path("run/store.sqlite").read_bytes()
    Path("k.yaml").write_text("parameters: {knn: {n_neighbors: 3}}")
    refused(nusa(*run, features, "--scale", "standard"), "--scale none, not standard")
    refused(nusa(*run, features, "--engine", "reference"), "--engine fast")
    refused(nusa(*run, features, "--evaluate-on", "val"), "--evaluate-on test")
    refused(nusa(*run, features, "--config", "k.yaml"), "n_neighbors 5, not 3", "--redo knn")
    refused(nusa(*run, save_features("new.npz", blobs(seed=1))), "other features", "new.npz")
    refused(nusa(*run, features, "--methods", "knm"), "Did you mean 'knn'")
    refused(nusa(*run, features, "--methods", "knn-ratio"), "nusa fit")
    refused(nusa(*run, features, "--redo", "lof"), "not among")
    refused(nusa(*run, features, "--device", "cuda:99"), "not available")
    assert Path("run/store.sqlite").read_bytes() == before


def test_redo_with_a_new_setting_drops_every_old_result_of_that_method(features):
    study(features, methods="knn,pca", n_known=2)
    flags = {"methods": "knn", "known": ["0,1"], "parameters": {"knn": {"n_neighbors": 3}}}
    methods = [job.method for job in study(features, redo=["knn"], **flags)]
    assert (methods.count("knn"), methods.count("pca")) == (1, 10)


def test_results_carry_what_the_backbone_saw():
    data = blobs() | {"meta": json.dumps({"backbone_classes": [0, "bee", 2]})}
    study(save_features("f.npz", data), methods="pca", known=["0,1,2", "0,1"])
    assert pd.read_csv("run/metrics.csv").protocol.tolist() == ["seen", "unseen"]


def test_a_network_without_any_null_space_is_refused_with_advice(nusa):
    path = save_features("f.npz", blobs(columns=3))
    Path("c.yaml").write_text("parameters: {nusa: {hidden: 3}}")
    outcome = nusa(
        "run", "--features", path, "--known", "0,1,2", "--config", "c.yaml", "--methods", "nusa"
    )
    refused(outcome, "null space", "hidden")


def test_a_method_that_cannot_suit_is_skipped_and_a_failure_only_if_named(nusa):
    run = "run", "--features", save_features("f.npz", blobs(classes=2)), "--workers", 1
    status, _, err = nusa(*run, "--out", "run")
    assert (status, "Skipped energy. Its network needs two" in err) == (0, True)
    assert {job.method for job in stored("run")} == set(SHORTLIST) - {"nusa", "vim", "energy"}
    refused(nusa(*run, "--methods", "knn,energy", "--out", "named"), "two or more known")
    assert [job.split for job in stored("named")] == [(0,), (1,)]


def test_the_default_methods_follow_the_data():
    def methods(arrays, out):
        return [
            job.method for job in study(save_features("f.npz", arrays), out, n_unknown=1, first=1)
        ]

    data = blobs(classes=10, rows=(9, 1, 2))
    assert sorted(methods(data, "a")) == sorted(SHORTLIST)
    assert sorted(methods(data | {"classes": np.array(CLASSES)}, "b")) == sorted(PAPER_METHODS)


def test_copies_of_training_rows_are_not_evaluated_and_unknown_arrays_are_named(nusa):
    data = blobs()
    clean = study(save_features("a.npz", data), methods="knn", known=["0,1"])
    more = {f"test_{a}": np.concatenate([data[f"test_{a}"], data[f"train_{a}"][:7]]) for a in "xy"}
    path = save_features("b.npz", data | more | {"valid_x": data["val_x"]})
    err = nusa("run", "--features", path, "--known", "0,1", "--out", "b", *KNN)[2]
    assert "7 of the 162 test rows are copies" in err
    assert "not used: valid_x" in err
    for job, result in stored("b").items():
        np.testing.assert_array_equal(result.scores, clean[job].scores)


def with_nan(x):
    x[3, 2] = np.nan
    return x


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train_x", with_nan, "train_x[3, 2] is nan"),
        ("test_x", lambda x: x * np.inf, "finite"),
        ("test_x", lambda x: x[:, 1:], "11 columns"),
        ("train_y", lambda y: y[1:], "shape"),
        ("train_y", lambda y: y + 0.5, "whole numbers"),
        ("train_x", lambda x: x.astype(object), "pickled"),
        ("train_x", lambda x: x[:, 0], "rows and columns"),
        ("test_y", None, "no array test_y"),
        ("test_y", lambda y: y.clip(0, 3), "no test rows of class 'eel'"),
        ("classes", lambda names: names[:2], "own name"),
        ("meta", lambda _: "{", "meta is not valid"),
        ("meta", lambda _: '{"scale": "unit"}', "meta scale"),
    ],
)
def test_bad_feature_files(nusa, name, change, message):
    data = blobs()
    array = data.pop(name)
    path = save_features("f.npz", data | ({name: change(array)} if change else {}))
    refused(nusa("run", "--features", path, "--known", "0,1"), message)
    assert not Path("results").exists()


def test_an_array_that_claims_an_absurd_size_is_refused_unallocated():
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**4)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile("f.npz", "w") as archive:
        archive.writestr("train_x.npy", header.getvalue())
        archive.writestr("train_y.npy", b"")
    with pytest.raises(InputError, match="claims the shape"):
        read_features(Path("f.npz"))


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, ">f4"])
def test_any_numeric_type_gives_the_float64_result(dtype):
    data = blobs()
    stored_as = {k: np.abs(v * 9).astype(dtype) if k.endswith("_x") else v for k, v in data.items()}
    wide = {k: v.astype(float) if k.endswith("_x") else v for k, v in stored_as.items()}
    flags = {"methods": "knn,lof,abod,pca,nusa", "known": ["0,1"]}
    first = study(save_features("a.npz", stored_as), "a", **flags)
    for job, result in study(save_features("b.npz", wide), "b", **flags).items():
        np.testing.assert_array_equal(result.scores, first[job].scores)


DAMAGE = given(position=st.floats(0, 1), flip=st.sampled_from([0, 0, 1, 64, 255]))


@DAMAGE
def test_a_damaged_feature_file_is_refused_or_unchanged(position, flip):
    whole = save_features("f.npz", blobs(columns=2, rows=(3, 2, 2)))
    Path("g.npz").write_bytes(damaged(whole.read_bytes(), position, flip))
    try:
        dataset = read_features(Path("g.npz"))
    except InputError as error:
        assert "g.npz" in str(error)
    else:
        assert dataset.fingerprint() == read_features(whole).fingerprint()


@DAMAGE
def test_a_damaged_store_is_refused_or_unchanged(position, flip):
    def summary(folder):
        [study] = load_studies([folder])
        results = study.results.values()
        return study.description, [
            (r.job, r.evaluation.metrics, list(r.evaluation.roc)) for r in results
        ]

    whole = ROOT / "tests/fixtures/v1"
    Path("store.sqlite").write_bytes(damaged((whole / "store.sqlite").read_bytes(), position, flip))
    try:
        found = summary(Path())
    except InputError as error:
        assert "store.sqlite" in str(error)
    else:
        assert found == summary(whole)


def test_a_newer_store_is_refused_by_name(nusa, features):
    study(features, methods="pca", known=["0,1"])
    db = sqlite3.connect("run/store.sqlite")
    db.execute("PRAGMA user_version = 3")
    db.close()
    refused(nusa("report", "run"), "store format 3", "Upgrade")


def test_the_bundled_features_are_the_default_and_say_where_they_come_from(nusa):
    dataset = read_features(BUNDLED_FEATURES)
    assert [part.x.shape for part in dataset.parts.values()] == [
        (47500, 64),
        (2500, 64),
        (10000, 64),
    ]
    status, _, err = nusa("run", "--known", "cat,dog", "--methods", "cosine-mean")
    assert status == 0
    assert "bundled (CIFAR-10)" in err


OWN_METHODS = """
import numpy as np
from pyod.models.knn import KNN
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from nusa import Detector

class Score(Detector):
    def fit(self, x, y):
        self.mean = x.mean(0)
        return self

    def outlier_score(self, x):
        return SIGN * np.linalg.norm(x - self.mean, axis=1)

SIGN = 1
local = LocalOutlierFactor()
piped = make_pipeline(FunctionTransformer(), make_pipeline(KNN()))
piped_local = make_pipeline(FunctionTransformer(), local)
"""


def test_a_users_method_is_known_by_its_source(features):
    Path("mine.py").write_text(OWN_METHODS)
    study(features, methods="./mine.py:Score", known=["0,1"])
    Path("mine.py").write_text(OWN_METHODS.replace("SIGN = 1", "SIGN = -1"))
    old, new = study(features, methods="./mine.py:Score", known=["0,1"]).values()
    assert old.job.method != new.job.method
    np.testing.assert_array_equal(old.scores, -new.scores)


def test_pyod_and_scikit_learn_detectors_get_our_sign(features):
    Path("mine.py").write_text(OWN_METHODS)
    results = study(
        features,
        methods="mine.py:KNN,mine.py:local,mine.py:piped,mine.py:piped_local,knn,lof",
        known=["0,1"],
    )
    scores = {job.method.split("@")[0]: result.scores for job, result in results.items()}
    np.testing.assert_allclose(scores["KNN"], scores["knn"])
    np.testing.assert_allclose(scores["local"], scores["lof"])
    np.testing.assert_allclose(scores["piped"], scores["knn"])
    np.testing.assert_allclose(scores["piped_local"], scores["lof"])


@pytest.mark.parametrize(
    ("name", "message"),
    [("no.py:X", "no file"), ("mine.py:Nope", "Nope"), ("mine.py:SIGN", "not a nusa.Detector")],
)
def test_a_bad_method_file(nusa, features, name, message):
    Path("mine.py").write_text(OWN_METHODS)
    refused(nusa("run", "--features", features, "--known", "0,1", "--methods", name), message)


@pytest.mark.parametrize("fault", ["1 / 0", "np.nan", "__import__('sys').exit(0)"])
def test_a_failure_is_named_never_stored_and_retried(nusa, features, fault):
    bad = f"(1 if self.n != 123 or not __import__('os').path.exists('broken') else {fault})"
    code = OWN_METHODS.replace("return SIGN", f"return {bad}")
    Path("mine.py").write_text(code.replace("self.mean = ", "self.n, self.mean = len(x), "))
    Path("broken").touch()
    run = ["run", "--features", features, "--n-known", 2, "--out", "run", "--workers", 1]
    run += ["--methods", "./mine.py:Score,pca"]
    status, _, err = nusa(*run)
    assert (status, len(stored("run"))) == (1, 19)
    assert "Failed: Score@" in err
    nusa("report", "run")
    assert "on 0 1, seed 0" in Path("run/report.html").read_text(encoding="utf-8")
    Path("broken").unlink()
    status, _, err = nusa(*run)
    assert (status, len(stored("run"))) == (0, 20)
    assert "1 of 20 results" in err
