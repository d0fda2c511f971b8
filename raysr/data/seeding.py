"""Random state as a function of the seed and the position, so that a checkpoint needs to hold only those.

Stored runs continue with the numbers that these functions give, so none of them may change.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def derive_seed(*parts: object) -> int:
    """Unrelated 64-bit seeds for different `parts`, the same in every process."""
    return int.from_bytes(hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest())


def seed_everything(device: torch.device, *parts: object) -> None:
    """Gives the global generators of torch, NumPy and `random` one seed."""
    seed = derive_seed(*parts) >> 1
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def seed_each(device: torch.device, *parts: object) -> None:
    """Gives each its own seed. All three are Mersenne Twisters, so one seed gives them related numbers."""
    torch.default_generator.manual_seed(derive_seed(*parts, "torch"))
    np.random.seed(divmod(derive_seed(*parts, "numpy"), 2**32))
    random.seed(derive_seed(*parts, "random"))
    if device.type == "cuda":
        torch.cuda.manual_seed(derive_seed(*parts, "cuda"))


@contextmanager
def random_state_restored(device: torch.device = CPU) -> Iterator[None]:
    """Puts the global generators' states back after the block."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@contextmanager
def seeded(device: torch.device, *parts: object) -> Iterator[None]:
    """Seeds every global generator for the block, and puts their states back afterwards."""
    with random_state_restored(device):
        seed_everything(device, *parts)
        yield
