"""The order of a streamed set: a function of the seed, the position, the set and the batch size.

Each epoch shuffles the shards, and the blocks within each, into one line. The line is cut into lanes, which
are read side by side, each block in a shuffled order. A place in the batch always reads the same lanes. So
whichever ranks share out the batch, they fetch different blocks, and each needs only a few at a time.

Stored runs continue with this order, so it may not change.
"""

import bisect
import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from raysr.data.shards.index import Shard
from raysr.data.source import Positions, uniform_draws

_LANES = 64
_PLACES_PER_LANE = 4  # of a batch that is too large for `_LANES`
# A block at which two lanes meet is fetched twice, so a small set gets fewer lanes.
_FEWEST_BLOCKS_PER_LANE = 16
_MOST_CROPS = 32
_STEPS_AHEAD = (4, 32)  # the fewest and the most
_KEPT_SHUFFLES = 2048


class StreamOrder:
    """Images are numbered through all the shards. With a `patch`, each gives as many crops as cover it."""

    def __init__(self, shards: Sequence[Shard], batch_size: int, patch: int | None) -> None:
        self._counts = tuple(shard.images for shard in shards)
        self._per_block = [shard.per_block for shard in shards]
        self._firsts = [0, *np.cumsum(self._counts).tolist()]
        self.images = self._firsts[-1]
        covering = sum(shard.pixels for shard in shards) / self.images / patch**2 if patch else 1
        self.crops = min(max(round(covering), 1), _MOST_CROPS)
        self.epoch = self.images * self.crops
        blocks = sum(math.ceil(shard.images / shard.per_block) for shard in shards)
        # Neighbouring places of a batch form a column, and the columns take turns among their own lanes.
        widest = max(_LANES, batch_size // _PLACES_PER_LANE)
        self._batch_size = batch_size
        self._columns = max(count for count in range(1, widest + 1) if batch_size % count == 0)
        self.lanes_per_column = max(min(_LANES, blocks // _FEWEST_BLOCKS_PER_LANE) // self._columns, 1)
        self.lanes = self._columns * self.lanes_per_column
        per_block = max(self.epoch // blocks, 1)
        fewest, most = (math.ceil(steps * batch_size / self.lanes) for steps in _STEPS_AHEAD)
        farthest = min(max(per_block // 2, fewest), most)
        self._turns_ahead = range(farthest, 0, -per_block)
        self._lines: dict[tuple[int, str, int], tuple[list[int], list[int]]] = {}

    def indices(self, seed: int, positions: Positions, purpose: str) -> list[int]:
        """The image of each position."""
        return [self._image(seed, purpose, sample) for sample in self._by_column(positions).tolist()]

    def upcoming(self, seed: int, positions: Positions, purpose: str) -> list[int]:
        """Images that the lanes of these positions come to soon, the soonest first."""
        samples = self._by_column(positions).tolist()
        later = (sample + turns * self.lanes for turns in self._turns_ahead[::-1] for sample in samples)
        return [self._image(seed, purpose, sample) for sample in later]

    def block_of(self, index: int) -> range:
        """The images that are fetched together with this one."""
        shard = bisect.bisect_right(self._firsts, index) - 1
        first = index - (index - self._firsts[shard]) % self._per_block[shard]
        return range(first, min(first + self._per_block[shard], self._firsts[shard + 1]))

    def _by_column(self, positions: Positions) -> NDArray[np.int64]:
        """Renumbers each batch's samples, so that a sample's remainder by the columns is its column."""
        batches, places = np.divmod(np.asarray(positions, np.int64), self._batch_size)
        column, row = np.divmod(places, self._batch_size // self._columns)
        return batches * self._batch_size + row * self._columns + column

    def _image(self, seed: int, purpose: str, sample: int) -> int:
        epoch, within = divmod(sample, self.epoch)
        turn, lane = divmod(within, self.lanes)
        length, longer = divmod(self.epoch, self.lanes)
        place = lane * length + min(lane, longer) + turn
        shard, place = _part_at(self._line(seed, purpose, epoch), place)
        count, per_block, name = self._counts[shard], self._per_block[shard], f"{purpose}/{epoch}/{shard}"
        block, place = _part_at(_blocks_in_line(seed, name, count, per_block, self.crops), place)
        first = block * per_block
        rounds = _shuffled_rounds(seed, f"{name}/{block}", min(per_block, count - first), self.crops)
        return self._firsts[shard] + first + rounds[place]

    def _line(self, seed: int, purpose: str, epoch: int) -> tuple[list[int], list[int]]:
        if (key := (seed, purpose, epoch)) not in self._lines:
            if len(self._lines) > 8:
                self._lines.clear()
            self._lines[key] = _in_line(seed, f"{purpose}/{epoch}", np.array(self._counts) * self.crops)
        return self._lines[key]


def _in_line(seed: int, name: str, lengths: NDArray[np.int64]) -> tuple[list[int], list[int]]:
    """Parts of these lengths, shuffled and laid end to end: their numbers, and where each starts."""
    order = np.argsort(uniform_draws(seed, [0], f"line/{name}", len(lengths))[0], kind="stable")
    return order.tolist(), (np.cumsum(lengths[order]) - lengths[order]).tolist()


def _part_at(line: tuple[list[int], list[int]], place: int) -> tuple[int, int]:
    """The part that holds this place of a line, and the place within it."""
    numbers, starts = line
    found = bisect.bisect_right(starts, place) - 1
    return numbers[found], place - starts[found]


@functools.lru_cache(maxsize=_KEPT_SHUFFLES // 4)
def _blocks_in_line(
    seed: int, name: str, images: int, per_block: int, crops: int
) -> tuple[list[int], list[int]]:
    return _in_line(seed, name, np.minimum(images - np.arange(0, images, per_block), per_block) * crops)


@functools.lru_cache(maxsize=_KEPT_SHUFFLES)
def _shuffled_rounds(seed: int, name: str, images: int, crops: int) -> list[int]:
    """Each image of a block gives one crop before any gives its next."""
    draws = uniform_draws(seed, range(crops), f"rounds/{name}", images)
    return list(np.argsort(draws, axis=1, kind="stable").ravel().tolist())
