"""The default paths, which let one command find the output of another."""

from importlib.util import find_spec
from pathlib import Path


def _experiments_folder() -> Path:
    """Locate the experiments package without importing it."""
    spec = find_spec("nusa_experiments")
    assert spec is not None
    assert spec.origin is not None
    return Path(spec.origin).parent


BUNDLED_FEATURES = _experiments_folder() / "paper" / "bundled" / "cifar10.npz"
DEFAULT_FEATURES = Path("results", "features.npz")  # written by `nusa extract-features`
RUNS = Path("results", "runs")
COMBINED_REPORT = Path("results", "report")  # for a report on several run folders
DOWNLOADS = Path("data")


def features_path(features: str) -> Path:
    """Return the path that the setting `features` names; "bundled" is the CIFAR-10 features."""
    return BUNDLED_FEATURES if features == "bundled" else Path(features)
