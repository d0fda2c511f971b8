"""The order of a user's own sampler, as a function of the seed and the position."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from raysr.data.seeding import CPU, seeded
from raysr.errors import InputError
from raysr.styles.metric.balanced import EpochOrder
from raysr.styles.metric.data_config import SamplerConfig

log = logging.getLogger(__name__)

_LONGEST_EPOCH = 10_000_000


class SampledOrder(EpochOrder):
    """Each epoch builds the sampler anew under its own seed, so that there is no state to save.

    Every epoch has as many whole batches as the first.
    """

    def __init__(
        self,
        section: SamplerConfig,
        labels: NDArray[np.int64],
        extras: Mapping[str, np.ndarray],
        *,
        batch_size: int,
        seed: int,
    ) -> None:
        self._section, self._labels, self._extras = section, labels, extras
        self._batch_size, self._seed = batch_size, seed
        first = self._draw(0)
        self._cached, self._length = (0, first), len(first)
        if np.array_equal(first, self._draw(1)):
            log.warning(
                "`data.sampler` gives the same order in every epoch. To vary it, draw from the global "
                "generators of torch, NumPy or `random`, or give the sampler a method `set_epoch`."
            )
        if not np.array_equal(first, self._draw(0)):
            raise InputError(
                "it gives another order each time for one seed, so workers would disagree and the run could "
                "not resume. Draw from the global generators of torch, NumPy or `random`, which are seeded."
            )

    def _epoch_order(self, epoch: int) -> NDArray[np.int64]:
        return np.resize(self._draw(epoch), self._length)

    def _draw(self, epoch: int) -> NDArray[np.int64]:
        size, count = self._batch_size, len(self._labels)
        longest = max(_LONGEST_EPOCH, 10 * count)
        with seeded(CPU, self._seed, "sampler", epoch):
            extras = {key: values.copy() for key, values in self._extras.items()}
            sampler = self._section.build(labels=self._labels.copy(), batch_size=size, extras=extras)
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
            if not isinstance(sampler, Iterable):
                raise InputError(f"must give indices to iterate over, not a {type(sampler).__name__}")
            order = list(itertools.islice(self._flattened(sampler), longest + 1))
        if len(order) > longest:
            raise InputError(f"it gave over {longest:,} indices. It must end after one epoch.")
        if len(order) < size:
            raise InputError(f"it gave {len(order)} indices, which is less than a batch of {size}")
        if min(order) < 0 or max(order) >= count:
            raise InputError(
                f"it gave indices from {min(order)} to {max(order)}, but there are {count:,} images"
            )
        return np.array(order[: len(order) // size * size], dtype=np.int64)

    def _flattened(self, sampler: Iterable[object]) -> Iterator[int]:
        """Only the last batch may be short."""
        size = before = self._batch_size
        for item in sampler:
            given = np.asarray(item)
            if given.dtype.kind not in "iu" or given.ndim > 1:
                raise InputError(f"it must give indices or lists of them, but gave {item!r:.80}")
            if before < size or given.size > size:
                wrong = before if before < size else given.size
                raise InputError(f"it gave a batch of {wrong}, but `train.batch_size` is {size}")
            before = given.size if given.ndim else size
            yield from given.ravel().tolist()
