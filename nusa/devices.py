"""Choose the torch device, and prepare a process for long numerical work."""

import ctypes
import platform
import threading
from functools import cache
from typing import TYPE_CHECKING

from nusa.errors import InputError, option

if TYPE_CHECKING:
    import torch

# A network takes every core by itself, and its hooks and tokenizer are not safe between threads.
ONE_AT_A_TIME = threading.Lock()
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str) -> "torch.device":
    """The named device; for `auto`, the first of CUDA, MPS and the CPU that works."""
    import torch

    present = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    present = ["cuda", *present] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name != "auto" and name not in present:
        raise InputError(
            f"{option('device', name)} is not available. Choose auto, {', '.join(present)}."
        )
    return torch.device(next(filter(_works, present)) if name == "auto" else name)


@cache
def _works(name: str) -> bool:
    """A GPU may be listed and yet be too old for this torch, or be full."""
    import torch

    try:
        ones = torch.ones(1, 1, 2, 2, device=name)
        return torch.nn.functional.conv2d(ones, ones).item() == 4
    except (RuntimeError, AssertionError):
        return False


def keep_freed_memory() -> None:
    """Let glibc reuse large blocks. Otherwise each step of a loop faults their pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 512 * 2**20)
