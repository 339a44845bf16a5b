"""Decode many images in parallel, in their order, with only a few batches in memory."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from nusa.io.images import ImageSource
from nusa.preprocessing import onnx_graph
from nusa.support.errors import InputError
from nusa.support.processes import can_fork

Prepared = TypeVar("Prepared")

IMAGES_PER_TASK = 64
MIN_IMAGES_FOR_PROCESSES = 2048  # starting them takes a moment
MIN_THREADS_FOR_PROCESSES = 4  # on fewer cores, they would only get in the network's way
MAX_PROCESSES = 16
TASKS_AHEAD = 4  # for each process
MIN_BYTES_FOR_THREADS = 16_384  # a smaller file takes more time in Python than in the decoder


def decode_all(
    prepare: Callable[[ImageSource], Prepared], items: Sequence[ImageSource], on_cpu: bool
) -> Iterator[Prepared]:
    """Yield `prepare(item)` for each item. `on_cpu` says that the network needs the same cores."""
    from joblib import cpu_count  # a table should not wait for it

    tasks = [items[i : i + IMAGES_PER_TASK] for i in range(0, len(items), IMAGES_PER_TASK)]
    n_cores = (_n_network_threads() if on_cpu else None) or cpu_count()
    has_spare_cores = not on_cpu or n_cores >= MIN_THREADS_FOR_PROCESSES
    if has_spare_cores and len(items) >= MIN_IMAGES_FOR_PROCESSES and can_fork():
        yield from _decode_in_processes(prepare, tasks, min(n_cores, MAX_PROCESSES))
        return
    for task in tasks:
        yield from _decode_in_threads(prepare, task, n_cores)


def _n_network_threads() -> int | None:
    """Return how many threads the network has: torch's, or else any set for ONNX graphs."""
    torch = sys.modules.get("torch")
    return torch.get_num_threads() if torch else onnx_graph.n_threads()


def _decode_in_threads(
    prepare: Callable[[ImageSource], Prepared], task: Sequence[ImageSource], n_threads: int
) -> list[Prepared]:
    if min(n_threads, len(task)) == 1 or not _are_large_files(task):
        return list(map(prepare, task))
    # `read_image` changes the global warning filters, which is not thread-safe. This outer
    # context restores them whatever the threads have done.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(prepare, task))


def _are_large_files(task: Sequence[ImageSource]) -> bool:
    files = [item for item in task if isinstance(item, Path)]
    if len(files) < len(task):  # a PIL image must not be shared between threads
        return False
    return files[0].is_file() and files[0].stat().st_size >= MIN_BYTES_FOR_THREADS


def _decode_in_processes(
    prepare: Callable[[ImageSource], Prepared], tasks: Any, n_processes: int
) -> Iterator[Prepared]:
    import torch
    from torch.utils.data import DataLoader

    def run_task(task: Any) -> list[Prepared] | InputError:
        try:
            return list(map(prepare, task))
        except InputError as error:  # raised here, it would get a traceback into its message
            return error

    with warnings.catch_warnings(action="ignore"):  # of many workers, and of forking
        loader = DataLoader(
            tasks,
            batch_size=None,
            collate_fn=run_task,
            num_workers=n_processes,
            prefetch_factor=TASKS_AHEAD,
            multiprocessing_context="fork",
            generator=torch.Generator(),  # or else it would draw from the user's random stream
        )
        results = iter(loader)
    for result in results:
        if isinstance(result, InputError):
            raise result
        yield from result
