"""The C allocator. Tuning it cannot be undone, so only processes that raysr owns do that."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so every step would fault its activations in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's numbers for them
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)  # the most that it accepts
        libc.mallopt(trim_threshold, 2**30)


def share_freed_memory() -> None:
    """Lets threads use one heap. glibc gives each its own, and hands those back whatever it has been told."""
    if platform.libc_ver()[0] == "glibc":
        arena_max = -8
        ctypes.CDLL(None).mallopt(arena_max, 1)


def return_freed_memory() -> None:
    """Give the system what the allocator has kept, where another process does the work from now on."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
