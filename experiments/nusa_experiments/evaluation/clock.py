"""The clock that measures each result's `seconds`."""

from time import process_time

from numba.core import event


class _CompilationTimer(event.Listener):
    """Adds up the CPU time of numba's compiler.

    A process compiles each function once, so that time is not a cost of any class split.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._started_at = 0.0
        self._depth = 0  # a function compiles those that it calls; only the outermost is timed

    def on_start(self, _: event.Event) -> None:
        if self._depth == 0:
            self._started_at = process_time()
        self._depth += 1

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.seconds += process_time() - self._started_at


_compilation = _CompilationTimer()
event.register("numba:compiler_lock", _compilation)


def cpu_seconds() -> float:
    """Return the CPU time of this process so far, without the time spent compiling."""
    return process_time() - _compilation.seconds
