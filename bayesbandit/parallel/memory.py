"""Keeping freed memory for a run's next arrays."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # From glibc's malloc.h.
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**30}
_USUAL = {_MMAP_MAX: 2**16, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}  # Where glibc's own tuning ends.


@contextmanager
def memory_kept() -> Iterator[None]:
    """glibc gives a large array's pages back at once, and fresh ones take several times as long to fill."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    library, start = ctypes.CDLL(None), time.monotonic()
    for setting in _KEEPING.items():
        library.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            library.mallopt(*setting)
        if time.monotonic() > start + 1:  # A short run holds little, and another is likely to follow.
            library.malloc_trim(0)
