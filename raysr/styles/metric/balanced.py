"""Batches that hold several images of each of their classes, as a function of the seed and the position."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from raysr.data.source import Positions, indices_by_epoch, shuffled_indices

ClassShare = int | Literal["min", "mean", "max"]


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
        images = getattr(self._sizes, share)() if isinstance(share, str) else share
        classes = len(self._sizes)
        self._rounds = int(max(np.ceil(images / per_class), np.ceil(self._groups_per_batch / classes)))
        self._length = self._rounds * classes // self._groups_per_batch * batch_size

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
