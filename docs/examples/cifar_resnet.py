"""The CIFAR-10 ResNets of He, Zhang, Ren and Sun (2016, section 4.2), as a model file for nusa.

Use it as `--backbone cifar_resnet.py:resnet20`. The attribute names are the keys of the checkpoints
that Yerlan Idelbayev published in github.com/akamaster/pytorch_resnet_cifar10.
"""

from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    """Two 3 × 3 convolutions, and a shortcut without parameters."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.added_channels = out_channels - in_channels
        stride = 2 if self.added_channels else 1
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        """Return the activated sum of the residual and the shortcut."""
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.added_channels:  # take every other pixel, between channels of zeros
            half = self.added_channels // 2
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, half, half))
        return (residual + x).relu()


class CifarResNet(nn.Module):
    """A ResNet of 6 n + 2 layers: three stages of n blocks, with 16, 32 and 64 channels."""

    def __init__(self, n_blocks: int, n_classes: int = 10) -> None:
        super().__init__()

        def stage(in_channels: int, out_channels: int) -> nn.Sequential:
            others = (Block(out_channels, out_channels) for _ in range(n_blocks - 1))
            return nn.Sequential(Block(in_channels, out_channels), *others)

        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1 = stage(16, 16)
        self.layer2 = stage(16, 32)
        self.layer3 = stage(32, 64)
        self.linear = nn.Linear(64, n_classes)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of normalised images of shape (batch, 3, height, width)."""
        x = self.bn1(self.conv1(images)).relu()
        x = self.layer3(self.layer2(self.layer1(x)))
        return self.linear(x.mean(dim=(2, 3)))


def resnet20() -> nn.Module:
    """Return an untrained ResNet-20."""
    return CifarResNet(n_blocks=3)


def resnet56() -> nn.Module:
    """Return an untrained ResNet-56."""
    return CifarResNet(n_blocks=9)
