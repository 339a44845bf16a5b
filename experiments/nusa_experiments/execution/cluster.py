"""Run tasks on a Dask cluster."""

import hashlib
import platform
import threading
from contextlib import suppress
from pathlib import Path

from distributed import Client, WorkerPlugin, get_worker

from nusa import __version__
from nusa.support.errors import InputError, spell_option
from nusa.support.logger import ProgressLogger
from nusa.support.memory import keep_freed_memory
from nusa_experiments.evaluation.jobs import Context, Outcome
from nusa_experiments.execution.engine import Task, run_task
from nusa_experiments.execution.workers import TaskFuture

CONNECT_TIMEOUT_SECONDS = 10
CLOSE_TIMEOUT_SECONDS = 5
PLUGIN_HASH_LENGTH = 12
# Queued tasks keep the workers busy, and make an adaptive cluster grow.
TASKS_PER_WORKER = 2
EXTRA_TASKS = 16

# Methods set global random seeds. A worker with several threads that joins late cannot be
# refused, so its threads take turns.
_ONE_TASK_AT_A_TIME = threading.Lock()


class DaskWorkers:
    """Runs tasks on the workers of a Dask scheduler, which itself retries those of a dead one."""

    def __init__(
        self, context: Context, address: str, folder: Path, logger: ProgressLogger
    ) -> None:
        try:
            self.client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{spell_option('scheduler', address)}: no Dask scheduler answers."
            ) from error
        self.plugin_name = _plugin_name(folder)
        self.client.register_plugin(_ContextPlugin(context), name=self.plugin_name)
        self.executor = self.client.get_executor(pure=False)
        threads_by_worker = self.client.nthreads()
        logger.warning(f"Dask workers so far: {len(threads_by_worker)}. More may join at any time.")
        if any(n_threads > 1 for n_threads in threads_by_worker.values()):
            self.close()
            raise InputError(
                "Start each Dask worker with --nthreads 1. "
                "Methods set global random seeds, which threads would share."
            )

    def capacity(self) -> int:
        """Return how many tasks to keep submitted, for the workers that there are now."""
        if self.client.status != "running":
            raise InputError(
                "The connection to the Dask scheduler was lost. Run the same command to resume."
            )
        n_workers = len(self.client.nthreads())
        return TASKS_PER_WORKER * n_workers + EXTRA_TASKS

    def submit(self, task: Task) -> TaskFuture:
        """Send a task to the scheduler."""
        return self.executor.submit(_run_in_worker, self.plugin_name, task)

    def close(self) -> None:
        """Cancel the unfinished tasks, and disconnect. The cluster keeps running."""
        with suppress(Exception):  # the scheduler may be gone
            self.executor.shutdown(wait=False)
            self.client.unregister_worker_plugin(self.plugin_name)
        self.client.close(timeout=CLOSE_TIMEOUT_SECONDS)


def _plugin_name(folder: Path) -> str:
    """Return one name for each run folder, so that a resumed run replaces a killed one's plugin."""
    digest = hashlib.sha256(f"{platform.node()} {folder.resolve()}".encode()).hexdigest()
    return f"nusa-{digest[:PLUGIN_HASH_LENGTH]}"


class _ContextPlugin(WorkerPlugin):
    """Carries the context. Dask sends a plugin to each worker once, also if it joins later."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.nusa_version = __version__

    def setup(self, worker: object) -> None:
        keep_freed_memory()


def _run_in_worker(plugin_name: str, task: Task) -> list[Outcome]:
    plugin = get_worker().plugins[plugin_name]
    assert isinstance(plugin, _ContextPlugin)
    if plugin.nusa_version != __version__:
        raise RuntimeError(
            f"the run was started with nusa {plugin.nusa_version}, but a worker has {__version__}"
        )
    with _ONE_TASK_AT_A_TIME:
        return run_task(plugin.context, task)
