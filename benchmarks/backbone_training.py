"""Time the training of a WideResNet beside a plain torch loop, on one CPU thread.

The plain loop has the same network, batch size, channels-last layout, precision and allocator
settings. It uses SGD, and does not augment the images. Our side is all that `extract-features`
does in a step: augmentation, Muon and AdamW. The two take turns step by step.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nusa.preprocessing.wideresnet import SIDE, WideResNet
from nusa.support.memory import keep_freed_memory
from nusa_experiments.extraction.training import BATCH, native_16_bit_type, train_backbone

CPU = torch.device("cpu")
N_CLASSES = 10
N_WARM_UP_STEPS = 3


class PlainLoop:
    """Mixed-precision training as torch's tutorials show it."""

    def __init__(self, name: str) -> None:
        self.net = WideResNet(name, N_CLASSES)
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1, momentum=0.9)
        self.has_bfloat16 = native_16_bit_type(CPU) is not None

    def step(self, images: Tensor, labels: Tensor) -> None:
        """Take one gradient step."""
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.has_bfloat16):
            loss = functional.cross_entropy(self.net(images), labels)
        loss.backward()
        self.optimizer.step()


def seconds_per_step(name: str, n_steps: int) -> tuple[float, float]:
    """Return the median CPU seconds of a step of the plain loop, and of ours."""
    n_images = (N_WARM_UP_STEPS + n_steps) * BATCH
    images = torch.randint(256, (n_images, SIDE, SIDE, 3), dtype=torch.uint8)
    labels = torch.arange(n_images) % N_CLASSES
    batches = zip(images.split(BATCH), labels.split(BATCH), strict=True)
    plain = PlainLoop(name)
    starts = []
    ends = []

    def plain_step(_done: int, _total: int) -> None:
        """Run after each of our steps, in place of a progress bar."""
        starts.append(time.process_time())
        plain.step(*next(batches))
        ends.append(time.process_time())

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "training.checkpoint")
        options = {"epochs": 1, "seed": 0, "device": CPU, "checkpoint": checkpoint}
        train_backbone(name, images, labels, progress=plain_step, **options)
    plain_seconds = np.subtract(ends, starts)
    our_seconds = np.subtract(starts[1:], ends[:-1])
    return np.median(plain_seconds[-n_steps:]), np.median(our_seconds[-n_steps:])


def main() -> None:
    """Print the images per CPU second of each side, and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="wrn-16-1")
    parser.add_argument("--steps", type=int, default=40)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    keep_freed_memory()
    plain, ours = seconds_per_step(args.backbone, args.steps)
    precision = "bfloat16" if native_16_bit_type(CPU) else "float32"
    print(
        f"{args.backbone} in {precision}, images per CPU second: plain loop {BATCH / plain:,.0f}, "
        f"nusa {BATCH / ours:,.0f}. Ratio {plain / ours:.2f}"
    )


if __name__ == "__main__":
    main()
