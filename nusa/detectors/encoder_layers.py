"""Base class of a detector that reads an encoder's layers, beside its output."""

from abc import abstractmethod
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np

from nusa.classifiers.base import Classification, Classifier
from nusa.classifiers.linear import LinearHead
from nusa.detectors.auto.layer_term import Layers, LayerTerm, select_layers
from nusa.detectors.base import Detector
from nusa.detectors.classifier_based import ClassifierDetector
from nusa.support.arrays import Array, batch_slices


class UsesEncoderLayers(ClassifierDetector[Classifier[Any]]):
    """A detector whose score is `outlier_score` plus a `LayerTerm` for some of the layers.

    Attributes
    ----------
    layer_term_parts : tuple of (str, type)
        The attribute that holds each term, and the term's class. An unused term is None.
    """

    layer_term_parts: ClassVar[tuple[tuple[str, type[LayerTerm]], ...]] = ()

    @property
    def layer_terms(self) -> list[LayerTerm]:
        """The fitted terms that read the encoder's layers."""
        terms = (getattr(self, name, None) for name, _ in self.layer_term_parts)
        return [term for term in terms if term is not None]

    @property
    def layer_widths(self) -> dict[str, int]:
        """The number of columns of each layer that those terms read."""
        return {name: width for term in self.layer_terms for name, width in term.widths_.items()}

    @abstractmethod
    def fit_layers(
        self, x: Array, y: Array, layers: Layers, kind: str, last_layer: LinearHead | None
    ) -> None:
        """Fit the terms that suit these layers of the samples that `fit` was given."""

    def read_layers(self, layers: Layers, logits: Array) -> tuple[Array, Classification]:
        """Return what the layers add to `outlier_score`, and the classes once they had a say."""
        layers = select_layers(layers, self.layer_widths)
        added = np.zeros(len(logits))
        logits = logits.copy()
        for rows in batch_slices(len(logits), sum(self.layer_widths.values())):
            batch = {name: np.asarray(layer[rows], np.float64) for name, layer in layers.items()}
            for term in self.layer_terms:
                logits[rows] = term.revise_logits(batch, logits[rows])
            for term in self.layer_terms:
                added[rows] += term.score(batch, logits[rows].argmax(axis=1))
        return added, Classification(predicted=logits.argmax(axis=1), logits=logits)

    def without_layers(self) -> Self:
        """Return a copy that has no term on the layers."""
        reduced = copy(self)
        for name, _ in self.layer_term_parts:
            setattr(reduced, name, None)
        return reduced


def layer_terms_of(detector: Detector) -> list[LayerTerm]:
    """Return any fitted detector's terms on the encoder's layers. Most have none."""
    return detector.layer_terms if isinstance(detector, UsesEncoderLayers) else []
