"""Choose the torch device, its batch size and its precision."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

from nusa.support.errors import InputError, spell_option

if TYPE_CHECKING:
    import torch

# A network takes every core by itself, and its hooks and tokenizer are not thread-safe.
NETWORK_LOCK = threading.Lock()

# A batch is sized by its pixels, to which the memory for a network's activations is proportional.
PIXELS_PER_CPU_THREAD = 32 * 32 * 32  # the activations then stay in the processor's cache
GPU_BYTES_PER_PIXEL = 4096  # a wide margin, since other programs may use the GPU too
ASSUMED_GPU_BYTES = 8 * 2**30  # for MPS, which shares the computer's memory
MIN_BATCH_SIZE = 8
MAX_BATCH_SIZE = 2048


def choose_device(name: str) -> "torch.device":
    """Return the named device; for "auto", the first of CUDA, MPS and the CPU that works."""
    import torch

    available = []
    if torch.cuda.is_available():
        available += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        available.append("mps")
    available.append("cpu")
    if name == "auto":
        return torch.device(next(filter(_works, available)))
    if name not in available:
        raise InputError(
            f"{spell_option('device', name)} is not available. Choose auto, {', '.join(available)}."
        )
    return torch.device(name)


def has_cuda() -> bool:
    """Return whether "auto" is an NVIDIA GPU. Without that driver, torch is not even imported."""
    return shutil.which("nvidia-smi") is not None and choose_device("auto").type == "cuda"


@cache
def _works(name: str) -> bool:
    """Try a convolution: a GPU may be listed and yet be too old for this torch, or be full."""
    import torch

    try:
        ones = torch.ones(1, 1, 2, 2, device=name)
        return torch.nn.functional.conv2d(ones, ones).item() == ones.numel()
    except (RuntimeError, AssertionError):
        return False


def images_per_batch(device: "torch.device", side: int) -> int:
    """Return how many images of `side` × `side` pixels to pass through a network at once."""
    import torch

    if device.type == "cpu":
        pixels = PIXELS_PER_CPU_THREAD * torch.get_num_threads()
    elif device.type == "cuda":
        pixels = torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_PIXEL
    else:
        pixels = ASSUMED_GPU_BYTES // GPU_BYTES_PER_PIXEL
    size = min(max(pixels // side**2, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
    return size - size % MIN_BATCH_SIZE


@contextmanager
def float32_kernels(tf32: bool = False) -> Iterator[None]:
    """Within this block, compute float32 in full, with cuDNN's deterministic kernels.

    By default torch convolves on a recent GPU in TF32, which keeps 10 of float32's 23 bits.
    With `tf32`, a GPU may do so, and may pick the fastest kernels by timing them.
    """
    from torch import backends

    on_gpu = "tf32" if tf32 else "ieee"
    settings = [
        (backends.cuda.matmul, "fp32_precision", on_gpu),
        (backends.cudnn.conv, "fp32_precision", on_gpu),  # type: ignore[attr-defined]
        (backends.mkldnn.matmul, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (backends.mkldnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (backends.cudnn, "benchmark", tf32),
        (backends.cudnn, "deterministic", not tf32),
    ]
    with ExitStack() as restore:
        for backend, name, value in settings:
            restore.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, value)
        yield
