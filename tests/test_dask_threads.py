"""Dask workers with several threads, which would share the global random seeds."""

from pathlib import Path

import pytest
from distributed import LocalCluster

from nusa import InputError
from nusa.settings.settings import load_settings
from nusa.support.logger import ProgressLogger
from nusa_experiments.execution.launch import run_settings
from support import stored

# Each fit waits a moment for another to start beside it, and fails if one does.
USER_FILE = """
import threading
from nusa import Detector

PAIR = threading.Barrier(2)

class Alone(Detector):
    def fit(self, x, y):
        try:
            PAIR.wait(timeout=0.3)
        except threading.BrokenBarrierError:
            PAIR.reset()
            return self
        raise RuntimeError("two methods ran at once in one process")

    def outlier_score(self, x):
        return x[:, 0]
"""


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with LocalCluster(n_workers=0, threads_per_worker=3, processes=False, **options) as cluster:
        yield cluster


def run(features, cluster, logger):
    Path("mine.py").write_text(USER_FILE)
    options = {"methods": "./mine.py:Alone", "known": ["0,1"], "repeats": 3}
    settings = load_settings(features=str(features), scheduler=cluster.scheduler_address, **options)
    return run_settings(settings, Path("run"), (), logger)


def test_the_threads_of_a_worker_that_joins_late_take_turns(features, cluster):
    class StartsWorker(ProgressLogger):
        def warning(self, message):
            if message.startswith("Dask workers so far: 0"):
                cluster.scale(1)

    result = run(features, cluster, StartsWorker())
    assert result.failures == []
    assert len(stored("run")) == 3


def test_a_worker_with_several_threads_is_refused_at_the_start(features, cluster):
    cluster.scale(1)
    cluster.wait_for_workers(1)
    with pytest.raises(InputError, match="--nthreads 1"):
        run(features, cluster, ProgressLogger())
