"""The SQLite store of a run folder: its schema, its migration, and damaged files."""

import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nusa import InputError
from nusa_experiments.evaluation.jobs import Job, Result
from nusa_experiments.evaluation.metrics import evaluate
from nusa_experiments.store.database import open_store
from nusa_experiments.store.loading import load_studies
from support import ROOT, V1, damaged, refused, stored, study

FORMAT_2_STORE = ROOT / "tests/fixtures/v2/run/store.sqlite"
STORE = Path("run/store.sqlite")


def query(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def schema(path):
    """Return the format version, the columns of each table, and the keys of the description."""
    tables = query(path, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {
        "format": query(path, "PRAGMA user_version"),
        "columns": {name: query(path, f"PRAGMA table_info({name})") for (name,) in tables},
        "description": query(path, "SELECT key FROM run ORDER BY key"),
    }


def first_format(path):
    [(value,)] = query(path, "SELECT value FROM run WHERE key = 'begun_in_format'")
    return json.loads(value)


@pytest.fixture
def format_1_run():
    """Copy a run folder of format 1 to "run", and return a command that extends it."""
    shutil.copytree(V1 / "table-run", "run")
    shutil.copy(V1 / "table.csv", ".")
    return shlex.split("run --features table.csv --label kind --unknown dog --workers 1 --out run")


def test_a_new_store_has_the_schema_of_format_2(features):
    study(features, methods="pca", known=["0,1"])
    assert schema(STORE) == schema(FORMAT_2_STORE)
    assert first_format(STORE) == 2


def test_reading_a_store_of_format_1_does_not_change_it(format_1_run):
    before = STORE.read_bytes()
    assert len(stored("run")) > 0
    assert STORE.read_bytes() == before


def test_a_refused_run_does_not_change_a_store_of_format_1(nusa, format_1_run):
    before = STORE.read_bytes()
    refused(nusa(*format_1_run, "--methods", "pca", "--engine", "reference"), "--engine fast")
    assert STORE.read_bytes() == before


def test_extending_a_store_of_format_1_migrates_it_and_keeps_its_defaults(nusa, format_1_run):
    for seed in (1, 2):  # the second run meets the migrated store
        status, _, err = nusa(*format_1_run, "--methods", "knn", "--seed", seed)
        assert status == 0
        assert "keeps the train/test split and the scaling" in err
        assert schema(STORE) == schema(FORMAT_2_STORE)
        assert first_format(STORE) == 1


def test_a_store_of_a_newer_format_is_refused(nusa, features):
    study(features, methods="pca", known=["0,1"])
    query(STORE, "PRAGMA user_version = 3")
    refused(nusa("report", "run"), "store format 3", "Upgrade")


@given(position=st.floats(0, 1), flip=st.sampled_from([0, 0, 1, 64, 255]))
def test_a_damaged_store_is_refused_or_gives_the_same_results(position, flip):
    def contents(folder):
        [loaded] = load_studies([folder])
        return loaded.description, [
            (result.job, result.evaluation.metrics, list(result.evaluation.roc))
            for result in loaded.results.values()
        ]

    Path("store.sqlite").write_bytes(damaged((V1 / "store.sqlite").read_bytes(), position, flip))
    try:
        found = contents(Path())
    except InputError as error:
        assert "store.sqlite" in str(error)
    else:
        assert found == contents(V1)


def test_the_confusion_counts_of_a_thousand_classes_are_compressed_without_loss():
    rng = np.random.default_rng(0)
    labels = np.arange(5000) % 1000
    known = tuple(range(700))
    evaluation = evaluate(rng.random(5000), rng.integers(700, size=5000), labels, known)
    job = Job(split=known, method="nusa", seed=0)
    with open_store(Path(), writable=True) as store:
        store.add([Result(job=job, evaluation=evaluation, engine="fast", seconds=0, scores=None)])
        [result] = store.results()
    np.testing.assert_array_equal(result.evaluation.confusion, evaluation.confusion)
    assert Path("store.sqlite").stat().st_size < evaluation.confusion.size / 2
