"""The embedding peer, behind nusa's default text encoder as sentence-transformers runs it."""

from pathlib import Path

import numpy as np
import pandas as pd
from sentence_transformers import SentenceTransformer

from peers.embeddings import EmbeddingPeer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class TextPeer(EmbeddingPeer):
    """The encoder is saved with the model, as nusa's is."""

    def __init__(self, x: list[str], y: pd.Series) -> None:
        self.encoder = SentenceTransformer(ENCODER, device="cpu")
        super().__init__(x, y)

    @staticmethod
    def read(path: str | Path) -> tuple[list[str], pd.Series]:
        """Return the texts and the labels of a CSV."""
        table = pd.read_csv(path)
        return table["text"].tolist(), table["label"]

    def embed(self, x: list[str]) -> np.ndarray:
        """Return the texts' embeddings."""
        return self.encoder.encode(x)
