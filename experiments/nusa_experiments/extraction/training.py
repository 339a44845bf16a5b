"""Train a WideResNet, with the images on the device and a checkpoint after each epoch."""

import hashlib
import math
import pickle
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nusa.preprocessing.wideresnet import SIDE, Convolution, WideResNet
from nusa.support.errors import InputError
from nusa.support.files import atomic_write

BATCH = 128
SHIFT = 3  # pixels that an image may move each way
WARM_UP = 0.03  # share of the steps in which the rate rises; it then falls linearly to zero


def random_corners(count: int, generator: torch.Generator) -> Tensor:
    """The top and left (2, count, 1) of some crops."""
    return torch.randint(2 * SHIFT + 1, (2, count, 1), generator=generator)


def augment(padded: Tensor, flip: Tensor, corners: Tensor) -> Tensor:
    """Crops of padded images (batch, height, width, 3), mirrored where `flip`."""
    rows, columns = corners + torch.arange(SIDE, device=padded.device)
    columns = torch.where(flip[:, None], columns.flip(1), columns)
    image = torch.arange(len(padded), device=padded.device)
    return padded[image[:, None, None], rows[:, :, None], columns[:, None, :]]


def reduced_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that this device computes in natively, if any."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return None


def train_backbone(
    name: str,
    images: Tensor,
    labels: Tensor,
    *,
    epochs: int,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    progress: Callable[[int, int], None],
) -> WideResNet:
    """Train on uint8 images (n, 32, 32, 3) with labels 0..k-1, resuming from `checkpoint`."""
    content = hashlib.sha256(images.numpy().tobytes() + labels.numpy().tobytes()).hexdigest()
    job = {"backbone": name, "epochs": epochs, "seed": seed, "images": content}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        net = WideResNet(name, int(labels.max()) + 1).to(device)
    filters = [m.weight for m in net.modules() if isinstance(m, Convolution)]
    others = [p for p in net.parameters() if all(p is not f for f in filters)]
    optimizers = [
        torch.optim.Muon(filters, lr=0.015, momentum=0.9, weight_decay=0.08),
        torch.optim.AdamW(others, lr=0.005, weight_decay=0.02),
    ]
    peak_rates = [optimizer.defaults["lr"] for optimizer in optimizers]
    dtype = reduced_precision(device)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    stateful: list[Any] = [net, *optimizers]

    first_epoch = 0
    if checkpoint.exists():
        saved = _read_checkpoint(checkpoint, job)
        for part, state in zip(stateful, saved["states"], strict=True):
            part.load_state_dict(state)
        first_epoch = saved["epoch"]

    edges = torch.arange(-SHIFT, SIDE + SHIFT).abs()
    mirror = torch.minimum(edges, 2 * (SIDE - 1) - edges)
    padded, labels = images[:, mirror][:, :, mirror].to(device), labels.to(device)
    # Each image is mirrored in every other epoch, which repeats less than a coin toss would.
    parity = torch.randint(2, (len(labels),), generator=torch.Generator().manual_seed(seed))
    steps = math.ceil(len(labels) / BATCH)
    total = epochs * steps
    for epoch in range(first_epoch, epochs):
        generator = torch.Generator().manual_seed(seed * 100_003 + epoch + 1)
        flip = ((parity + epoch) % 2 == 1).to(device)
        order = torch.randperm(len(labels), generator=generator).to(device)
        # All of an epoch's random choices go to the device at once, so that no step waits for it.
        batches = order.tensor_split(steps)
        drawn = torch.cat([random_corners(len(rows), generator) for rows in batches], 1).to(device)
        plan = zip(batches, drawn.tensor_split(steps, 1), strict=True)
        for step, (rows, corners) in enumerate(plan, epoch * steps):
            rate = min((step + 1) / (WARM_UP * total), (1 - step / total) / (1 - WARM_UP), 1)
            with torch.autocast(device.type, dtype) if dtype else nullcontext():
                logits = net(augment(padded[rows], flip[rows], corners))
            scaler.scale(functional.cross_entropy(logits.float(), labels[rows])).backward()
            for optimizer, peak in zip(optimizers, peak_rates, strict=True):
                optimizer.param_groups[0]["lr"] = peak * rate
                scaler.step(optimizer)
            scaler.update()
            net.zero_grad()
            progress(step + 1, total)
        with atomic_write(checkpoint) as scratch:
            states = [part.state_dict() for part in stateful]
            torch.save({"job": job, "epoch": epoch + 1, "states": states}, scratch)
    return net.eval()


def _read_checkpoint(path: Path, job: dict[str, object]) -> dict[str, Any]:
    unreadable = (pickle.UnpicklingError, zipfile.BadZipFile, RuntimeError, EOFError, OSError)
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not read them
            if archive.testzip():
                raise zipfile.BadZipFile("it does not match its checksum")
        saved: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        different = [key for key in job if saved["job"][key] != job[key]]
    except (*unreadable, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or is no checkpoint. Delete it to start anew."
        ) from error
    if different:
        raise InputError(
            f"{path} is from a training with other {', '.join(different)}. "
            "Repeat that command, choose another --out, or delete the checkpoint."
        )
    return saved
