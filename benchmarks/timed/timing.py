"""Time a call or a command in CPU seconds, and show it as a row of a Markdown table."""

import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")
}
BENCHMARKS = Path(__file__).resolve().parents[1]
NUSA = (sys.executable, "-c", "from nusa_cli.main import main; main()")
MIN_SECONDS = 0.3  # a quicker call is repeated for this long, and its least time counts
SCRATCH = Path("scratch")  # emptied before each call, so that no output or cache is reused
HEADER = "| Feature | Interface | Input | Peer | Our seconds | Ratio |\n|---|---|---|---|--:|--:|"

Call = Callable[[], object]


class Row(NamedTuple):
    """Our CPU time and the peer's, for one feature, interface and input."""

    feature: str
    interface: str
    input: str
    peer: str
    seconds: float
    peer_seconds: float

    def __str__(self) -> str:
        """Return the line of the table."""
        figures = [f"{self.seconds:.3g}", f"{self.peer_seconds / self.seconds:.2f}"]
        return f"| {' | '.join([self.feature, self.interface, self.input, self.peer, *figures])} |"


def cpu_seconds(call: Call) -> float:
    """Return the least CPU time of a call, with that of the processes that it starts."""
    os.environ["NUSA_CACHE"] = str(SCRATCH.resolve())
    times = []
    while sum(times) < MIN_SECONDS:
        shutil.rmtree(SCRATCH, ignore_errors=True)
        SCRATCH.mkdir()
        start = _cpu_clock()
        call()
        times.append(_cpu_clock() - start)
    return min(times)


def command_seconds(*arguments: object) -> float:
    """Return the CPU time of `nusa` with these arguments, from the start of Python."""
    return cpu_seconds(lambda: _run(*NUSA, *arguments))


def script_seconds(function: Callable[..., object], *arguments: object) -> float:
    """Return the CPU time of a function or class method of peers/, from the start of Python."""
    if owner := getattr(function, "__self__", None):
        name = f"{owner.__module__}:{owner.__name__}.{function.__name__}"
    else:
        name = f"{function.__module__}:{function.__name__}"
    return cpu_seconds(lambda: _run(sys.executable, BENCHMARKS / "peers", name, *arguments))


def _cpu_clock() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _run(*arguments: object) -> None:
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    if process.returncode != 0:
        raise SystemExit(f"This command failed: {process.args}\n{process.stderr}")
