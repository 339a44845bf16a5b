"""By default a run begins on a thread, and starts processes only if much work is left."""

from pathlib import Path

import pandas as pd
import pytest
from numba.core import event

from nusa_experiments.evaluation import clock
from nusa_experiments.execution import workers
from support import blobs, save_features

RUN = ["run", "--features", "f.npz", "--n-known", 4]
N_SPLITS = 5
OWN_METHOD = """
from nusa import Detector

class Score(Detector):
    def fit(self, x, y):
        return self

    def outlier_score(self, x):
        return x[:, 0]
"""


@pytest.fixture
def process_tasks(monkeypatch):
    """The tasks that were sent to processes, of which two are affordable. They run on a thread."""
    tasks = []

    def submit(self, task):
        tasks.append(task)
        future = workers.ThreadWorker(self.context).submit(task)
        future.result()  # methods set global seeds, so two must not run at once
        return future

    save_features("f.npz", blobs())
    monkeypatch.setattr("nusa_experiments.execution.runner.affordable_workers", lambda context: 2)
    monkeypatch.setattr(workers.ProcessWorkers, "submit", submit)
    return tasks


def make_each_task_take(seconds, monkeypatch):
    """Replace the clock by one that moves only when a task has run."""
    finished = []
    run_task = workers.run_task

    def run_and_count(context, task):
        outcomes = run_task(context, task)
        finished.append(task)
        return outcomes

    monkeypatch.setattr(workers, "run_task", run_and_count)
    monkeypatch.setattr(workers, "cpu_seconds", lambda: seconds * len(finished))


def test_a_short_run_starts_no_process(nusa, process_tasks, monkeypatch):
    make_each_task_take(workers.MIN_SECONDS_FOR_PROCESSES / N_SPLITS, monkeypatch)
    assert nusa(*RUN, "--methods", "pca").status == 0
    assert process_tasks == []


def test_a_long_run_sends_all_but_its_first_task_to_processes(nusa, process_tasks, monkeypatch):
    make_each_task_take(workers.MIN_SECONDS_FOR_PROCESSES / 2, monkeypatch)
    assert nusa(*RUN, "--methods", "pca", "--out", "run").status == 0
    assert len(process_tasks) == N_SPLITS - 1
    assert len(pd.read_csv("run/metrics.csv")) == N_SPLITS


def test_workers_that_are_asked_for_start_at_once(nusa, process_tasks):
    assert nusa(*RUN, "--methods", "pca", "--workers", 2).status == 0
    assert len(process_tasks) == N_SPLITS


def test_a_method_of_the_users_own_is_sent_to_processes_at_once(nusa, process_tasks):
    Path("mine.py").write_text(OWN_METHOD)
    assert nusa(*RUN, "--methods", "mine.py:Score").status == 0
    assert len(process_tasks) == N_SPLITS


def test_the_clock_stands_still_while_numba_compiles():
    with event.trigger_event("numba:compiler_lock"):
        before = clock.cpu_seconds()
        sum(range(10**6))
        assert clock.cpu_seconds() == before
