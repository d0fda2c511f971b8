"""How many cores this process may really use."""

import math
import os
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """A container sees all of its host's cores, and more threads than its quota only wait for each other."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, _, period = (_QUOTA.read_text() if _QUOTA.exists() else "max").partition(" ")
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))
