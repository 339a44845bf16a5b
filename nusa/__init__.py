"""Open-set classification by null space analysis (Cook, Zare and Gader, arXiv:2007.01263)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nusa.api.estimators import NuSAClassifier, OpenSetClassifier
    from nusa.api.model import Model
    from nusa.api.reading import read
    from nusa.api.with_nusa import WithNuSA
    from nusa.classifiers.projection import row_space_ratio
    from nusa.data.dataset import Dataset
    from nusa.detectors.base import Detector
    from nusa.detectors.registry import make_detector
    from nusa.prediction import Prediction
    from nusa.support.errors import InputError

__version__ = "0.2.0"
__all__ = [
    "Dataset",
    "Detector",
    "InputError",
    "Model",
    "NuSAClassifier",
    "OpenSetClassifier",
    "Prediction",
    "WithNuSA",
    "make_detector",
    "read",
    "row_space_ratio",
]

# Imported on first use: torch takes seconds to load, and `nusa --help` must not wait for it.
_MODULES = {
    "Dataset": "data.dataset",
    "Detector": "detectors.base",
    "InputError": "support.errors",
    "Model": "api.model",
    "NuSAClassifier": "api.estimators",
    "OpenSetClassifier": "api.estimators",
    "Prediction": "prediction",
    "WithNuSA": "api.with_nusa",
    "make_detector": "detectors.registry",
    "read": "api.reading",
    "row_space_ratio": "classifiers.projection",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nusa' has no attribute '{name}'")
    return getattr(import_module(f"nusa.{_MODULES[name]}"), name)
