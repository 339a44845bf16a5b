"""PatchCore (Roth and others, CVPR 2022, arXiv:2106.08265), as a baseline for defects.py.

A patch is described by a ResNet-18's layer2 and layer3, each averaged over 3 × 3 positions. The
memory bank is a greedy coreset of the training patches. A patch's score is its distance to the
bank, and a photo's is that of its farthest patch, reweighted as in the paper's Eq. 7.

Departure: the whole photo is resized to 224 pixels, as for nusa. The paper's central crop would
cut defects off the tiles and the juice bottles.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import timm
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional

from nusa.io.images import open_image
from nusa.support.arrays import Array

BACKBONE = "resnet18.tv_in1k"  # torchvision's weights, as in the paper
SIDE = 224
CORESET_SHARE = 0.1
PROJECTED_WIDTH = 128  # of the random projection in which the coreset is chosen
N_CANDIDATES = 1024
ROWS_PER_BLOCK = 8192
N_NEIGHBOURS = 9  # b of Eq. 7
MAP_SIGMA = 4  # pixels


class Scores(NamedTuple):
    """What PatchCore gives for one photo."""

    reweighted: float
    largest: float  # without Eq. 7, as some implementations have it
    heat_map: Array


class PatchCore:
    """A memory bank of patches, with the network that describes them."""

    def __init__(self, seed: int = 0) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.net = timm.create_model(
            BACKBONE, pretrained=True, features_only=True, out_indices=(2, 3)
        ).eval()

    def fit(self, photos: Sequence[Path]) -> Self:
        """Choose the memory bank from the patches of good photos."""
        patches = torch.cat([self._patches(photo).flatten(0, 1) for photo in photos])
        projection = torch.randn(patches.shape[1], PROJECTED_WIDTH, generator=self.generator)
        projected = (patches - patches.mean(dim=0)) @ projection
        self.bank = patches[greedy_coreset(projected, round(CORESET_SHARE * len(patches)))]
        return self

    def score(self, photo: Path) -> Scores:
        """Return the scores of a photo."""
        grid = self._patches(photo)
        patches = grid.flatten(0, 1)
        distances, nearest = _nearest(patches, self.bank)
        farthest = distances.argmax()
        to_nearest = (self.bank - self.bank[nearest[farthest]]).norm(dim=1)
        neighbours = self.bank[to_nearest.topk(N_NEIGHBOURS, largest=False).indices]
        weight = 1 - (neighbours - patches[farthest]).norm(dim=1).softmax(dim=0)[0]
        coarse = distances.view(1, 1, *grid.shape[:2])
        fine = functional.interpolate(coarse, (SIDE, SIDE), mode="bilinear")[0, 0]
        return Scores(
            reweighted=float(weight * distances[farthest]),
            largest=float(distances[farthest]),
            heat_map=gaussian_filter(fine.numpy(), MAP_SIGMA),
        )

    @torch.no_grad()
    def _patches(self, photo: Path) -> Tensor:
        """Return the photo's descriptors, of shape (28, 28, 384)."""
        image = open_image(photo, side=SIDE).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        mean, std = (torch.tensor(self.net.pretrained_cfg[key]) for key in ("mean", "std"))
        pixels = (torch.tensor(np.asarray(image)) / 255 - mean) / std
        layers = self.net(pixels.permute(2, 0, 1)[None])
        fine, coarse = (functional.avg_pool2d(layer, 3, stride=1, padding=1) for layer in layers)
        coarse = functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return torch.cat([fine, coarse], dim=1)[0].permute(1, 2, 0)


def greedy_coreset(points: Tensor, size: int) -> list[int]:
    """Return the indices of `size` points, each the farthest from those before it.

    The distances of all points are updated only now and then. In between, the farthest point is
    sought among the candidates, for as long as it is farther than any other point can be.
    """
    chosen = [0]
    distances = _nearest(points, points[:1])[0]
    while len(chosen) < size:
        values, candidates = distances.topk(min(N_CANDIDATES, len(points)))
        bound = float(values[-1])
        between = torch.cdist(points[candidates], points[candidates]).fill_diagonal_(0)
        n_before = len(chosen)
        while len(chosen) < size and values.max() >= bound:
            farthest = values.argmax()
            chosen.append(int(candidates[farthest]))
            values = torch.minimum(values, between[farthest])
        distances = torch.minimum(distances, _nearest(points, points[chosen[n_before:]])[0])
    return chosen


def _nearest(points: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Return each point's distance to the nearest of the others, and the index of that one."""
    squared_lengths = others.square().sum(dim=1)
    blocks = points.split(ROWS_PER_BLOCK)
    indices = torch.cat(
        [
            torch.from_numpy(
                torch.addmm(squared_lengths, block, others.T, alpha=-2).numpy().argmin(1)
            )
            for block in blocks
        ]
    )
    pairs = zip(blocks, indices.split(ROWS_PER_BLOCK), strict=True)
    return torch.cat([(block - others[rows]).norm(dim=1) for block, rows in pairs]), indices
