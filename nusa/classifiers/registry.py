"""The classifiers that a model file can hold, by the name that it stores."""

from typing import Any

from nusa.classifiers.base import Classifier
from nusa.classifiers.kernel import KernelHead
from nusa.classifiers.linear import LinearHead
from nusa.classifiers.nearest_mean import CosineMeanClassifier, MahalanobisClassifier
from nusa.classifiers.network import NetworkHead
from nusa.classifiers.table.classifier import TableClassifier

CLASSIFIERS: dict[str, type[Classifier[Any]]] = {
    "kernel": KernelHead,
    "table": TableClassifier,
    "network": NetworkHead,
    "linear": LinearHead,
    "mahalanobis": MahalanobisClassifier,
    "cosine-mean": CosineMeanClassifier,
}


def classifier_name(classifier: Classifier[Any]) -> str:
    """Return the name under which a built-in classifier is stored."""
    return next(name for name, cls in CLASSIFIERS.items() if type(classifier) is cls)
