"""Compare methods: splits, the runner, the store and the report."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nusa_experiments.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]


def __getattr__(name: str) -> Any:  # imported on first use, so that `nusa --help` is quick
    if name not in __all__:
        raise AttributeError(f"module 'nusa_experiments' has no attribute '{name}'")
    from nusa_experiments import comparison

    return getattr(comparison, name)
