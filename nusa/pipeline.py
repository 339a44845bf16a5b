"""The one fitting path: an encoder, then a detector with any head. Every entry point takes it."""

import hashlib
from typing import Any, NamedTuple, Self

import numpy as np

from nusa.classifiers.linear import LinearHead
from nusa.data.classes import ClassSplit
from nusa.data.dataset import Dataset
from nusa.detectors.base import Classifies, Detector, GivesLogits
from nusa.detectors.on_head import UsesBackboneLayer
from nusa.detectors.registry import detector_class
from nusa.preprocessing.column_encoder import ColumnEncoder, Encoding
from nusa.support.arrays import Array


def split_seed(seed: int, known: ClassSplit) -> int:
    """The seed of every random stream of one seed and set of known classes."""
    return int.from_bytes(hashlib.sha256(repr((seed, known)).encode()).digest()[:4]) // 2


def resolve_parameters(
    method: str, given: dict[str, Any], n_classes: int, embeddings: bool, where: str
) -> dict[str, Any]:
    """All parameters of a built-in method for a data set, checked."""
    parameters = detector_class(method).Parameters.checked(given, where)
    return parameters.resolved(n_classes, embeddings).model_dump(mode="json")


def backbone_heads(data: Dataset) -> dict[ClassSplit, LinearHead]:
    """The backbone's last layer, by the known classes that it can serve."""
    layer = data.backbone_layer()
    return {layer[0]: LinearHead(layer[1], layer[2])} if layer else {}


class Stage(NamedTuple):
    """A fitted detector, and the encoder that feeds it."""

    encoder: ColumnEncoder
    detector: Detector

    @classmethod
    def fit(
        cls,
        detector: Detector,
        encoding: Encoding,
        x: Array,
        y: Array,
        outliers: Array | None = None,
        own_head: LinearHead | None = None,
    ) -> Self:
        """Fit on coded rows of known classes 0..k-1; with `outliers`, on known against those.

        `own_head` is the backbone's last layer, if that has just these classes.
        """
        encoder = encoding.fit(x, detector.centred)
        if outliers is not None:
            x, y = np.concatenate([x, outliers]), np.repeat([0, 1], [len(x), len(outliers)])
        if own_head and isinstance(detector, UsesBackboneLayer):
            detector.fit_with_layer(encoder(x), y, own_head)
        else:
            detector.fit(encoder(x), y)
        return cls(encoder, detector)

    def scores(self, x: Array) -> Array:
        return self.detector.outlier_score(self.encoder(x))

    def likeliest(self, x: Array) -> tuple[Array, Array]:
        """The likeliest class of each row, and its probability, from a built-in classifier."""
        detector, rows = self.detector, self.encoder(x)
        assert isinstance(detector, GivesLogits) and isinstance(detector, Classifies)
        logits = detector.logits(rows)
        if np.isnan(logits).any():  # a model of format 1 that has no probabilities
            return detector.predict(rows), logits[:, 0]
        labels, positions = getattr(detector, "classes", None), logits.argmax(1)
        confidence = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
        return positions if labels is None else labels[positions], confidence

    def classes(self, x: Array) -> Array | None:
        """The likeliest class of each row, if the method classifies."""
        if isinstance(self.detector, Classifies):
            return self.detector.predict(self.encoder(x))
        return None
