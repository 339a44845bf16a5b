"""Choose the torch device, and prepare a process for long numerical work."""

import ctypes
import platform
import threading
from functools import cache
from typing import TYPE_CHECKING

from nusa.support.errors import InputError, spell_option

if TYPE_CHECKING:
    import torch

# A network takes every core by itself, and its hooks and tokenizer are not thread-safe.
NETWORK_LOCK = threading.Lock()

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MEBIBYTE = 2**20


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


@cache
def _works(name: str) -> bool:
    """Try a convolution: a GPU may be listed and yet be too old for this torch, or be full."""
    import torch

    try:
        ones = torch.ones(1, 1, 2, 2, device=name)
        return torch.nn.functional.conv2d(ones, ones).item() == ones.numel()
    except (RuntimeError, AssertionError):
        return False


def keep_freed_memory() -> None:
    """Let glibc reuse large blocks. Otherwise each step of a loop faults their pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * MEBIBYTE)
        mallopt(M_TRIM_THRESHOLD, 512 * MEBIBYTE)
