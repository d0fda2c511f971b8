"""The interface of a style's training data, and random numbers for writing one.

Samples are numbered 0, 1, 2, ... without end. Everything random about one is computed from the seed and
that position, so no sampler has a state to save and any process can draw any sample.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray

from raysr.data.seeding import derive_seed

Batch = dict[str, torch.Tensor]
Positions = Sequence[int] | NDArray[np.integer]

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MOST_AT_ONCE = 50
_MOST_PIXELS_AT_ONCE = _MOST_AT_ONCE * 128**2


class BatchSource(Protocol):
    """Training data that can make the sample of any position, in any process."""

    def __len__(self) -> int:
        """The number of samples in one epoch."""

    def batch(self, positions: range) -> Batch:
        """CPU tensors with one row per position. Leaves the global random state as it was."""


@runtime_checkable
class PlannedSource(Protocol):
    """A source whose random choices are drawn where it is loaded, and carried out on the training device."""

    def plan(self, positions: Sequence[int]) -> Any:
        """Plain values and arrays, which a loading process sends along with the batch."""

    def apply(self, batch: Batch, plan: Any) -> Batch:
        """Completes a batch on the device, to one row per position. It counts as data time."""


def chunks(count: int, side: int) -> list[range]:
    """The images that are handled at once. Scores must not depend on the batch or the workers."""
    size = max(1, min(_MOST_AT_ONCE, _MOST_PIXELS_AT_ONCE // side**2))
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def shuffled_indices(
    seed: int, positions: Positions, count: int, purpose: str = "order"
) -> NDArray[np.int64]:
    """Which of `count` items each position shows. Every epoch is a fresh permutation of them."""
    return indices_by_epoch(positions, count, lambda epoch: _permutation(seed, epoch, count, purpose))


def indices_by_epoch(
    positions: Positions, length: int, order_of: Callable[[int], NDArray[np.int64]]
) -> NDArray[np.int64]:
    """The item at each position, where `order_of` gives the `length` items of an epoch by its number."""
    epochs, places = np.divmod(np.asarray(positions, dtype=np.int64), length)
    indices = np.empty_like(places)
    for epoch in sorted(set(epochs.tolist())):
        within = epochs == epoch
        indices[within] = order_of(epoch)[places[within]]
    return indices


def uniform_draws(seed: int, positions: Positions, purpose: str, draws: int) -> NDArray[np.float64]:
    """`draws` numbers in [0, 1) for each position, as rows. Far cheaper than a generator per sample."""
    states = _splitmix(np.uint64(derive_seed(seed, 0, purpose)), np.asarray(positions, dtype=np.uint64))
    bits = _splitmix(states[:, None], np.arange(draws, dtype=np.uint64))
    return (bits >> np.uint64(11)) * 2.0**-53


def sample_generator(seed: int, position: int, purpose: str) -> np.random.Generator:
    """A generator of one sample's own. Different purposes give independent numbers."""
    return np.random.default_rng(derive_seed(seed, position, purpose))


@functools.lru_cache(maxsize=8)
def _permutation(seed: int, epoch: int, count: int, purpose: str) -> NDArray[np.int64]:
    # The keys never tie, so the order depends neither on NumPy's sort nor on its generators.
    state = np.uint64(derive_seed(seed, epoch, f"permutation/{purpose}"))
    return np.argsort(_splitmix(state, np.arange(count, dtype=np.uint64)))


def _splitmix(state: np.uint64 | NDArray[np.uint64], counters: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Outputs number `counters` of SplitMix64 (Steele et al. 2014) started at `state`."""
    bits = state + (counters + np.uint64(1)) * _GOLDEN_GAMMA
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
