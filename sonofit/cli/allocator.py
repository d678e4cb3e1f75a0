"""Keeps freed memory in the process. It cannot be undone, so the Python API leaves it alone."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's numbers for them
_MOST_KEPT, _LARGEST_KEPT_BLOCK = 2**30, 2**25


def keep_freed_memory() -> None:
    """glibc gives each layer's activations back to the system, which then has to map and clear them for the next."""
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, _MOST_KEPT)
        libc.mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
