"""Open-set classification by null space analysis (Cook, Zare and Gader, arXiv:2007.01263)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nusa.support.optional import explain_missing_libraries

if TYPE_CHECKING:
    from nusa.api.model import Model
    from nusa.api.nusa_classifier import NuSAClassifier
    from nusa.api.open_set_classifier import OpenSetClassifier
    from nusa.api.reading import read
    from nusa.api.suspects import find_suspects
    from nusa.api.with_nusa import WithNuSA
    from nusa.calibration.calibrator import ConformalCalibrator
    from nusa.calibration.range_guard import RangeGuard
    from nusa.classifiers.projection import row_space_ratio
    from nusa.data.dataset import Dataset
    from nusa.detectors.base import Detector
    from nusa.detectors.logit_detector import LogitDetector
    from nusa.detectors.registry import make_detector
    from nusa.pipeline import OpenSetPipeline
    from nusa.prediction import Prediction
    from nusa.preprocessing.table_schema import TableSchema
    from nusa.support.errors import InputError, UnsuitableError
    from nusa.support.logger import ProgressLogger

__version__ = "0.3.0"
__all__ = [
    "ConformalCalibrator",
    "Dataset",
    "Detector",
    "InputError",
    "LogitDetector",
    "Model",
    "NuSAClassifier",
    "OpenSetClassifier",
    "OpenSetPipeline",
    "Prediction",
    "ProgressLogger",
    "RangeGuard",
    "TableSchema",
    "UnsuitableError",
    "WithNuSA",
    "find_suspects",
    "make_detector",
    "read",
    "row_space_ratio",
]

# Imported on first use: torch takes seconds to load, and `nusa --help` must not wait for it.
_MODULES = {
    "ConformalCalibrator": "calibration.calibrator",
    "Dataset": "data.dataset",
    "Detector": "detectors.base",
    "InputError": "support.errors",
    "LogitDetector": "detectors.logit_detector",
    "Model": "api.model",
    "NuSAClassifier": "api.nusa_classifier",
    "OpenSetClassifier": "api.open_set_classifier",
    "OpenSetPipeline": "pipeline",
    "Prediction": "prediction",
    "ProgressLogger": "support.logger",
    "RangeGuard": "calibration.range_guard",
    "TableSchema": "preprocessing.table_schema",
    "UnsuitableError": "support.errors",
    "WithNuSA": "api.with_nusa",
    "find_suspects": "api.suspects",
    "make_detector": "detectors.registry",
    "read": "api.reading",
    "row_space_ratio": "classifiers.projection",
}


@explain_missing_libraries()
def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nusa' has no attribute '{name}'")
    return getattr(import_module(f"nusa.{_MODULES[name]}"), name)
