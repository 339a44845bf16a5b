"""PatchCore with a threshold. Its ResNet-18 is a smaller network than nusa's DINOv2."""

from pathlib import Path

import numpy as np

from patchcore import PatchCore
from peers.base import Peer

HELD_OUT_EVERY = 5


class DefectPeer(Peer):
    """Every fifth photo is held out, and sets the threshold."""

    def __init__(self, x: list[Path], _labels: None) -> None:
        held_out = x[::HELD_OUT_EVERY]
        self.patchcore = PatchCore().fit([photo for photo in x if photo not in held_out])
        self.set_threshold(self.columns(held_out)["score"])

    @staticmethod
    def read(path: str | Path) -> tuple[list[Path], None]:
        """Return the photos in a folder."""
        return sorted(Path(path).glob("*.png")), None

    def columns(self, x: list[Path]) -> dict[str, np.ndarray]:
        """Return the outlier scores."""
        return {"score": np.array([self.patchcore.score(photo).reweighted for photo in x])}
