"""The places that let the commands chain with no paths."""

from pathlib import Path

BUNDLED_FEATURES = Path(__file__).parents[1] / "paper" / "bundled" / "cifar10.npz"
DEFAULT_FEATURES = Path("results", "features.npz")
RUNS = Path("results", "runs")
COMBINED_REPORT = Path("results", "report")
DOWNLOADS = Path("data")
