"""A linear probe with the distance to the nearest neighbours: the usual pair on embeddings."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from peers.base import Peer, classify

CALIBRATION_SHARE = 0.2


class EmbeddingPeer(Peer):
    """Both models at their defaults, on unit vectors. Held-out samples set the threshold."""

    def __init__(self, x: Any, y: Any) -> None:
        train, held_out, labels, _ = train_test_split(
            normalize(self.embed(x)), y, test_size=CALIBRATION_SHARE, random_state=0
        )
        self.classifier = LogisticRegression().fit(train, labels)
        self.neighbours = NearestNeighbors().fit(train)
        self.set_threshold(self._score(held_out))

    @staticmethod
    def read(path: str | Path) -> tuple[Any, Any]:
        """Return the embeddings and the labels of a feature file."""
        with np.load(path) as arrays:
            return arrays["train_x"] if "train_x" in arrays else arrays["x"], arrays.get("train_y")

    def embed(self, x: Any) -> np.ndarray:
        """Return the samples' embeddings."""
        return x

    def columns(self, x: Any) -> dict[str, np.ndarray]:
        """Return the classes and the outlier scores."""
        unit = normalize(self.embed(x))
        return classify(self.classifier, unit) | {"score": self._score(unit)}

    def _score(self, unit: np.ndarray) -> np.ndarray:
        distances, _ = self.neighbours.kneighbors(unit)
        return distances[:, -1]
