"""Run tasks on workers: a thread of this process, or local processes. `cluster` adds Dask."""

import multiprocessing
import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Protocol

import psutil
from joblib import cpu_count

from nusa.support.memory import keep_freed_memory
from nusa.support.processes import follow_parent, starting_workers
from nusa_experiments.evaluation.clock import cpu_seconds
from nusa_experiments.evaluation.jobs import Context, Failure, Outcome
from nusa_experiments.execution.engine import Task, run_task

MAX_ATTEMPTS = 3  # for a task whose worker dies
POLL_SECONDS = 1  # how often to look for workers that have joined
# A process takes seconds to import the libraries, so less work than this is done without any.
MIN_SECONDS_FOR_PROCESSES = 15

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
        with starting_workers():  # the first `submit` spawns the process
            self._last_futures[pool] = pool.submit(_run_in_worker, task, self.context)
        return self._last_futures[pool]

    def close(self) -> None:
        """Kill the worker processes."""
        for child in set(multiprocessing.active_children()) - self._unrelated_children:
            child.kill()
        for pool in self._last_futures:
            pool.shutdown(cancel_futures=True)


class WorkersOnDemand:
    """Runs tasks on a thread, and starts processes once the tasks that are left look slow.

    A short run then imports the libraries and compiles the kernels only once.
    """

    def __init__(self, context: Context, n_workers: int, n_tasks: int) -> None:
        self.n_tasks = n_tasks
        self._n_submitted = 0
        self._started_at = cpu_seconds()
        self._processes = ProcessWorkers(context, n_workers)  # none starts before its first task
        # The thread fills the cache of a copy, so that the cache is not sent to the processes.
        self._current: Workers = ThreadWorker(copy(context))

    def capacity(self) -> int:
        """Return 1, or the number of processes from the moment that they are worth starting."""
        if self._seconds_left() > MIN_SECONDS_FOR_PROCESSES:
            self._current = self._processes
        return self._current.capacity()

    def submit(self, task: Task) -> TaskFuture:
        """Start a task on the thread or in a process."""
        self._n_submitted += 1
        return self._current.submit(task)

    def close(self) -> None:
        """Kill any worker processes."""
        self._current.close()

    def _seconds_left(self) -> float:
        """Estimate the time of the tasks that have not started from that of the others."""
        if self._n_submitted == 0:
            return 0
        seconds_per_task = (cpu_seconds() - self._started_at) / self._n_submitted
        return seconds_per_task * (self.n_tasks - self._n_submitted)


# The rest of this module runs in the worker processes.

_worker_context: Context | None = None


def _initialise_worker() -> None:
    follow_parent()
    keep_freed_memory()


def _run_in_worker(task: Task, context: Context | None = None) -> list[Outcome]:
    """Run a task. The context is large, so it comes only with a worker's first task."""
    global _worker_context
    if context is not None:
        _worker_context = context
    assert _worker_context is not None
    return run_task(_worker_context, task)
