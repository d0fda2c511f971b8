"""How much memory one object may take, and how running out of it shows."""

import re
from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# Only the CUDA caching allocator has an exception class of its own.
_OUT_OF_MEMORY = re.compile("DefaultCPUAllocator|bad_alloc|out of memory|_ALLOC_FAILED|calculation overflow")


def memory_allowance() -> int:
    """Half of the bytes that this process could ever use. Training needs several copies of what it holds."""
    limits = [psutil.virtual_memory().total]
    limits += [psutil.Process().rlimit(psutil.RLIMIT_AS)[0]] if psutil.LINUX else []
    container = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    limits += [] if container == "max" else [int(container)]
    return min(limit for limit in limits if limit > 0) // 2


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, NumPy or torch could not allocate something, on any device."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch's
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
