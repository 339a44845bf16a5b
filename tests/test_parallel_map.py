"""`parallel_map` gives what `map` gives, whatever happens to its workers."""

import multiprocessing
import os
import signal
import time
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from nusa.support.parallel_map import MAX_PENDING_PER_WORKER, parallel_map
from nusa.support.processes import can_fork

NEEDS_FORK = pytest.mark.skipif(not can_fork(), reason="spawned workers start too late for it")
MAX_ITEMS = 10_000  # a spawned worker has started long before this many


def with_process_id(item):
    time.sleep(0.01 if item % 3 == 0 else 0)  # so that the results arrive out of order
    return item, os.getpid()


def fail_at(bad_item, item):
    if item == bad_item:
        raise KeyError(item)
    return item


def die_at(fatal_items, parent_id, item):
    if item in fatal_items and os.getpid() != parent_id:
        os.kill(os.getpid(), signal.SIGTERM)
    return item


def count_blas_threads(_):
    np.ones((2, 2)) @ np.ones((2, 2))
    return max((pool["num_threads"] for pool in threadpool_info()), default=1)


@pytest.mark.parametrize("forks", [pytest.param(True, marks=NEEDS_FORK), False])
def test_two_workers_compute_results_that_come_in_order(forks, monkeypatch):
    monkeypatch.setattr("nusa.support.parallel_map.can_fork", lambda: forks)
    workers = set()
    items = (item for item in range(MAX_ITEMS) if len(workers) < 2 or item < 20)
    results = []
    for result, process_id in parallel_map(with_process_id, items, n_workers=2):
        results.append(result)
        workers |= {process_id} - {os.getpid()}
    assert len(workers) == 2
    assert results == list(range(len(results)))


def test_only_a_few_items_are_read_ahead():
    items = count()
    list(islice(parallel_map(with_process_id, items, n_workers=2), 10))
    assert next(items) <= 10 + 2 * MAX_PENDING_PER_WORKER


def test_an_error_comes_after_the_results_before_it_and_workers_print_nothing(capfd):
    results = []
    with pytest.raises(KeyError, match="7"):
        results.extend(parallel_map(partial(fail_at, 7), range(20), n_workers=2))
    assert results == list(range(7))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("n_workers", [1, 3])
def test_an_error_from_the_items_comes_after_the_results_before_it(n_workers):
    items = map(partial(fail_at, 5), range(20))
    results = []
    with pytest.raises(KeyError, match="5"):
        results.extend(item for item, _ in parallel_map(with_process_id, items, n_workers))
    assert results == list(range(5))


@NEEDS_FORK
@pytest.mark.parametrize("fatal_items", [{3}, {3, 4, 5}])
def test_no_result_is_lost_when_one_worker_dies_or_all_do(fatal_items):
    function = partial(die_at, fatal_items, os.getpid())
    assert list(parallel_map(function, range(12), n_workers=2)) == list(range(12))


def test_this_process_does_the_work_if_no_other_can_start(monkeypatch):
    def refuse(process):
        raise BlockingIOError

    monkeypatch.setattr("multiprocessing.process.BaseProcess.start", refuse)
    results = list(parallel_map(with_process_id, range(3), n_workers=2))
    assert results == [(item, os.getpid()) for item in range(3)]


def test_no_worker_is_left_when_the_caller_stops_early():
    before = set(multiprocessing.active_children())
    results = parallel_map(with_process_id, count(), n_workers=2)
    next(results)
    assert len(set(multiprocessing.active_children()) - before) == 2
    results.close()
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("n_workers", [1, 2])
def test_blas_has_one_thread_wherever_the_function_runs(n_workers):
    with threadpool_limits(2):
        assert set(parallel_map(count_blas_threads, range(3), n_workers)) == {1}
