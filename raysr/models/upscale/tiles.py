"""Cutting pictures into tiles, running those in batches, and joining their outputs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from raysr.errors import InputError, RunError
from raysr.networks.resemblance import probe_image
from raysr.networks.tiling import Enlargement, Network, Overlap, require_scale, spans
from raysr.system.memory import is_out_of_memory

T = TypeVar("T")

_LARGEST_BATCH = 16
_ROUNDING = 0.1 / 255
_TYPES = {np.dtype(np.uint8): torch.uint8, np.dtype(np.uint16): torch.uint16}


class Tile(NamedTuple):
    job: Enlargement
    rows: slice
    columns: slice

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start


class Tiling(NamedTuple):
    """How one picture is cut."""

    job: Enlargement
    step: int
    """The input pixels from one tile to the next."""
    overlap: Overlap

    def tiles(self) -> Iterator[Tile]:
        """In reading order."""
        for (rows, _, _), (columns, _, _) in itertools.product(self._spans(0), self._spans(1)):
            yield Tile(self.job, rows, columns)

    def joined(
        self, outputs: Iterator[np.ndarray], progress: Callable[[float], None] = lambda share: None
    ) -> Iterator[np.ndarray]:
        """Its rows from the top down, a row of tiles at a time, from the outputs of its `tiles`."""
        height, width, channels = self.job.shape
        above: dict[int, np.ndarray] = {}
        for _, kept_rows, down in self._spans(0):
            left = None
            for index, (_, kept_columns, across) in enumerate(self._spans(1)):
                piece, left = _blend(next(outputs)[kept_rows, kept_columns], left, 1, across)
                piece, above[index] = _blend(piece, above.get(index), 0, down)
                if piece.shape[1] == width:
                    strip = piece
                else:
                    if across.start == 0:
                        strip = np.empty((len(piece), width, channels), piece.dtype)
                    strip[:, across] = piece
                progress((down.start + len(piece) * across.stop / width) / height)
            yield strip

    def _spans(self, axis: int) -> Iterator[tuple[slice, slice, slice]]:
        return spans(self.job.size[axis], self.step, self.job.scale, self.overlap)


def _blend(
    piece: np.ndarray, before: np.ndarray | None, axis: int, place: slice
) -> tuple[np.ndarray, np.ndarray]:
    """Fade the piece in from the one before. Returns its finished part, and the rest for the next one."""
    if before is not None and (width := before.shape[axis]):
        ramp = np.expand_dims((np.arange(width, dtype=np.float32) + 0.5) / width, (1 - axis, 2))
        start = np.split(piece, [width], axis)[0]
        start[...] = np.rint(before + ramp * (start.astype(np.float32) - before))
    finished, rest = np.split(piece, [place.stop - place.start], axis)
    return finished, rest.copy()


@torch.no_grad()
def takes_batches(network: Network, channels: int, device: torch.device) -> bool:
    """Whether an image gets the same output beside another. A user's network may be written for one."""
    image = probe_image(channels).to(device)
    alone = network(image.clone())
    try:
        beside = network(torch.cat((image.mT / 4, image)))
        return len(beside) == 2 and bool((beside[1:] - alone).abs().max() <= _ROUNDING)
    except Exception:  # an assertion or a wrong shape, which one image at a time does not meet
        return False


class Batches:
    """Runs tiles, several at once where they have one size and one network."""

    def __init__(self, pixels: int) -> None:
        self._pixels = pixels
        """The most that a batch has, unless it is a single tile."""

    def limit(self, pixels: int) -> None:
        self._pixels = min(self._pixels, pixels)

    def of(self, items: Iterable[T], size: Callable[[T], Sequence[int]]) -> Iterator[list[T]]:
        """The items in their order, as many at a time as make a batch."""
        batch: list[T] = []
        pixels = 0
        for item in items:
            more = math.prod(size(item))
            if batch and (pixels + more > self._pixels or len(batch) == _LARGEST_BATCH):
                yield batch
                batch, pixels = [], 0
            batch.append(item)
            pixels += more
        if batch:
            yield batch

    def run(self, tiles: Sequence[Tile]) -> list[np.ndarray]:
        """Each tile's output as HWC levels."""
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for index, tile in enumerate(tiles):
            job = tile.job
            alike[job.network or index, job.channels, job.dtype, tile.size].append(index)
        outputs: dict[int, np.ndarray] = {}
        for indices in alike.values():
            outputs.update(zip(indices, self._within_memory([tiles[each] for each in indices]), strict=True))
        return [outputs[index] for index in range(len(tiles))]

    def _within_memory(self, tiles: Sequence[Tile]) -> list[np.ndarray]:
        try:
            return list(_levels(tiles))
        except (RuntimeError, MemoryError) as error:
            if len(tiles) == 1 or not is_out_of_memory(error):
                raise
        torch.cuda.empty_cache()
        half = len(tiles) // 2
        self.limit(half * math.prod(tiles[0].size))
        return self._within_memory(tiles[:half]) + self._within_memory(tiles[half:])


@torch.no_grad()
def _levels(tiles: Sequence[Tile]) -> np.ndarray:
    """They are rounded on the device, so that only a quarter of the bytes come back from a GPU."""
    job = tiles[0].job
    rendered = [tile.job.render(tile.rows, tile.columns) for tile in tiles]
    output = (job.network(torch.stack(rendered)) if job.network else rendered[0][None]).float()
    require_scale(output, tiles[0].size, job.scale)
    if output.shape[:-2] != (len(tiles), job.channels):
        raise InputError(f"the network's output does not have {job.channels} channel(s)")
    if not output.sum().isfinite():
        raise RunError("the network's output is not finite. Its training may have diverged.")
    levels = output.clamp_(0, 1).mul_(np.iinfo(job.dtype).max).round_().permute(0, 2, 3, 1)
    return levels.to(_TYPES[job.dtype], memory_format=torch.contiguous_format).cpu().numpy()
