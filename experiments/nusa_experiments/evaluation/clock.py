"""The clock behind each result's `seconds`."""

from time import process_time

from numba.core import event


class _Compilation(event.Listener):
    """Adds up numba's compiling, which a process does once and which is no split's cost."""

    seconds = 0.0
    depth = 0

    def on_start(self, _: event.Event) -> None:
        self.seconds -= 0 if self.depth else process_time()
        self.depth += 1

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1
        self.seconds += 0 if self.depth else process_time()


_compilation = _Compilation()
event.register("numba:compiler_lock", _compilation)


def work_seconds() -> float:
    """This process's CPU time, without compilation."""
    return process_time() - _compilation.seconds
