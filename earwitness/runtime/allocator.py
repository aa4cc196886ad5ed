"""Tunes the C library's allocator for arrays that live a few milliseconds."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_REUSED_BYTES = 16 << 20


def reuse_freed_memory() -> None:
    """By default glibc hands large blocks back to the kernel, so each batch and each socket read pays page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED_BYTES)
