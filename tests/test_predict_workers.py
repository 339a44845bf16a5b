"""`nusa predict` on several processes writes what one process writes, and stops as cleanly."""

import csv
import io
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from nusa import InputError, Model
from nusa.support import parallel_map
from support import mixed_trees, predictions, refused, restore_ctrl_c, wait_until

PREDICT = ("predict", "m.safetensors", "new.csv")
AWKWARD_TEXTS = ["plain", "a,b", 'say "hi"', "two\nlines", "", "nan", " =1+1"]


@pytest.fixture(autouse=True)
def many_batches(monkeypatch, trees_model_file):
    monkeypatch.setattr("nusa.io.cells.CELLS_PER_BATCH", 500)
    frame = mixed_trees(420, seed=3).astype({"a": object}).assign(note=AWKWARD_TEXTS * 60)
    frame.loc[[5, 300], "a"] = "unknown"
    frame.loc[200:230, "a"] = 1000
    frame.to_csv("new.csv", index=False)


@pytest.fixture
def started_workers(monkeypatch):
    """The number of workers that each pool was asked for."""
    counts = []
    start = parallel_map._Pool.start

    def counted_start(pool, n_workers):
        counts.append(n_workers)
        start(pool, n_workers)

    monkeypatch.setattr(parallel_map._Pool, "start", counted_start)
    return counts


def test_workers_change_neither_the_output_nor_the_messages(nusa, started_workers):
    flags = ("--why", "--carry", "note", "--false-alarm", 0.1)
    alone = nusa(*PREDICT, *flags, "--workers", 1)
    assert nusa(*PREDICT, *flags, "--workers", 3) == alone
    assert started_workers == [3]
    assert "2 samples could not be scored" in alone.stderr


def test_carried_text_comes_back_as_it_was_but_for_a_formula(nusa):
    rows = csv.DictReader(io.StringIO(nusa(*PREDICT, "--carry", "note").stdout))
    assert [row["note"] for row in rows] == [*AWKWARD_TEXTS[:-1], "'=1+1"] * 60


def test_a_bad_line_ends_the_output_at_the_same_row(nusa):
    with Path("new.csv").open("a") as file:
        file.write(",".join("x" * 40) + "\n")
    alone = nusa(*PREDICT, "--workers", 1)
    assert nusa(*PREDICT, "--workers", 2) == alone
    assert "has 40 cells" in alone.stderr
    assert alone.stdout.count("\n") > 300


@pytest.mark.parametrize(("n_cores", "expected"), [(1, []), (2, [2]), (64, [4])])
def test_the_available_cores_decide(nusa, started_workers, monkeypatch, n_cores, expected):
    monkeypatch.setattr("joblib.cpu_count", lambda: n_cores)
    nusa(*PREDICT)
    assert started_workers == expected


def test_a_small_table_starts_no_worker(nusa, started_workers):
    mixed_trees(60).to_csv("new.csv", index=False)
    assert len(predictions(nusa(*PREDICT, "--workers", 2))) == 60
    assert started_workers == []


def test_python_starts_no_worker_unless_asked(trees_model, started_workers):
    trees_model.predict("new.csv")
    assert started_workers == []


def test_no_workers_at_all_is_refused(nusa):
    refused(nusa(*PREDICT, "--workers", 0), "--workers must be a whole number")


def test_a_numpy_integer_is_a_number_of_workers(trees_model, started_workers):
    assert sum(map(len, trees_model.stream("new.csv", workers=np.int64(2)))) == 420
    assert started_workers == [2]


@pytest.mark.parametrize("workers", [0, 2.0, True, "all"])
def test_the_refusal_of_other_workers_names_auto(trees_model, workers):
    with pytest.raises(InputError, match=r"whole number.*auto"):
        trees_model.stream("new.csv", workers=workers)


def test_a_bad_line_before_the_workers_start_loses_no_row_above_it(trees_model, started_workers):
    mixed_trees(200).to_csv("new.csv", index=False)
    with Path("new.csv").open("a") as file:
        file.write(",".join("x" * 40) + "\n")
    sizes = {None: [], 2: []}
    for workers, batch_sizes in sizes.items():
        with pytest.raises(InputError, match="has 40 cells"):
            batch_sizes.extend(map(len, trees_model.stream("new.csv", workers=workers)))
    assert sizes[2] == sizes[None] != []
    assert started_workers == []


def test_a_model_that_has_been_used_can_be_sent_to_a_spawned_worker():
    model = Model.load("m.safetensors")
    before = model.predict("new.csv", why=True).to_frame()
    copy = pickle.loads(pickle.dumps(model))
    assert copy.predict("new.csv", why=True).to_frame().equals(before)


@pytest.mark.skipif(sys.platform == "win32", reason="no process groups")
@pytest.mark.parametrize("stop", ["Ctrl-C", "kill"])
def test_stopping_the_command_leaves_no_worker_and_no_traceback(stop):
    header, rows = mixed_trees(1000).to_csv(index=False).split("\n", 1)
    Path("new.csv").write_text(f"{header}\n{rows * 200}")
    command = [sys.executable, "-c", "from nusa_cli.main import main; main()", *PREDICT]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    group = {"start_new_session": True, "preexec_fn": restore_ctrl_c}
    with subprocess.Popen([*command, "--workers", "2"], **pipes, **group) as process:
        process.stdout.readline()  # the command cannot end, since the rest is not read yet
        workers = psutil.Process(process.pid).children()
        if stop == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate()
    assert len(workers) >= 2
    assert stderr == (b"" if stop == "kill" else b"Stopped. No file was changed.\n")
    wait_until(lambda: not any(map(is_alive, workers)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
