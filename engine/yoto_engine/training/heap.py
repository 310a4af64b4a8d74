"""Keeping the memory that one pass through a network frees, for the next."""

import ctypes
import platform

from yoto_spec.config.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the kernel, whose pages each pass would fault in again.

    It changes the whole process, so only a process that exists to train may call it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * MIB)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 256 * MIB)
