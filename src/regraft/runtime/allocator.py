"""Tuning the C allocator. It lasts, so it is not done in a program that only loads a model."""

import ctypes
import platform
from contextlib import suppress
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these options


@cache
def keep_freed_memory() -> None:
    """Otherwise glibc returns each large activation to the system, and faults in the next."""
    if platform.libc_ver()[0] == "glibc":
        with suppress(OSError, AttributeError):
            for option in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
                ctypes.CDLL(None).mallopt(option, 1 << 30)
