"""Train a WideResNet, with the images on the device and a checkpoint after each epoch."""

import hashlib
import math
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nusa.preprocessing.wideresnet import (
    SIDE,
    Activation,
    Convolution,
    WideResNet,
    normalize_and_rectify,
)
from nusa.support.devices import float32_kernels
from nusa.support.errors import InputError
from nusa.support.files import atomic_write
from nusa.support.logger import ProgressCallback

BATCH = 128  # images in a training step, at most
SHIFT = 3  # the pixels by which a random crop may move in each direction
WARMUP_SHARE = 0.03  # of all steps
MUON_OPTIONS: dict[str, Any] = {"lr": 0.015, "momentum": 0.9, "weight_decay": 0.08}  # convolutions
ADAMW_OPTIONS: dict[str, Any] = {"lr": 0.005, "weight_decay": 0.02}  # all other parameters
SEED_STRIDE = 100_003  # more than any number of epochs, so that no two seeds share a stream
MAX_THREADS_FOR_FUSED_NORM = 2  # it uses one, and torch's own layers use them all

CHECKPOINT_ERRORS = (
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


@float32_kernels()  # with deterministic kernels, a resumed training gives the same weights
def train_backbone(
    name: str,
    images: Tensor,
    labels: Tensor,
    *,
    epochs: int,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    progress: ProgressCallback,
) -> WideResNet:
    """Return a trained WideResNet, in evaluation mode.

    Parameters
    ----------
    name : str
        The architecture, as `wrn-D-K`.
    images : uint8 tensor of shape (n_images, 32, 32, 3)
        The training images.
    labels : tensor of shape (n_images,)
        Their classes, from 0 to k − 1.
    epochs : int
        The number of passes over the images.
    seed : int
        Decides the initial weights, the order of the images and their augmentation.
    device : torch.device
        Where to train.
    checkpoint : Path
        Is written after each epoch. If it exists, training resumes from it, with the same result
        as without an interruption.
    progress : callable
        Is called after each step.
    """
    data_hash = hashlib.sha256(images.numpy().tobytes() + labels.numpy().tobytes()).hexdigest()
    job = {"backbone": name, "epochs": epochs, "seed": seed, "images": data_hash}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        n_classes = int(labels.max()) + 1
        net = WideResNet(name, n_classes, _quickest_activation(device)).to(device)
    trainer = _Trainer(net, device)

    first_epoch = 0
    if checkpoint.exists():
        saved = _read_checkpoint(checkpoint, job)
        trainer.load_states(saved["states"])
        first_epoch = saved["epoch"]

    loader = _AugmentedBatches(images, labels, seed, device)
    n_steps = epochs * loader.n_batches
    for epoch in range(first_epoch, epochs):
        first_step = epoch * loader.n_batches
        for step, (batch_images, batch_labels) in enumerate(loader.epoch(epoch), first_step):
            trainer.step(batch_images, batch_labels, _learning_rate_factor(step, n_steps))
            progress(step + 1, n_steps)
        with atomic_write(checkpoint) as temporary:
            torch.save({"job": job, "epoch": epoch + 1, "states": trainer.states()}, temporary)
    return net.eval()


def random_corners(n_crops: int, generator: torch.Generator) -> Tensor:
    """Return the top and the left of random crops from padded images, as (2, n_crops, 1)."""
    return torch.randint(2 * SHIFT + 1, (2, n_crops, 1), generator=generator)


def augment(padded: Tensor, flip: Tensor, corners: Tensor) -> Tensor:
    """Return crops of padded images (batch, height, width, 3), mirrored where `flip` is true."""
    rows, columns = corners + torch.arange(SIDE, device=padded.device)
    columns = torch.where(flip[:, None], columns.flip(1), columns)
    image_indices = torch.arange(len(padded), device=padded.device)
    return padded[image_indices[:, None, None], rows[:, :, None], columns[:, None, :]]


class _AugmentedBatches:
    """Holds the training images on the device, and gives shuffled, cropped and mirrored batches."""

    def __init__(self, images: Tensor, labels: Tensor, seed: int, device: torch.device) -> None:
        self.padded = _pad_by_reflection(images).to(device)
        self.labels = labels.to(device)
        self.seed = seed
        self.device = device
        self.n_batches = math.ceil(len(labels) / BATCH)
        # Each image is mirrored in every other epoch, which repeats less than a coin toss would.
        generator = torch.Generator().manual_seed(seed)
        self.flip_parity = torch.randint(2, (len(labels),), generator=generator)

    def epoch(self, epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the images and labels of each batch. They depend only on the seed and the epoch."""
        generator = torch.Generator().manual_seed(self.seed * SEED_STRIDE + epoch + 1)
        # All of an epoch's random choices go to the device at once, so that no step waits for it.
        flip = ((self.flip_parity + epoch) % 2 == 1).to(self.device)
        order = torch.randperm(len(self.labels), generator=generator).to(self.device)
        batches = order.tensor_split(self.n_batches)
        all_corners = torch.cat([random_corners(len(batch), generator) for batch in batches], dim=1)
        corners_by_batch = all_corners.to(self.device).tensor_split(self.n_batches, dim=1)
        for batch, corners in zip(batches, corners_by_batch, strict=True):
            yield augment(self.padded[batch], flip[batch], corners), self.labels[batch]


class _Trainer:
    """A network with its optimizers, which trains in mixed precision where the device has it."""

    def __init__(self, net: WideResNet, device: torch.device) -> None:
        filters = [module.weight for module in net.modules() if isinstance(module, Convolution)]
        filter_ids = {id(weight) for weight in filters}
        others = [parameter for parameter in net.parameters() if id(parameter) not in filter_ids]
        self.net = net
        self.optimizers = [
            torch.optim.Muon(filters, **MUON_OPTIONS),
            torch.optim.AdamW(others, **ADAMW_OPTIONS),
        ]
        self.device = device
        self.dtype = native_16_bit_type(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)

    def step(self, images: Tensor, labels: Tensor, learning_rate_factor: float) -> None:
        """Take one gradient step, at this multiple of each optimizer's peak learning rate."""
        with torch.autocast(self.device.type, self.dtype) if self.dtype else nullcontext():
            logits = self.net(images)
        loss = functional.cross_entropy(logits.float(), labels)
        self.scaler.scale(loss).backward()
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * learning_rate_factor
            self.scaler.step(optimizer)
        self.scaler.update()
        self.net.zero_grad()

    def states(self) -> list[dict[str, Any]]:
        """Return the `state_dict` of the network, and then that of each optimizer."""
        return [self.net.state_dict(), *(optimizer.state_dict() for optimizer in self.optimizers)]

    def load_states(self, states: list[dict[str, Any]]) -> None:
        """Restore what `states` returned."""
        net_state, *optimizer_states = states
        self.net.load_state_dict(net_state)
        for optimizer, state in zip(self.optimizers, optimizer_states, strict=True):
            optimizer.load_state_dict(state)


def _learning_rate_factor(step: int, n_steps: int) -> float:
    """Return a factor that rises linearly to 1 during the warm-up, then falls linearly to 0."""
    warmup = (step + 1) / (WARMUP_SHARE * n_steps)
    decay = (1 - step / n_steps) / (1 - WARMUP_SHARE)
    return min(warmup, decay, 1)


def _pad_by_reflection(images: Tensor) -> Tensor:
    """Return images (batch, height, width, 3) with `SHIFT` reflected pixels on each side."""
    positions = torch.arange(-SHIFT, SIDE + SHIFT).abs()
    reflected = torch.minimum(positions, 2 * (SIDE - 1) - positions)
    return images[:, reflected][:, :, reflected]


def native_16_bit_type(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type that the device computes in without emulation, if it has one."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return None


def _quickest_activation(device: torch.device) -> Activation:
    has_few_threads = torch.get_num_threads() <= MAX_THREADS_FOR_FUSED_NORM
    if device.type == "cpu" and has_few_threads and native_16_bit_type(device):
        from nusa_experiments.extraction.fused_norm import fused_normalize_and_rectify

        return fused_normalize_and_rectify
    return normalize_and_rectify


def _read_checkpoint(path: Path, job: dict[str, object]) -> dict[str, Any]:
    """Return the checkpoint's contents, after checking that it is intact and from this `job`."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not verify them
            if archive.testzip():
                raise zipfile.BadZipFile("it does not match its checksum")
        saved: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        changed = [key for key in job if saved["job"][key] != job[key]]
    except CHECKPOINT_ERRORS as error:
        raise InputError(
            f"{path} is damaged, or is not a checkpoint. Delete it to train from the start."
        ) from error
    if changed:
        raise InputError(
            f"{path} is from a training run that differs in: {', '.join(changed)}. "
            "Repeat that command, choose another --out, or delete the checkpoint."
        )
    return saved
