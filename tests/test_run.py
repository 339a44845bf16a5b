"""The command `nusa run`, the function `compare`, and the feature files that they read."""

import doctest
import inspect
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nusa import InputError, read
from nusa.data.feature_files import read_features
from nusa.detectors.registry import PAPER_METHODS
from nusa.io.options import DataOptions
from nusa.settings.methods import SHORTLIST
from nusa.settings.paths import BUNDLED_FEATURES
from nusa.settings.settings import Experiment, Resources, Selection
from nusa_experiments import compare, comparison
from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.paper.cifar import CLASSES
from support import ROOT, STUDY_METHODS, blobs, damaged, refused, save_features, stored, study

KNN_ONLY = ["--methods", "knn", "--workers", "1"]


def test_run_ranks_the_twelve_methods_and_writes_their_metrics(nusa, features):
    smoke = ROOT / "configs/smoke.yaml"
    status, out, _ = nusa("run", "--features", features, "--known", "ant,2,dog", "--config", smoke)
    assert status == 0

    [folder] = Path("results/runs").glob("blobs-*")
    table = pd.read_csv(folder / "metrics.csv")
    assert " ".join(table.columns) == (
        "known n_known method seed auroc aupr fpr95 tpr_at_5 oscr accuracy n_test_known "
        "n_test_unknown engine seconds protocol head"
    )
    assert sorted(table.method) == sorted(PAPER_METHODS)
    assert set(table.method[table.accuracy.notna()]) == {"nusa", "plain"}
    assert set(table.known) == {"0 2 3"}
    assert set(table.n_test_known) == {90}
    assert set(table.n_test_unknown) == {65}

    lines = out.splitlines()
    first_ranked = lines[1].split()[0]
    assert first_ranked == table.method[table.auroc.idxmax()]
    assert max(len(line) for line in lines if "nusa fit" not in line) <= 80


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_no_score_depends_on_unknown_classes_or_on_other_held_out_samples(scale):
    data = blobs()
    options = {"methods": STUDY_METHODS, "scale": scale}
    before = study(save_features("a.npz", data), "a", known=["0,1,2"], **options)
    data["train_x"][data["train_y"] > 2] *= -3
    data["val_x"] += 5
    data["test_x"][-1] = 50
    after = study(save_features("b.npz", data), "b", known=["2,3,4", "0,1,2"], **options)
    for job, result in before.items():
        np.testing.assert_array_equal(result.scores[:-1], after[job].scores[:-1], job.method)


def test_a_second_run_computes_only_the_missing_results(nusa, features):
    def log_of(arguments):
        _, _, err = nusa("run", "--features", features, "--workers", 1, *arguments.split())
        return err

    assert "3 of 3 results" in log_of("--n-known 2 --first 3 --methods knn")
    assert "0 of 3 results" in log_of("--n-known 2 --first 3 --methods knn")
    assert "13 of 16 results" in log_of("--n-known 2 --first 4 --methods knn,pca --repeats 2")
    # --known keeps raw scores, which the stored result lacks.
    assert "1 of 1 results" in log_of("--known 0,1 --methods knn")
    assert "0 of 1 results" in log_of("--known 0,1 --methods knn")
    assert "1 of 2 results" in log_of("--n-known 2 --first 1 --methods knn,pca --redo pca")
    [folder] = Path("results/runs").iterdir()
    assert len(pd.read_csv(folder / "metrics.csv")) == 16


def test_scores_depend_on_the_seed_and_the_evaluation_split_but_not_on_other_seeds(features):
    def scores_by_seed(out, **options):
        results = study(features, out, methods="nusa", known=["0,1"], **options)
        return {job.seed: result.scores for job, result in results.items()}

    two_seeds = scores_by_seed("two", seed=5, repeats=2, evaluate_on="val")
    assert not np.allclose(two_seeds[5], two_seeds[6])
    one_seed = scores_by_seed("one", seed=6, evaluate_on="val")
    np.testing.assert_array_equal(two_seeds[6], one_seed[6])
    on_test_split = scores_by_seed("test", seed=6)
    assert not np.allclose(two_seeds[6], on_test_split[6])


def test_a_refused_run_names_its_cause_and_leaves_the_folder_unchanged(nusa, features):
    run = ["run", "--known", "0,1", "--out", "run", *KNN_ONLY, "--features"]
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


def test_other_features_are_blamed_on_the_file_only_within_one_release(nusa, monkeypatch):
    run = ["run", "--known", "0,1", *KNN_ONLY, "--features", save_features("f.npz", blobs())]
    nusa(*run, "--out", "recent")
    with monkeypatch.context() as patch:
        patch.setattr("nusa_experiments.config.description.__version__", "0.2.0")
        nusa(*run, "--out", "earlier")
    save_features("f.npz", blobs(seed=1))
    refused(nusa(*run, "--out", "recent"), "(the file has changed)")
    causes = "the file has changed, or nusa 0.2.0 read it differently"
    refused(nusa(*run, "--out", "earlier"), causes, "--numbers", "--out")


def test_redo_with_new_hyperparameters_discards_every_old_result_of_that_method(features):
    study(features, methods="knn,pca", n_known=2)
    parameters = {"knn": {"n_neighbors": 3}}
    results = study(features, redo=["knn"], methods="knn", known=["0,1"], parameters=parameters)
    assert [job for job in results if job.method == "knn"] == [Job((0, 1), "knn", 0)]
    assert sum(job.method == "pca" for job in results) == 10


def test_the_protocol_says_whether_the_backbone_saw_the_unknown_classes():
    data = blobs() | {"meta": json.dumps({"backbone_classes": [0, "bee", 2]})}
    study(save_features("f.npz", data), methods="pca", known=["0,1,2", "0,1"])
    protocols = pd.read_csv("run/metrics.csv").set_index("known").protocol
    assert list(protocols.items()) == [("0 1", "seen"), ("0 1 2", "unseen")]


def test_a_network_without_any_null_space_is_refused_with_advice(nusa):
    path = save_features("f.npz", blobs(columns=3))
    Path("c.yaml").write_text("parameters: {nusa: {hidden: 3}}")
    outcome = nusa(
        "run", "--features", path, "--known", "0,1,2", "--config", "c.yaml", "--methods", "nusa"
    )
    refused(outcome, "null space", "hidden")


def test_an_unsuitable_method_of_a_set_is_skipped(nusa):
    two_classes = save_features("f.npz", blobs(classes=2))
    status, _, err = nusa("run", "--features", two_classes, "--workers", 1, "--out", "run")
    assert status == 0
    assert "Skipped energy. Its network needs two" in err
    assert {job.method for job in stored("run")} == set(SHORTLIST) - {"nusa", "vim", "energy"}


def test_an_unsuitable_method_that_was_named_fails_and_the_others_run(nusa):
    two_classes = save_features("f.npz", blobs(classes=2))
    run = ["run", "--features", two_classes, "--workers", 1, "--out", "run"]
    refused(nusa(*run, "--methods", "knn,energy"), "two or more known")
    assert [job.split for job in stored("run")] == [(0,), (1,)]


@pytest.mark.parametrize(("is_cifar", "expected"), [(False, SHORTLIST), (True, PAPER_METHODS)])
def test_the_default_methods_are_the_papers_only_for_cifar(is_cifar, expected):
    data = blobs(classes=10, rows=(9, 1, 2))
    if is_cifar:
        data["classes"] = np.array(CLASSES)
    results = study(save_features("f.npz", data), n_unknown=1, first=1)
    assert sorted(job.method for job in results) == sorted(expected)


def test_duplicates_of_training_samples_are_not_evaluated(nusa):
    data = blobs()
    expected = study(save_features("a.npz", data), methods="knn", known=["0,1"])
    data["test_x"] = np.concatenate([data["test_x"], data["train_x"][:7]])
    data["test_y"] = np.concatenate([data["test_y"], data["train_y"][:7]])
    path = save_features("b.npz", data)
    _, _, err = nusa("run", "--features", path, "--known", "0,1", "--out", "b", *KNN_ONLY)
    assert "7 of the 162 test samples are copies" in err
    [(job, result)] = stored("b").items()
    np.testing.assert_array_equal(result.scores, expected[job].scores)


def test_the_bundled_features_are_the_default_and_name_their_source(nusa):
    shapes = {name: split.x.shape for name, split in read_features(BUNDLED_FEATURES).parts.items()}
    assert shapes == {"train": (47500, 64), "val": (2500, 64), "test": (10000, 64)}
    status, _, err = nusa("run", "--known", "cat,dog", "--methods", "cosine-mean")
    assert status == 0
    assert "bundled (CIFAR-10)" in err


def test_compare_takes_every_setting_of_a_run_with_its_default():
    parameters = inspect.signature(compare).parameters
    fields = {
        name: field
        for group in (DataOptions, Selection, Experiment, Resources)
        for name, field in group.model_fields.items()
    }
    assert set(parameters) == {"data", "labels", "out", "redo", "overwrite", *fields}
    for name, field in fields.items():
        assert parameters[name].default in (None, field.default), name


def test_compare_documents_every_parameter_in_order():
    documented = re.findall(r"(?m)^(\w+) : ", inspect.getdoc(compare))
    assert documented == list(inspect.signature(compare).parameters)


def test_the_example_of_compare_runs():
    outcome = doctest.testmod(comparison)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_compare_suggests_the_right_keyword(features):
    with pytest.raises(InputError, match="Did you mean 'methods'"):
        compare(features, method="knn")


def test_compare_keeps_the_scale_of_a_dataset_unless_it_is_given(features):
    def auroc(data, **options):
        result = compare(data, methods="knn", known=[0, 1], workers=1, **options)
        return result.ranking.auroc["knn"]

    standardised = read(features, scale="standard")
    assert auroc(standardised) == auroc(features, scale="standard")
    assert auroc(standardised, scale="auto") == auroc(features)
    assert auroc(standardised) != auroc(features)


def test_an_unused_array_of_a_feature_file_is_named(nusa):
    data = blobs()
    path = save_features("f.npz", data | {"valid_x": data["val_x"]})
    _, _, err = nusa("run", "--features", path, "--known", "0,1", *KNN_ONLY)
    assert "not used: valid_x" in err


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
        ("test_y", lambda y: y.clip(0, 3), "no test samples of class 'eel'"),
        ("classes", lambda names: names[:2], "own name"),
        ("meta", lambda _: "{", "meta is not valid"),
        ("meta", lambda _: '{"scale": "unit"}', "meta scale"),
    ],
)
def test_a_bad_feature_file_is_refused_before_anything_is_written(nusa, name, change, message):
    data = blobs()
    array = data.pop(name)
    if change is not None:
        data[name] = change(array)
    refused(nusa("run", "--features", save_features("f.npz", data), "--known", "0,1"), message)
    assert not Path("results").exists()


def test_an_array_with_an_absurd_shape_is_refused_before_it_is_allocated():
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**4)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile("f.npz", "w") as archive:
        archive.writestr("train_x.npy", header.getvalue())
        archive.writestr("train_y.npy", b"")
    with pytest.raises(InputError, match="claims the shape"):
        read_features(Path("f.npz"))


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, ">f4"])
def test_features_of_any_dtype_give_the_scores_of_float64(dtype):
    narrow = blobs()
    wide = blobs()
    for name in ("train_x", "val_x", "test_x"):
        narrow[name] = np.abs(narrow[name] * 9).astype(dtype)
        wide[name] = narrow[name].astype(np.float64)
    options = {"methods": "knn,lof,abod,pca,nusa", "known": ["0,1"]}
    found = study(save_features("narrow.npz", narrow), "narrow", **options)
    expected = study(save_features("wide.npz", wide), "wide", **options)
    for job, result in expected.items():
        np.testing.assert_array_equal(found[job].scores, result.scores)


@given(position=st.floats(0, 1), flip=st.sampled_from([0, 0, 1, 64, 255]))
def test_a_damaged_feature_file_is_refused_or_gives_the_same_data(position, flip):
    intact = save_features("f.npz", blobs(columns=2, rows=(3, 2, 2)))
    Path("g.npz").write_bytes(damaged(intact.read_bytes(), position, flip))
    try:
        dataset = read_features(Path("g.npz"))
    except InputError as error:
        assert "g.npz" in str(error)
    else:
        assert dataset.fingerprint() == read_features(intact).fingerprint()
