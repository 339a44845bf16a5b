"""The embedding peer, behind nusa's default image encoder as timm runs it."""

from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from peers.embeddings import EmbeddingPeer

ENCODER = "vit_small_patch14_dinov2.lvd142m"
SIDE = 154  # as in nusa; timm's default of 518 would make the peer over ten times as slow
BATCH_SIZE = 16


class PhotoPeer(EmbeddingPeer):
    """The encoder is saved with the model, as nusa's is."""

    def __init__(self, x: list[Path], y: list[str]) -> None:
        self.encoder = timm.create_model(ENCODER, pretrained=True, num_classes=0, img_size=SIDE)
        self.encoder.eval()
        config = timm.data.resolve_model_data_config(self.encoder)
        self.transform = timm.data.create_transform(**config | {"input_size": (3, SIDE, SIDE)})
        super().__init__(x, y)

    @staticmethod
    def read(path: str | Path) -> tuple[list[Path], list[str]]:
        """Return the photos in a folder of class folders, and their labels."""
        photos = sorted(Path(path).glob("*/*"))
        return photos, [photo.parent.name for photo in photos]

    @torch.inference_mode()
    def embed(self, x: list[Path]) -> np.ndarray:
        """Return the photos' embeddings."""
        pixels = torch.stack([self.transform(Image.open(photo).convert("RGB")) for photo in x])
        return torch.cat([self.encoder(batch) for batch in pixels.split(BATCH_SIZE)]).numpy()
