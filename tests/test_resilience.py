"""Runs in real processes that meet trouble: kills, Ctrl-C, a full disk and a locked file."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

from nusa_experiments.store.database import Store
from support import COMMAND, blobs, refused, restore_ctrl_c, save_features, stored, wait_until

# A detector that blocks on the one class split with 135 training samples, for as long as the
# folder $BLOCK_FOLDER exists. It leaves its process id there, so that a test can kill it.
BLOCKING_DETECTOR = """
import os, time
from pathlib import Path
from nusa import Detector

class Score(Detector):
    def fit(self, x, y):
        folder = Path(os.environ.get("BLOCK_FOLDER", "none"))
        if len(x) == 135 and folder.exists():
            (folder / str(os.getpid())).touch()
            while folder.exists():
                time.sleep(0.05)
        return self

    def outlier_score(self, x):
        return x[:, 0]
"""
BLOCK_FOLDER = Path("blocked")
RUN = ["run", "--features", "f.npz", "--n-known", "2", "--config", "c.yaml", "--out", "run"]
N_RESULTS = 40  # ten class splits and four methods


def read_metrics(folder="run"):
    return pd.read_csv(f"{folder}/metrics.csv").drop(columns="seconds")


@pytest.fixture
def expected_metrics(nusa):
    """Write the input files of `RUN`, and return its metrics when nothing goes wrong."""
    save_features("f.npz", blobs())
    Path("mine.py").write_text(BLOCKING_DETECTOR)
    Path("c.yaml").write_text(
        "methods: [nusa, lof, iforest, mine.py:Score]\nparameters: {iforest: {n_estimators: 5}}"
    )
    status, _, _ = nusa(*RUN, "--workers", 1, "--out", "undisturbed")
    assert status == 0
    return read_metrics("undisturbed")


@pytest.fixture
def start_process():
    """Yield a function that starts a process in which the detector blocks. Kill those left."""
    BLOCK_FOLDER.mkdir()
    environment = os.environ | {"BLOCK_FOLDER": str(BLOCK_FOLDER.resolve())}
    processes = []

    def start(*command, **options):
        options = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True} | options
        process = psutil.Popen(command, env=environment, start_new_session=True, **options)
        processes.append(process)
        return process

    yield start
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.kill()
        process.communicate()


def wait_for_blocked_process():
    id_files = wait_until(lambda: list(BLOCK_FOLDER.iterdir()))
    return psutil.Process(int(id_files[0].name))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_blocked_worker_and_unblock():
    worker = wait_for_blocked_process()
    worker.kill()
    wait_until(lambda: has_ended(worker))
    BLOCK_FOLDER.rename("unblocked")


def test_a_run_locks_its_folder_until_it_is_killed_and_then_resumes(
    nusa, expected_metrics, start_process
):
    run = start_process(*COMMAND, *RUN, "--workers", "2")
    wait_for_blocked_process()
    wait_until(lambda: stored("run"))
    refused(nusa(*RUN), "in use")
    report_status, _, _ = nusa("report", "run")
    assert report_status == 0

    workers = run.children(recursive=True)
    run.kill()
    wait_until(lambda: all(map(has_ended, workers)))
    n_stored = len(stored("run"))
    assert 0 < n_stored < N_RESULTS

    status, _, err = nusa(*RUN, "--workers", 1)
    assert status == 0
    assert f"{N_RESULTS - n_stored} of {N_RESULTS} results" in err
    pd.testing.assert_frame_equal(read_metrics(), expected_metrics)


def test_the_task_of_a_killed_local_worker_is_retried(expected_metrics, start_process):
    run = start_process(*COMMAND, *RUN, "--workers", "2")
    kill_blocked_worker_and_unblock()
    assert run.wait(timeout=120) == 0
    pd.testing.assert_frame_equal(read_metrics(), expected_metrics)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_stops_a_blocked_task_and_says_how_to_resume(
    nusa, expected_metrics, start_process, workers
):
    run = start_process(*COMMAND, *RUN, "--workers", workers, preexec_fn=restore_ctrl_c)
    blocked = wait_for_blocked_process()
    wait_until(lambda: stored("run"))
    os.killpg(run.pid, signal.SIGINT)
    _, err = run.communicate(timeout=60)
    assert run.returncode == 130
    assert "same command resumes" in err
    assert "Traceback" not in err
    assert has_ended(blocked)
    assert len(read_metrics()) == len(stored("run"))

    status, _, _ = nusa(*RUN, "--workers", 1)
    assert status == 0
    pd.testing.assert_frame_equal(read_metrics(), expected_metrics)


def test_a_dask_cluster_needs_no_input_files_and_survives_a_killed_worker(
    expected_metrics, start_process
):
    with closing(socket.create_server(("127.0.0.1", 0))) as server:
        _, free_port = server.getsockname()
    address = f"tcp://127.0.0.1:{free_port}"
    Path("elsewhere").mkdir()

    def start_dask(*arguments):
        local_only = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local_only]
        start_process(*command, cwd="elsewhere", stderr=subprocess.DEVNULL)

    start_dask("scheduler", "--port", str(free_port))
    for _ in range(2):
        start_dask("worker", address, "--nthreads", "1", "--no-nanny")
    run = start_process(*COMMAND, *RUN, "--scheduler", address)
    kill_blocked_worker_and_unblock()
    _, err = run.communicate(timeout=120)
    assert "Failed" not in err
    assert run.returncode == 0
    pd.testing.assert_frame_equal(read_metrics(), expected_metrics)


def test_compare_starts_workers_from_a_script_without_a_main_guard(features):
    Path("script.py").write_text(
        "import nusa_experiments\n"
        f"result = nusa_experiments.compare({features.name!r}, methods='knn,pca', workers=2)\n"
        "print(len(result.metrics), result.failures)"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "20 []\n"


def test_a_full_disk_keeps_the_committed_results(nusa, expected_metrics, monkeypatch):
    begin = Store.begin

    def begin_and_limit_size(store, *arguments):
        begin(store, *arguments)
        (n_pages,) = store.connection.execute("PRAGMA page_count").fetchone()
        # Past this limit SQLite raises SQLITE_FULL, as on a full disk.
        store.connection.execute(f"PRAGMA max_page_count = {n_pages + 4}")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "begin", begin_and_limit_size)
        refused(nusa(*RUN, "--workers", 1), "disk is full", "results so far are safe")
    with closing(sqlite3.connect("run/store.sqlite")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert 0 < len(stored("run")) < N_RESULTS

    status, _, _ = nusa(*RUN, "--workers", 1)
    assert status == 0
    pd.testing.assert_frame_equal(read_metrics(), expected_metrics)


def test_a_csv_file_that_is_open_elsewhere_is_named_and_nothing_is_lost(nusa, features):
    run = ["run", "--features", features, "--methods", "pca", "--workers", 1, "--out", "run"]
    nusa(*run, "--known", "0,1")
    path = Path("run/metrics.csv")
    before = path.read_bytes()
    with path.open():
        refused(nusa(*run, "--known", "0,2"), str(path), "close it there")
    assert path.read_bytes() == before

    _, _, err = nusa(*run, "--known", "0,2")
    assert "0 of 1 results to compute" in err
    assert len(read_metrics()) == 2
