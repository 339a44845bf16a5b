"""WideResNet (Zagoruyko and Komodakis, 2016) for 32 x 32 images."""

import re

import torch
from torch import Tensor, nn
from torch.nn import functional

from nusa.support.errors import InputError

SIDE = 32
MAX_DEPTH, MAX_WIDEN = 202, 20


class Convolution(nn.Module):
    """A convolution whose weight is an (out, height * width * in) matrix.

    Muon takes matrices only, and this order is the channels-last layout of the filters.
    """

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        fan_in = size * size * inputs
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) / fan_in**0.5)

    def forward(self, x: Tensor) -> Tensor:
        filters = self.weight.view(len(self.weight), self.size, self.size, -1).permute(0, 3, 1, 2)
        return functional.conv2d(x, filters, stride=self.stride, padding=self.size // 2)


class Block(nn.Module):
    """A pre-activation residual block."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = nn.BatchNorm2d(inputs), Convolution(inputs, outputs, 3, stride)
        self.norm2, self.conv2 = nn.BatchNorm2d(outputs), Convolution(outputs, outputs, 3)
        self.shortcut = Convolution(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.norm1(x).relu_()
        residual: Tensor = self.conv2(self.norm2(self.conv1(active)).relu_())
        return residual.add_(x if self.shortcut is None else self.shortcut(active))


def parse_name(name: str) -> tuple[int, int]:
    """The depth and widen factor in `wrn-D-K`."""
    if match := re.fullmatch(r"wrn-([0-9]{1,3})-([0-9]{1,2})", name):
        depth, widen = int(match[1]), int(match[2])
        if 10 <= depth <= MAX_DEPTH and depth % 6 == 4 and 1 <= widen <= MAX_WIDEN:
            return depth, widen
    raise InputError(
        f"Unknown backbone '{name}'. Use timm:NAME, or wrn-D-K with a depth D of 10, 16, 22, "
        f"... {MAX_DEPTH} and a widen factor K from 1 to {MAX_WIDEN}."
    )


class WideResNet(nn.Module):
    """`wrn-D-K`: three stages of (D - 4) / 6 blocks, ending in 64 * K features."""

    def __init__(self, name: str, n_classes: int) -> None:
        super().__init__()
        depth, widen = parse_name(name)
        layers: list[nn.Module] = [Convolution(3, 16, 3)]
        width = 16
        for stage in range(3):
            for block in range((depth - 4) // 6):
                outputs = 16 * widen * 2**stage
                layers.append(Block(width, outputs, 2 if stage and not block else 1))
                width = outputs
        self.body = nn.Sequential(*layers, nn.BatchNorm2d(width), nn.ReLU(inplace=True))
        self.head = nn.Linear(width, n_classes)

    def features(self, images: Tensor) -> Tensor:
        """Penultimate features of uint8 images (batch, height, width, 3)."""
        pixels = images.permute(0, 3, 1, 2).float() / 64 - 2  # channels-last, as stored
        maps: Tensor = self.body(pixels)
        # Pooling in this order keeps the gradient channels-last too, which is faster.
        return maps.permute(0, 2, 3, 1).mean((1, 2), dtype=torch.float32)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits
