"""Batches that hold several images of each of their classes, as a function of the seed and the position."""

import math
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from raysr.data.source import Positions, indices_by_epoch, shuffled_indices, uniform_draws

ClassShare = int | Literal["min", "mean", "max"]


class Order(Protocol):
    def __len__(self) -> int:
        """The samples of an epoch."""

    def indices(self, positions: Positions) -> NDArray[np.int64]:
        """The image of each position."""


class EpochOrder:
    """An order of images that is worked out one epoch at a time."""

    _length: int
    _cached: tuple[int, NDArray[np.int64]] | None = None

    def __len__(self) -> int:
        return self._length

    def indices(self, positions: Positions) -> NDArray[np.int64]:
        return indices_by_epoch(positions, self._length, self._cached_order)

    def _cached_order(self, epoch: int) -> NDArray[np.int64]:
        if self._cached is None or self._cached[0] != epoch:
            self._cached = epoch, self._epoch_order(epoch)
        return self._cached[1]

    def _epoch_order(self, epoch: int) -> NDArray[np.int64]:
        raise NotImplementedError


class BalancedOrder(EpochOrder):
    """In each round of an epoch, every class gives a group of `per_class` images, in a fresh order.

    A class goes through its shuffled images before it repeats one, and no batch holds a class twice unless
    there are too few classes. `share` is how many images each class gives in an epoch, rounded up to whole
    groups. The last partial batch is dropped.
    """

    def __init__(
        self, labels: NDArray[np.int64], *, per_class: int, batch_size: int, share: ClassShare, seed: int
    ) -> None:
        self._labels = labels
        self._sizes = np.bincount(labels)
        self._per_class = per_class
        self._groups_per_batch = batch_size // per_class
        self._seed = seed
        self._rounds, self._length = _epoch(self._sizes, per_class, batch_size, share)

    def _epoch_order(self, epoch: int) -> NDArray[np.int64]:
        shuffled = self._permutation(epoch, len(self._labels), "images")
        by_class = shuffled[np.argsort(self._labels[shuffled], kind="stable")]
        classes = self._class_order(epoch)[:, None]
        rounds = np.arange(len(classes))[:, None] // len(self._sizes)
        places = (rounds * self._per_class + np.arange(self._per_class)) % self._sizes[classes]
        starts = np.cumsum(self._sizes) - self._sizes
        return by_class[starts[classes] + places].ravel()

    def _class_order(self, epoch: int) -> NDArray[np.int64]:
        count, width = len(self._sizes), self._groups_per_batch
        rounds: list[NDArray[np.int64]] = []
        for number in range(self._rounds):
            order = self._permutation(epoch * self._rounds + number, count, "classes")
            begun = number * count % width
            if begun and width <= count:  # a batch spans two rounds: fill it with classes that it lacks
                fillers = np.flatnonzero(~np.isin(order, rounds[-1][-begun:]))[: width - begun]
                order = np.concatenate([order[fillers], np.delete(order, fillers)])
            rounds.append(order)
        return np.concatenate(rounds)

    def _permutation(self, number: int, count: int, purpose: str) -> NDArray[np.int64]:
        return shuffled_indices(self._seed, np.arange(count) + number * count, count, purpose)


class StreamedBalancedOrder:
    """As `BalancedOrder` for images that are numbered class by class, with no array as long as the set.

    A round leaves out the few classes that would not fill its last batch, which are others each time. A class
    goes through its images by a random stride.
    """

    def __init__(
        self, sizes: NDArray[np.int64], *, per_class: int, batch_size: int, share: ClassShare, seed: int
    ) -> None:
        self._sizes, self._starts = sizes, np.cumsum(sizes) - sizes
        self._per_class, self._seed = per_class, seed
        self._rounds, self._length = _epoch(sizes, per_class, batch_size, share)
        groups = batch_size // per_class
        self._groups_per_round = len(sizes) // groups * groups or len(sizes)

    def __len__(self) -> int:
        return self._length

    def indices(self, positions: Positions) -> NDArray[np.int64]:
        count = len(self._sizes)
        groups, members = np.divmod(np.asarray(positions, np.int64), self._per_class)
        rounds, places = np.divmod(groups, self._groups_per_round)
        classes = shuffled_indices(self._seed, rounds * count + places, count, "classes")
        epochs, rounds = np.divmod(rounds, self._rounds)
        sizes = self._sizes[classes]
        draws = uniform_draws(self._seed, epochs * count + classes, "images", 2)
        firsts, strides = (draws * sizes[:, None]).astype(np.int64).T
        strides = np.array(
            [_next_coprime(*each) for each in zip(strides.tolist(), sizes.tolist(), strict=True)]
        )
        return (
            self._starts[classes] + (firsts + (rounds * self._per_class + members) % sizes * strides) % sizes
        )


def _next_coprime(number: int, size: int) -> int:
    while math.gcd(number, size) != 1:
        number += 1
    return number


def _epoch(sizes: NDArray[np.int64], per_class: int, batch_size: int, share: ClassShare) -> tuple[int, int]:
    """Its rounds and its samples."""
    images, groups = getattr(sizes, share)() if isinstance(share, str) else share, batch_size // per_class
    rounds = int(max(np.ceil(images / per_class), np.ceil(groups / len(sizes))))
    return rounds, rounds * len(sizes) // groups * batch_size
