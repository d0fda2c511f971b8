"""Random state as a function of the seed and the step, so that a checkpoint needs to hold only those."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*parts: object) -> int:
    """Unrelated 63-bit seeds for different `parts`, the same in every process."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def seed_everything(device: torch.device, *parts: object) -> None:
    seed = derive_seed(*parts)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def seeded(device: torch.device, *parts: object) -> Iterator[None]:
    """Seed every global generator for the block, and put their states back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            seed_everything(device, *parts)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
