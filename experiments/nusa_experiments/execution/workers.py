"""Run tasks on workers: a thread of this process, or local processes. `cluster` adds Dask."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Protocol

import psutil
from joblib import cpu_count

from nusa.support.devices import keep_freed_memory
from nusa_experiments.evaluation.jobs import Context, Failure, Outcome
from nusa_experiments.execution.engine import Task, run_task

MAX_ATTEMPTS = 3  # for a task whose worker dies
POLL_SECONDS = 1  # how often to look for workers that have joined

# An estimate of the memory of one worker process.
BASE_BYTES = 1.2e9  # the libraries, and a fast path's working arrays
COPIES_OF_SHARED_ARRAYS = 2
COPIES_OF_TRAINING_DATA = 6
BYTES_PER_FLOAT64 = 8

# Where a container's memory limit is, under cgroup v2 and v1.
CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

TaskFuture = Future[list[Outcome]]


class Workers(Protocol):
    """A place where tasks run."""

    def capacity(self) -> int:
        """Return how many tasks may be submitted and unfinished at a time."""

    def submit(self, task: Task) -> TaskFuture:
        """Start a task. Its future raises `BrokenExecutor` if the worker dies."""

    def close(self) -> None:
        """Stop, without waiting for unfinished tasks."""


def run_tasks(workers: Workers, tasks: Sequence[Task]) -> Iterator[list[Outcome]]:
    """Yield the outcomes of each task as it finishes. A task whose worker dies is retried."""
    waiting = deque(tasks)
    running: dict[TaskFuture, Task] = {}
    n_deaths = Counter[Task]()
    while waiting or running:
        n_free = workers.capacity() - len(running)
        for _ in range(min(len(waiting), n_free)):
            task = waiting.popleft()
            running[workers.submit(task)] = task
        for future in wait(running, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED).done:
            task = running.pop(future)
            error = BrokenExecutor() if future.cancelled() else future.exception()
            if error is None:
                yield future.result()
            elif not isinstance(error, BrokenExecutor):
                yield _failures(task, repr(error))
            else:
                n_deaths[task] += 1
                if n_deaths[task] < MAX_ATTEMPTS:
                    waiting.appendleft(task)
                else:
                    message = f"its worker died {MAX_ATTEMPTS} times, perhaps for lack of memory"
                    yield _failures(task, message)


def _failures(task: Task, message: str) -> list[Outcome]:
    return [Failure(job=job, message=message) for job in task.jobs]


def affordable_workers(context: Context) -> int:
    """Return how many worker processes the available cores and memory allow; at least one."""
    shared_bytes = sum(getattr(prepared, "nbytes", 0) for prepared in context.shared.values())
    bytes_per_worker = (
        BASE_BYTES
        + COPIES_OF_SHARED_ARRAYS * shared_bytes
        + COPIES_OF_TRAINING_DATA * BYTES_PER_FLOAT64 * context.train.x.size
    )
    return max(1, min(cpu_count(), int(_available_bytes() // bytes_per_worker)))


def _available_bytes() -> int:
    """Return the free memory of the machine, or of this container if that is less."""
    available = psutil.virtual_memory().available
    for path in CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # no such file, or "max" for no limit
            limit = int(Path(path).read_text())
            available = min(available, limit - psutil.Process().memory_info().rss)
    return available


class ThreadWorker:
    """Runs one task at a time on a thread, so that Ctrl-C need not wait for a long library call."""

    def __init__(self, context: Context) -> None:
        self.context = context
        keep_freed_memory()

    def capacity(self) -> int:
        """Return 1."""
        return 1

    def submit(self, task: Task) -> TaskFuture:
        """Start a task on a daemon thread. Python would wait for a `ThreadPoolExecutor` at exit."""
        future: TaskFuture = Future()

        def work() -> None:
            try:
                future.set_result(run_task(self.context, task))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future

    def close(self) -> None:
        """Do nothing: a thread cannot be stopped, and a daemon thread ends with the process."""


class ProcessWorkers:
    """Runs tasks in local processes.

    Each process has its own pool, because a process that dies breaks all tasks of its pool.
    """

    def __init__(self, context: Context, n_workers: int) -> None:
        self.context = context
        self.n_workers = n_workers
        self._last_futures: dict[ProcessPoolExecutor, TaskFuture] = {}
        self._unrelated_children = set(multiprocessing.active_children())

    def capacity(self) -> int:
        """Return the number of workers."""
        return self.n_workers

    def submit(self, task: Task) -> TaskFuture:
        """Start a task in an idle process, or else in a new one."""
        idle_pools = [pool for pool, future in self._last_futures.items() if future.done()]
        for pool in idle_pools:
            try:
                self._last_futures[pool] = pool.submit(_run_in_worker, task)
            except BrokenExecutor:
                del self._last_futures[pool]
            else:
                return self._last_futures[pool]

        pool = ProcessPoolExecutor(
            max_workers=1,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=_initialise_worker,
        )
        with _ignore_ctrl_c(), _hide_main_module():  # the first `submit` spawns the process
            self._last_futures[pool] = pool.submit(_run_in_worker, task, self.context)
        return self._last_futures[pool]

    def close(self) -> None:
        """Kill the worker processes."""
        for child in set(multiprocessing.active_children()) - self._unrelated_children:
            child.kill()
        for pool in self._last_futures:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _ignore_ctrl_c() -> Iterator[None]:
    """Ignore Ctrl-C. A process spawned meanwhile inherits that, even while it is importing."""
    if threading.current_thread() is not threading.main_thread():  # only it may set handlers
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep a process spawned meanwhile from running the user's script again."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


# The rest of this module runs in the worker processes.

_worker_context: Context | None = None


def _initialise_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    keep_freed_memory()


def _exit_with_parent() -> None:
    """End this worker when its parent ends. A parent that was killed cannot do that itself."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(task: Task, context: Context | None = None) -> list[Outcome]:
    """Run a task. The context is large, so it comes only with a worker's first task."""
    global _worker_context
    if context is not None:
        _worker_context = context
    assert _worker_context is not None
    return run_task(_worker_context, task)
