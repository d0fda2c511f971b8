"""Shards as the images of a training set. This stands in for an `ImageSet` in every style."""

import bisect
import copy
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from raysr.data.images.pack import Pack
from raysr.data.images.resize import shrink_pixels
from raysr.data.imageset import Transform
from raysr.data.shards.blocks import Decoder, Layer
from raysr.data.shards.digests import ShardDigests
from raysr.data.shards.folder import ShardFolder, patiently
from raysr.data.shards.index import Table
from raysr.data.shards.order import StreamOrder
from raysr.data.shards.window import Window
from raysr.data.source import Positions, uniform_draws
from raysr.errors import InputError, some_of

log = logging.getLogger(__name__)

_BATCHES_AHEAD = 2


class ShardedImages:
    """The images of one or more folders of shards. Each is a read-only HWC array, uint8 or uint16.

    Any image can be had by its index, but only those that `draw` gives are fetched ahead of need. With a
    `patch`, an epoch draws several crops of that side from each image.
    """

    def __init__(
        self,
        locations: Sequence[str],
        *,
        channels: int = 3,
        batch_size: int = 1,
        patch: int | None = None,
        clips: bool = False,
    ) -> None:
        self.folders = [ShardFolder(location) for location in locations]
        self.channels = channels
        self.shards = [shard for folder in self.folders for shard in folder.index.shards]
        self.label = ", ".join(str(folder.path) for folder in self.folders)
        self.frames = self._count_frames(clips)
        self._starts = [0, *itertools.accumulate(map(len, self.folders))]
        self._batch_size = batch_size
        self._order = StreamOrder(self.shards, batch_size, patch)
        self._table: Table = "images"
        self._singly = False
        self._min_size = 1
        self._previous_start: int | None = None
        self._open([Layer("image")])

    def _count_frames(self, clips: bool) -> int:
        """How many each image has. `clips` is whether the caller takes strips of them."""
        counts = {shard.frames for shard in self.shards}
        if not clips and counts != {None}:
            raise InputError(
                f"{self.label} holds clips. Train on them with `style: sr` and `data.train.frames`."
            )
        if clips and None in counts:
            raise InputError(
                f"{self.label} holds single images. Name it as `photos`, or write shards of clips with "
                "`raysr data prepare --frames N --shards`."
            )
        if len(counts) > 1:
            raise InputError(
                f"the clips of {self.label} differ in length. Write all with the same `--frames`."
            )
        return counts.pop() or 1

    def _open(self, layers: list[Layer]) -> None:
        self._layers, self._layer = layers, 0
        decoder = Decoder(layers, self.channels, self._min_size)
        load = partial(
            _load_block, self.folders, self._starts, decoder, self._table if self._singly else None
        )
        self._window = Window[range, Pack](load, self.label, self._order.lanes_per_column + _BATCHES_AHEAD)

    def _changed(self, layers: list[Layer] | None = None, **attributes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        changed._open(layers or [self._layers[self._layer]])
        return changed

    def __len__(self) -> int:
        return self._order.images

    @property
    def epoch(self) -> int:
        """The samples in which every image is fetched once."""
        return self._order.epoch

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint16 if any(shard.deep for shard in self.shards) else np.uint8)

    @property
    def shortest_side(self) -> int:
        """Before any transform."""
        return min(shard.shortest_side for shard in self.shards)

    @property
    def class_names(self) -> list[str]:
        """Of a single folder, in the order of the labels."""
        return list(self.folders[0].index.classes)

    @property
    def class_sizes(self) -> NDArray[np.int64]:
        """Images without classes count as one class."""
        return np.array(list(self.folders[0].index.classes.values()) or [len(self)])

    @property
    def digests(self) -> list[str]:
        """A hash of each shard."""
        return [shard.digest for shard in self.shards]

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        return [(shard.name, shard.digest) for shard in self.shards]

    @property
    def by_digest(self) -> ShardDigests:
        return ShardDigests(self.folders, self.channels)

    def checked(self, min_size: int, advice: str, *, skip_bad: bool) -> Self:
        """Refuses images under `min_size` a side. With `skip_bad`, others are drawn in their place."""
        sides = [each for folder in self.folders for each in folder.index.sides.items()]
        if not (small := sum(count for side, count in sides if side < min_size)):
            return self
        shards = some_of([shard.name for shard in self.shards if shard.shortest_side < min_size], 3)
        problem = (
            f"{small:,} of the {len(self):,} images in {self.label} are smaller than the "
            f"{min_size}x{min_size} needed, down to {self.shortest_side} pixels a side (in {shards})"
        )
        if small == len(self):
            raise InputError(f"{problem}. {advice}")
        if not skip_bad:
            raise InputError(f"{problem}. {advice} Or set `skip_bad: true` to go on with the others.")
        log.warning(f"{problem}. Others are drawn in their place.")
        return self._changed(_min_size=min_size)

    def derive(self, recipe: str, transform: Transform) -> Self:
        """The images after `transform`, which alone are cached. `recipe` must name all that it depends on."""
        return self._changed([self._layers[self._layer].then(recipe, transform)])

    def partners(self, patch: int) -> Self:
        """The LR images alone, of shards that hold pairs. `patch` is in HR pixels."""
        return self._changed([Layer("lr")], _order=StreamOrder(self.shards, self._batch_size, patch))

    def paired(self, scale: int, *, given: bool) -> tuple[Self, Self]:
        """These images and their LR ones, `given` by the shards or else shrunk. Both are fetched as one."""
        image = self._layers[self._layer]
        shrunk = image.then(f"bicubic 1/{scale}", partial(shrink_pixels, scale=scale))
        large = self._changed([image, Layer("lr") if given else shrunk])
        small = copy.copy(large)
        small._layer = 1
        return large, small

    def unbatched(self) -> Self:
        """In the order that they have without a batch size, and with one sample from each in an epoch."""
        return self._changed(_order=StreamOrder(self.shards, 1, None))

    def by_class(self) -> Self:
        """The images numbered class by class, for `draw_by`. Each is fetched on its own, and not cached."""
        return self._changed(_singly=True, _table="classes" if self.class_names else "images")

    def draw(self, seed: int, positions: Positions, purpose: str = "order") -> NDArray[np.int64]:
        """The image of each position. It fetches those, and starts on what the same places need next."""
        indices = self._order.indices(seed, positions, purpose)
        self.fetch(indices, self._order.upcoming(seed, positions, purpose))
        if self._min_size > 1:
            shares = uniform_draws(seed, positions, f"{purpose}/stand-in", 1)[:, 0].tolist()
            indices = [self._usable(index, share) for index, share in zip(indices, shares, strict=True)]
        return np.array(indices, np.int64)

    def draw_by(self, order: Callable[[np.ndarray], np.ndarray], positions: np.ndarray) -> np.ndarray:
        """As `draw`, in any order. This process's next batches are taken to be as far apart as its last."""
        start, previous = int(positions[0]), self._previous_start
        self._previous_start = start
        indices, upcoming = order(positions), []
        if previous is not None and start > previous:
            for batches in range(1, _BATCHES_AHEAD + 1):
                upcoming += order(positions + batches * (start - previous)).tolist()
        self.fetch(indices.tolist(), upcoming)
        return indices

    def fetch(self, indices: Iterable[int], upcoming: Iterable[int] = ()) -> None:
        """Loads these images at once, and lets go of those that have not been wanted for some batches."""
        self._window.advance(map(self._block_of, indices), map(self._block_of, upcoming))

    def rivals(self, indices: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each drawn image and each of a row of numbers in [0, 1), an image that is at hand with it."""
        rivals = np.empty(shares.shape, np.int64)
        for row, block in enumerate(map(self._block_of, indices.tolist())):
            usable = np.array(self._window[block].about["usable"])
            rivals[row] = block.start + usable[(shares[row] * len(usable)).astype(np.int64)]
        return rivals

    def _usable(self, index: int, share: float) -> int:
        """The image, or else one of its block, or else of the next block that has any."""
        block = self._block_of(index)
        while not (usable := self._window[block].about["usable"]):
            block = self._block_of(block.stop % len(self))
        return index if index - block.start in usable else block.start + usable[int(share * len(usable))]

    def _block_of(self, index: int) -> range:
        return range(index, index + 1) if self._singly else self._order.block_of(index)

    def __getitem__(self, index: int) -> np.ndarray:
        block = self._block_of(index)
        pixels = self._window[block].pixels((index - block.start) * len(self._layers) + self._layer)
        assert pixels is not None, "an image that is too small is never drawn"
        return pixels

    def window(self, index: int, top: int, left: int, side: int) -> np.ndarray:
        return self[index][top : top + side, left : left + side]

    def sizes_of(self, indices: np.ndarray | int) -> np.ndarray:
        """Heights and widths, as rows."""
        sizes = [self[index].shape[:2] for index in np.ravel(indices).tolist()]
        return np.array(sizes, np.int64).reshape(*np.shape(indices), 2)

    def labels_of(self, indices: np.ndarray) -> NDArray[np.int64]:
        places = ((index, self._block_of(index)) for index in indices.tolist())
        return np.array(
            [self._window[block].about["labels"][at - block.start] for at, block in places], np.int64
        )

    def all_labels(self) -> NDArray[np.int64]:
        """Unlike all else here, this takes time and memory in proportion to the images."""
        if self._table == "classes" or not self.class_names:
            return np.repeat(np.arange(len(self.class_sizes)), self.class_sizes)
        return patiently(self.label, self.folders[0].labels)

    def names_of(self, indices: np.ndarray) -> list[str]:
        places = (_in_folder(self.folders, self._starts, index) for index in indices.tolist())
        return [patiently(self.label, partial(folder.name, self._table, number)) for folder, number in places]


def _in_folder(folders: list[ShardFolder], starts: list[int], index: int) -> tuple[ShardFolder, int]:
    place = bisect.bisect_right(starts, index) - 1
    return folders[place], index - starts[place]


def _load_block(
    folders: list[ShardFolder], starts: list[int], decoder: Decoder, singly: Table | None, block: range
) -> Pack:
    """`singly` is the table of an image that is fetched on its own."""
    folder, first = _in_folder(folders, starts, block.start)
    rows = range(first, first + len(block))
    if singly is not None:
        return Pack(decoder.packed(folder, singly, rows))
    return decoder.cached(folder, rows, f"{folder.index.digest} {rows}")
