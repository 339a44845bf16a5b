"""`map` on several processes, with the results and the errors that one process would give.

`ProcessPoolExecutor` does not suit: it needs semaphores, which some containers lack, and its
threads stall while the caller holds the GIL to read the next item.
"""

import gc
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from nusa.support.memory import keep_freed_memory
from nusa.support.processes import can_fork, can_have_workers, follow_parent, starting_workers
from nusa.support.threads import thread_pools

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_PENDING_PER_WORKER = 2  # items that have been read and whose results are not yet passed on
NO_RESULT = object()


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_workers: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order. Only a few items are read ahead.

    With `n_workers=1` this process is the worker. Otherwise it computes an item only while the
    workers are still starting, or if the item's worker fails or dies. So the function's exception
    is raised here. Like one from `items`, it comes after the results before it.

    Wherever the function runs, BLAS has one thread, so that results do not differ by rounding.
    """
    pending: deque[_Task] = deque()
    with closing(_Pool(function)) as pool:
        if n_workers > 1 and can_have_workers():
            pool.start(n_workers)
        unread = iter(items)
        while True:
            try:
                item = next(unread)
            except StopIteration:
                break
            except Exception:
                yield from map(pool.result, pending)
                raise
            pending.append(pool.submit(item))
            if len(pending) > MAX_PENDING_PER_WORKER * n_workers:
                yield pool.result(pending.popleft())
            while pending and not pool.is_running(pending[0]):
                yield pool.result(pending.popleft())
        yield from map(pool.result, pending)


@dataclass(eq=False)
class _Task:
    item: Any
    result: Any = NO_RESULT


class _Pool:
    """Worker processes, each of which has a pipe and works on one task at a time."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        self.processes: dict[Connection, BaseProcess] = {}
        self.starting: list[Connection] = []
        self.idle: list[Connection] = []
        self.busy: dict[Connection, _Task] = {}

    def start(self, n_workers: int) -> None:
        """Start as many of the workers as the system allows, without waiting for them."""
        with suppress(OSError):
            for _ in range(n_workers):
                self._start_worker()

    def submit(self, item: Any) -> _Task:
        """Give the item to the next free worker. If there is no worker, `result` computes it."""
        task = _Task(item)
        self._receive(timeout=0)
        while self.busy and not self.idle:
            self._receive()
        if self.idle:
            pipe = self.idle.pop()
            with suppress(OSError):  # the worker has died
                pipe.send(item)
                self.busy[pipe] = task
        return task

    def is_running(self, task: _Task) -> bool:
        """Return whether a worker still has the task."""
        return task in self.busy.values()

    def result(self, task: _Task) -> Any:
        """Return the task's result from its worker, or else compute it."""
        while self.is_running(task):
            self._receive()
        if task.result is not NO_RESULT:
            return task.result
        with thread_pools().limit(limits=1):
            return self.function(task.item)

    def close(self) -> None:
        """Kill the workers."""
        for process in self.processes.values():
            process.kill()
        for pipe, process in self.processes.items():
            process.join()
            pipe.close()

    def _start_worker(self) -> None:
        forks = can_fork()
        context: Any = multiprocessing.get_context("fork" if forks else "spawn")
        pipe, workers_end = context.Pipe()
        if forks:
            process = context.Process(target=_serve, args=(workers_end, self.function))
        else:  # as an argument, a large function would make `start` wait for the worker's imports
            module = getattr(self.function, "func", self.function).__module__  # a partial's too
            process = context.Process(target=_import_and_serve, args=(workers_end, module))
        process.daemon = True
        with workers_end, starting_workers():
            process.start()
        self.processes[pipe] = process
        (self.idle if forks else self.starting).append(pipe)

    def _receive(self, timeout: float | None = None) -> None:
        """Wait until a worker has started, has a result or has died. A dead one is not replaced."""
        pipes = [*self.starting, *self.busy]
        ready = wait(pipes, timeout) if pipes else []
        for pipe in (pipe for pipe in pipes if pipe in ready):
            with suppress(EOFError, OSError):
                if task := self.busy.pop(pipe, None):
                    task.result = pipe.recv()
                else:
                    self.starting.remove(pipe)
                    pipe.recv()
                    pipe.send(self.function)
                self.idle.append(pipe)


# The rest of this module runs in the workers.


def _import_and_serve(pipe: Connection, module: str) -> None:
    """Import the function's module, ask for the function, and then serve."""
    with suppress(Exception):
        import_module(module)
        pipe.send(None)
        _serve(pipe, pipe.recv())


def _serve(pipe: Connection, function: Callable[[Any], Any]) -> None:
    """Answer each item with its result. On any error exit, and so leave it to the parent."""
    gc.freeze()  # collecting a forked parent's objects would copy their memory
    with suppress(Exception), thread_pools().limit(limits=1):
        follow_parent()
        keep_freed_memory()
        while True:
            pipe.send(function(pipe.recv()))
