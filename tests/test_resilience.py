"""Real processes: workers, a Dask cluster, kills, Ctrl-C and a full disk."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from nusa_experiments.evaluation.jobs import Job, Result
from nusa_experiments.evaluation.metrics import evaluate
from nusa_experiments.store.database import Store, open_store
from support import COMMAND, blobs, refused, save_features, stored, wait_until

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

# On the split with 135 training rows it notes its process, then waits while the gate is shut.
GATED = """
import os, time
from pathlib import Path
from nusa import Detector

class Score(Detector):
    def fit(self, x, y):
        gate = Path(os.environ.get("GATE", "none"))
        if len(x) == 135 and gate.exists():
            (gate / str(os.getpid())).touch()
            while gate.exists():
                time.sleep(0.05)
        return self

    def outlier_score(self, x):
        return x[:, 0]
"""
RUN = ["run", "--features", "f.npz", "--n-known", "2", "--config", "c.yaml", "--out", "run"]


def metrics(folder="run"):
    return pd.read_csv(f"{folder}/metrics.csv").drop(columns="seconds")


@pytest.fixture
def undisturbed(nusa):
    save_features("f.npz", blobs())
    Path("gated.py").write_text(GATED)
    Path("c.yaml").write_text(
        "methods: [nusa, lof, iforest, gated.py:Score]\nparameters: {iforest: {n_estimators: 5}}"
    )
    assert nusa(*RUN, "--workers", 1, "--out", "whole")[0] == 0
    return metrics("whole")


@pytest.fixture
def start(tmp_path):
    """Starts processes behind a shut gate, and ends those that are left."""
    started = []
    Path("gate").mkdir()

    def launch(*words, **options):
        environment = os.environ | {"GATE": str(tmp_path / "gate")}
        options = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True} | options
        started.append(psutil.Popen(words, env=environment, start_new_session=True, **options))
        return started[-1]

    yield launch
    for process in started:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.kill()
        process.communicate()


def process_at_the_gate():
    return psutil.Process(int(wait_until(lambda: list(Path("gate").iterdir()))[0].name))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_the_worker_at_the_gate():
    worker = process_at_the_gate()
    worker.kill()
    wait_until(lambda: has_ended(worker))
    Path("gate").rename("open")


def test_a_folder_in_use_then_its_driver_killed(nusa, undisturbed, start):
    driver = start(*COMMAND, *RUN, "--workers", "2")
    process_at_the_gate()
    wait_until(lambda: stored("run"))
    refused(nusa(*RUN), "in use")
    assert nusa("report", "run")[0] == 0
    workers = driver.children(recursive=True)
    driver.kill()
    wait_until(lambda: all(map(has_ended, workers)))
    kept = len(stored("run"))
    status, _, err = nusa(*RUN, "--workers", 1)
    assert (status, 0 < kept < 40) == (0, True)
    assert f"{40 - kept} of 40 results" in err
    pd.testing.assert_frame_equal(metrics(), undisturbed)


def test_a_local_worker_killed_mid_task(undisturbed, start):
    driver = start(*COMMAND, *RUN, "--workers", "2")
    kill_the_worker_at_the_gate()
    assert driver.wait(120) == 0
    pd.testing.assert_frame_equal(metrics(), undisturbed)


@posix
@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_stops_a_stuck_task_and_says_how_to_resume(nusa, undisturbed, start, workers):
    def restore_ctrl_c():  # a shell's background jobs ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    driver = start(*COMMAND, *RUN, "--workers", workers, preexec_fn=restore_ctrl_c)
    stuck = process_at_the_gate()
    wait_until(lambda: stored("run"))
    os.killpg(driver.pid, signal.SIGINT)
    err = driver.communicate(timeout=60)[1]
    assert driver.returncode == 130
    assert "same command resumes" in err
    assert "Traceback" not in err
    assert has_ended(stuck)
    assert len(metrics()) == len(stored("run"))
    assert nusa(*RUN, "--workers", 1)[0] == 0
    pd.testing.assert_frame_equal(metrics(), undisturbed)


def test_a_dask_cluster_without_the_drivers_files_survives_a_killed_worker(undisturbed, start):
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    Path("elsewhere").mkdir()
    quiet = {"cwd": "elsewhere", "stderr": subprocess.DEVNULL}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    start(*dask, "scheduler", "--port", str(port), *local, **quiet)
    for _ in range(2):
        start(*dask, "worker", address, "--nthreads", "1", "--no-nanny", *local, **quiet)
    driver = start(*COMMAND, *RUN, "--scheduler", address)
    kill_the_worker_at_the_gate()
    assert (driver.communicate(timeout=120)[1].count("Failed"), driver.returncode) == (0, 0)
    pd.testing.assert_frame_equal(metrics(), undisturbed)


def test_compare_starts_workers_from_a_script_without_a_main_guard(features):
    Path("script.py").write_text(
        "import nusa_experiments\n"
        f"study = nusa_experiments.compare({features.name!r}, methods='knn,pca', workers=2)\n"
        "print(len(study.metrics), study.failures)"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "20 []\n"


def test_a_full_disk_keeps_what_was_committed(nusa, undisturbed, monkeypatch):
    begin = Store.begin

    def with_little_room(store, *arguments):
        begin(store, *arguments)
        pages = store.db.execute("PRAGMA page_count").fetchone()[0]
        store.db.execute(f"PRAGMA max_page_count = {pages + 4}")  # SQLite's own SQLITE_FULL

    with monkeypatch.context() as patch:
        patch.setattr(Store, "begin", with_little_room)
        refused(nusa(*RUN, "--workers", 1), "disk is full", "results so far are safe")
    with closing(sqlite3.connect("run/store.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert 0 < len(stored("run")) < 40
    assert nusa(*RUN, "--workers", 1)[0] == 0
    pd.testing.assert_frame_equal(metrics(), undisturbed)


def test_a_file_that_another_program_holds_open_is_named_and_nothing_is_lost(nusa, features):
    run = "run", "--features", features, "--methods", "pca", "--workers", 1, "--out", "run"
    nusa(*run, "--known", "0,1")
    before = (table := Path("run/metrics.csv")).read_bytes()
    with table.open():
        refused(nusa(*run, "--known", "0,2"), str(table), "close it there")
    assert table.read_bytes() == before
    assert "0 of 1 results to compute" in nusa(*run, "--known", "0,2")[2]
    assert len(table.read_text().splitlines()) == 3


def test_a_split_of_a_thousand_classes_takes_little_room_and_comes_back_whole():
    rng, labels, known = np.random.default_rng(0), np.arange(5000) % 1000, tuple(range(700))
    evaluation = evaluate(rng.random(5000), rng.integers(700, size=5000), labels, known)
    with open_store(Path(), create=True) as store:
        store.begin({}, {}, [])
        store.add([Result(Job(known, "nusa", 0), evaluation, "fast", 0, None)])
        [result] = store.results()
    np.testing.assert_array_equal(result.evaluation.confusion, evaluation.confusion)
    assert Path("store.sqlite").stat().st_size < evaluation.confusion.size / 2
