"""Choose the torch device, and prepare a process for long numerical work."""

import ctypes
import platform
from typing import TYPE_CHECKING

from nusa.errors import InputError, option

if TYPE_CHECKING:
    import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str) -> "torch.device":
    """The named device; for `auto`, the first present of CUDA, MPS and the CPU."""
    import torch

    present = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    present = ["cuda", *present] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name != "auto" and name not in present:
        raise InputError(
            f"{option('device', name)} is not available. Choose auto, {', '.join(present)}."
        )
    return torch.device(present[0] if name == "auto" else name)


def keep_freed_memory() -> None:
    """Let glibc reuse large blocks. Otherwise each step of a loop faults their pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 512 * 2**20)
