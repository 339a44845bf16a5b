"""Open-set classification by null space analysis (Cook, Zare and Gader, arXiv:2007.01263)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nusa.classifier import NuSAClassifier, OpenSetClassifier
    from nusa.data.dataset import Dataset
    from nusa.detectors.base import Detector
    from nusa.detectors.registry import make_detector
    from nusa.errors import InputError
    from nusa.model.model import Model
    from nusa.model.predictions import Prediction
    from nusa.projection import row_space_ratio
    from nusa.reading import read
    from nusa.wrapper import WithNuSA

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
    "InputError": "errors",
    "Model": "model.model",
    "NuSAClassifier": "classifier",
    "OpenSetClassifier": "classifier",
    "Prediction": "model.predictions",
    "WithNuSA": "wrapper",
    "make_detector": "detectors.registry",
    "read": "reading",
    "row_space_ratio": "projection",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nusa' has no attribute '{name}'")
    return getattr(import_module(f"nusa.{_MODULES[name]}"), name)
