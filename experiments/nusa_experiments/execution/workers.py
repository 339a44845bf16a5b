"""Three places to run tasks: this process, spawned processes, or a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Protocol

import psutil
from joblib import cpu_count

from nusa.support.devices import keep_freed_memory
from nusa_experiments.evaluation.jobs import Context, Outcome
from nusa_experiments.execution.engine import Task, run_task

WORKER_BYTES = 1.2e9  # the libraries, and a fast path's working arrays
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Workers(Protocol):
    """Runs tasks somewhere. A future raises `BrokenExecutor` if its worker died."""

    def capacity(self) -> int:
        """How many tasks may be under way at once."""

    def submit(self, task: Task) -> Future[list[Outcome]]: ...

    def close(self) -> None:
        """Stop, without waiting for the tasks under way."""


def affordable_workers(context: Context) -> int:
    """As many workers as this process's share of the cores and memory allows."""
    free = psutil.virtual_memory().available
    for limit in CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    shared = sum(getattr(prepared, "nbytes", 0) for prepared in context.shared.values())
    each = WORKER_BYTES + 2 * shared + 6 * 8 * context.train.x.size
    return max(1, min(cpu_count(), int(free // each)))


class ThisProcess:
    """One task at a time, on a thread: Ctrl-C then need not wait for a long library call."""

    def __init__(self, context: Context) -> None:
        self.context = context
        keep_freed_memory()

    def capacity(self) -> int:
        return 1

    def submit(self, task: Task) -> Future[list[Outcome]]:
        future: Future[list[Outcome]] = Future()

        def work() -> None:
            try:
                future.set_result(run_task(self.context, task))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future

    def close(self) -> None:
        pass


class SpawnedProcesses:
    """A pool for each worker, so that a death costs only that worker's task."""

    def __init__(self, context: Context, count: int) -> None:
        self.context, self.count = context, count
        self.pools: dict[ProcessPoolExecutor, Future[list[Outcome]]] = {}  # each one's last task
        self.children = set(multiprocessing.active_children())

    def capacity(self) -> int:
        return self.count

    def submit(self, task: Task) -> Future[list[Outcome]]:
        for pool in [pool for pool, last in self.pools.items() if last.done()]:
            try:
                self.pools[pool] = pool.submit(_run_here, task)
                return self.pools[pool]
            except BrokenExecutor:
                del self.pools[pool]
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)
        # A worker inherits this, and so ignores a Ctrl-C even while it is still importing.
        with _ignoring_interrupts(), _without_main():
            self.pools[pool] = pool.submit(_run_here, task, self.context)
        return self.pools[pool]

    def close(self) -> None:
        for child in set(multiprocessing.active_children()) - self.children:
            child.kill()
        for pool in self.pools:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def _without_main() -> Iterator[None]:
    """A spawned process would run the user's script again. It needs nothing from there."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


_contexts: list[Context] = []  # in a spawned worker: the one that it was sent


def _start_worker() -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    keep_freed_memory()


def _run_here(task: Task, context: Context | None = None) -> list[Outcome]:
    if context is not None:
        _contexts.append(context)
    return run_task(_contexts[-1], task)
