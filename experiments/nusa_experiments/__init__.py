"""Compare open-set methods on your data. Start with `compare` or `run_benchmark`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nusa.support.optional import explain_missing_libraries

if TYPE_CHECKING:
    from nusa_experiments.benchmark.results import BenchmarkResult
    from nusa_experiments.benchmark.run import run_benchmark
    from nusa_experiments.comparison import Comparison, compare

__all__ = ["BenchmarkResult", "Comparison", "compare", "run_benchmark"]

_MODULES = {
    "BenchmarkResult": "benchmark.results",
    "Comparison": "comparison",
    "compare": "comparison",
    "run_benchmark": "benchmark.run",
}


@explain_missing_libraries()
def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `nusa --help` need not load torch."""
    if name not in __all__:
        raise AttributeError(f"module 'nusa_experiments' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
