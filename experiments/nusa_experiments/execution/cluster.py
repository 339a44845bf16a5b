"""Run tasks on a Dask cluster."""

from concurrent.futures import Future
from contextlib import suppress

from distributed import Client, WorkerPlugin, get_worker

from nusa import __version__
from nusa.support.devices import keep_freed_memory
from nusa.support.errors import InputError, spell_option
from nusa.support.logger import ProgressLogger
from nusa_experiments.evaluation.jobs import Context, Outcome
from nusa_experiments.execution.engine import Task, run_task


class _Delivery(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, also to those that join or restart."""

    def __init__(self, context: Context) -> None:
        self.context, self.version = context, __version__

    def setup(self, worker: object) -> None:
        keep_freed_memory()


def _run_there(plugin: str, task: Task) -> list[Outcome]:
    delivery = get_worker().plugins[plugin]
    assert isinstance(delivery, _Delivery)
    if delivery.version != __version__:
        raise RuntimeError(f"the driver has nusa {delivery.version}, and a worker {__version__}")
    return run_task(delivery.context, task)


class Cluster:
    """Dask itself gives a dead worker's task to another."""

    def __init__(self, context: Context, address: str, run: str, logger: ProgressLogger) -> None:
        try:
            self.client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{spell_option('scheduler', address)}: no Dask scheduler answers."
            ) from error
        self.plugin = f"nusa-{run}"  # a resumed run replaces what a killed one left behind
        self.client.register_plugin(_Delivery(context), name=self.plugin)
        self.executor = self.client.get_executor(pure=False)
        threads = self.client.nthreads()
        logger.warning(f"Dask workers so far: {len(threads)}. More may join at any time.")
        if any(count > 1 for count in threads.values()):
            self.close()
            raise InputError(
                "Start each Dask worker with --nthreads 1: methods share global seeds."
            )

    def capacity(self) -> int:
        if self.client.status != "running":
            raise InputError("The Dask scheduler went away. Run the same command to resume.")
        # A backlog keeps the workers busy, and lets an adaptive cluster grow.
        return 2 * len(self.client.nthreads()) + 16

    def submit(self, task: Task) -> Future[list[Outcome]]:
        return self.executor.submit(_run_there, self.plugin, task)

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            self.executor.shutdown(wait=False)
            self.client.unregister_worker_plugin(self.plugin)
        self.client.close(timeout=5)
