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
        if self._depth == 1:
            self.seconds += process_time() - self._started_at
        self._depth -= 1

    def other_seconds(self) -> float:
        """Return the rest of the CPU time. It stands still while another thread compiles."""
        now = self._started_at if self._depth > 0 else process_time()
        return now - self.seconds


_compilation = _CompilationTimer()
event.register("numba:compiler_lock", _compilation)


def cpu_seconds() -> float:
    """Return the CPU time of this process so far, without the time spent compiling."""
    return _compilation.other_seconds()
