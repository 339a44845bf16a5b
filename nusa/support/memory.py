"""Tune the memory allocator of a process for long work."""

import ctypes
import platform

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MEBIBYTE = 2**20


def keep_freed_memory() -> None:
    """Let glibc reuse large blocks. Otherwise each step of a loop faults their pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * MEBIBYTE)
        mallopt(M_TRIM_THRESHOLD, 512 * MEBIBYTE)
