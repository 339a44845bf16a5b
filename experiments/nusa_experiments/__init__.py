"""Compare open-set methods on your data. Start with `compare`."""

from typing import TYPE_CHECKING, Any

from nusa.support.optional import explain_missing_libraries

if TYPE_CHECKING:
    from nusa_experiments.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]


@explain_missing_libraries()
def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `nusa --help` need not load torch."""
    if name not in __all__:
        raise AttributeError(f"module 'nusa_experiments' has no attribute '{name}'")
    from nusa_experiments import comparison

    return getattr(comparison, name)
