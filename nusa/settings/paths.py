"""The places that let the commands chain with no paths."""

from importlib.util import find_spec
from pathlib import Path


def _experiments_folder() -> Path:
    """Locate the experiments package without importing it."""
    spec = find_spec("nusa_experiments")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


BUNDLED_FEATURES = _experiments_folder() / "paper" / "bundled" / "cifar10.npz"
DEFAULT_FEATURES = Path("results", "features.npz")
RUNS = Path("results", "runs")
COMBINED_REPORT = Path("results", "report")
DOWNLOADS = Path("data")
