"""WideResNet (Zagoruyko and Komodakis, 2016) for 32 × 32 images.

The attribute names of these modules are the keys of stored weights, and cannot be renamed.
"""

import re
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from nusa.support.errors import InputError

SIDE = 32
STEM_CHANNELS = 16
N_STAGES = 3
DEPTHS = range(10, 203, 6)  # 6 n + 4, for n blocks in each stage
WIDEN_FACTORS = range(1, 21)

Activation = Callable[[nn.BatchNorm2d, Tensor], Tensor]


def normalize_and_rectify(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """Return the ReLU of the batch normalization of `x`."""
    return norm(x).relu_()


class Convolution(nn.Module):
    """A convolution whose weight is a matrix of shape (out, height × width × in).

    The Muon optimizer takes only matrices, and this order is the filters' channels-last layout.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        fan_in = kernel_size * kernel_size * in_channels
        self.weight = nn.Parameter(torch.randn(out_channels, fan_in) / fan_in**0.5)

    def forward(self, x: Tensor) -> Tensor:
        """Convolve, with padding that keeps the size at stride 1."""
        size = self.kernel_size
        filters = self.weight.view(len(self.weight), size, size, -1).permute(0, 3, 1, 2)
        return functional.conv2d(x, filters, stride=self.stride, padding=size // 2)


class ResidualBlock(nn.Module):
    """A pre-activation residual block."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, activate: Activation
    ) -> None:
        super().__init__()
        self.activate = activate
        self.norm1 = nn.BatchNorm2d(in_channels)
        self.conv1 = Convolution(in_channels, out_channels, kernel_size=3, stride=stride)
        self.norm2 = nn.BatchNorm2d(out_channels)
        self.conv2 = Convolution(out_channels, out_channels, kernel_size=3)
        self.shortcut: Convolution | None = None
        if in_channels != out_channels:
            self.shortcut = Convolution(in_channels, out_channels, kernel_size=1, stride=stride)

    def forward(self, x: Tensor) -> Tensor:
        """Return the residual plus the input, which is projected if the channels change."""
        activated = self.activate(self.norm1, x)
        hidden = self.activate(self.norm2, self.conv1(activated))
        residual: Tensor = self.conv2(hidden)
        skipped = x if self.shortcut is None else self.shortcut(activated)
        return residual.add_(skipped)


def parse_name(name: str) -> tuple[int, int]:
    """Return the depth D and the widen factor K in the name `wrn-D-K`."""
    if match := re.fullmatch(r"wrn-([0-9]{1,3})-([0-9]{1,2})", name):
        depth = int(match[1])
        widen_factor = int(match[2])
        if depth in DEPTHS and widen_factor in WIDEN_FACTORS:
            return depth, widen_factor
    raise InputError(
        f"Unknown backbone '{name}'. Use FILE.py:NAME, timm:NAME, torchvision:NAME, hf:NAME, or "
        f"wrn-D-K with a depth D of 10, 16, 22, ... {DEPTHS[-1]} and a widen factor K from 1 to "
        f"{WIDEN_FACTORS[-1]}."
    )


class WideResNet(nn.Module):
    """`wrn-D-K`: three stages of (D − 4) / 6 residual blocks, which give 64 × K features.

    Training may pass a quicker `activate`, which must compute what the default does.
    """

    def __init__(
        self, name: str, n_classes: int, activate: Activation = normalize_and_rectify
    ) -> None:
        super().__init__()
        depth, widen_factor = parse_name(name)
        blocks_per_stage = (depth - 4) // 6
        layers: list[nn.Module] = [Convolution(3, STEM_CHANNELS, kernel_size=3)]
        channels = STEM_CHANNELS
        for stage in range(N_STAGES):
            stage_channels = STEM_CHANNELS * widen_factor * 2**stage
            for block in range(blocks_per_stage):
                downsamples = stage > 0 and block == 0
                stride = 2 if downsamples else 1
                layers.append(ResidualBlock(channels, stage_channels, stride, activate))
                channels = stage_channels
        self.body = nn.Sequential(*layers, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))
        self.head = nn.Linear(channels, n_classes)

    def features(self, images: Tensor) -> Tensor:
        """Return the penultimate features of uint8 images of shape (batch, height, width, 3)."""
        # From 0..255 to about −2..2. The memory layout stays channels-last.
        pixels = images.permute(0, 3, 1, 2).float() / 64 - 2
        feature_maps: Tensor = self.body(pixels)
        # Pooling in this order keeps the gradient channels-last too, which is faster.
        return feature_maps.permute(0, 2, 3, 1).mean((1, 2), dtype=torch.float32)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of uint8 images of shape (batch, height, width, 3)."""
        return self.head(self.features(images))
