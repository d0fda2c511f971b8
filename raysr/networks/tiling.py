"""Running a network on an image in overlapping tiles, where the whole would not fit in memory."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from raysr.errors import InputError, RunError
from raysr.system.memory import is_out_of_memory

if TYPE_CHECKING:
    from raysr.data.images.appearance import Appearance

log = logging.getLogger(__name__)

T = TypeVar("T")
Network = Callable[[Tensor], Tensor]
Render = Callable[[slice, slice], Tensor]
"""Gives the network's output for these rows and columns of the input."""

PROBE_SIDE = 32
LARGEST_TENSOR = 2**30
_SMALLEST_TILE = 16
_TILES = (512, 384, 256, 192, 128)


class Overlap(NamedTuple):
    """How neighbouring tiles meet, in input pixels."""

    context: int
    """Cropped from each tile. A network that sees no further gives the same output as on the whole image."""
    fade: int
    """The width over which neighbours blend. Attention sees a whole tile, so they can differ a little."""
    grid: int
    """Tiles start at multiples of this, so that strides and windows group pixels as in the whole image."""

    @property
    def shared(self) -> int:
        return 2 * self.context + self.fade


# Scoring uses tiles only once memory has run out, so it takes the overlap that needs less of it.
FOR_SCORES = Overlap(context=32, fade=0, grid=8)
FOR_PICTURES = Overlap(context=40, fade=16, grid=32)


def spans(size: int, tile: int, scale: int, overlap: Overlap) -> Iterator[tuple[slice, slice, slice]]:
    """Each tile along one axis: its input, what is kept of its output, and its place in the result."""
    shared = overlap.shared
    for offset in range(0, max(size - shared, 1), tile):
        start, stop = offset // overlap.grid * overlap.grid, min(offset + tile + shared, size)
        low = offset + overlap.context if offset else 0
        high = stop - overlap.context if stop < size else size
        end = high - overlap.fade if stop < size else size  # the next tile fades in over the rest
        kept = slice((low - start) * scale, (high - start) * scale)
        yield slice(start, stop), kept, slice(low * scale, end * scale)


def require_scale(output: Tensor, size: tuple[int, int], scale: int) -> None:
    """`size` is the input's height and width."""
    height, width = size
    if output.shape[-2:] != (height * scale, width * scale):
        raise InputError(
            f"the network turned {width}x{height} pixels into {output.shape[-1]}x{output.shape[-2]}, "
            f"which is not a scale of {scale}. Make the network's scale and `scale` agree."
        )


def retry_with_smaller_tiles(attempt: Callable[[int], T], size: tuple[int, int], tile: int) -> tuple[T, int]:
    """Call `attempt(tile)`, halving the tile whenever memory runs out. Returns the result and its tile."""
    height, width = size
    while True:
        try:
            return attempt(tile), tile
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            tile = min(tile, max(size))
            if tile <= _SMALLEST_TILE:
                raise RunError(
                    f"a {width}x{height} image does not fit in memory, even in tiles of {tile} pixels. "
                    "Free some memory, or use a smaller image, network or output."
                ) from error
        # The traceback holds the failed attempt's tensors until the handler has ended.
        torch.cuda.empty_cache()
        tile = max(math.ceil(tile / 2), _SMALLEST_TILE)
        log.warning("Out of memory on a %dx%d image: trying tiles of %d pixels.", width, height, tile)


@torch.no_grad()
def run_within_memory(
    network: Network, image: Tensor, *, scale: int, tile: int | None = None
) -> tuple[Tensor, int | None]:
    """The network's output in float32, and the tile that it took (None for the whole image).

    Pass the returned tile with the next image, to spare it the failed attempts.
    """
    size = image.shape[-2], image.shape[-1]
    shape = size[0] * scale, size[1] * scale

    def attempt(side: int) -> Tensor:
        both_axes = itertools.product(*(spans(length, side, scale, FOR_SCORES) for length in size))
        for (rows, kept_rows, down), (columns, kept_columns, across) in both_axes:
            output = network(image[..., rows, columns]).float()
            require_scale(output, (rows.stop - rows.start, columns.stop - columns.start), scale)
            piece = output[..., kept_rows, kept_columns]
            if piece.shape[-2:] == shape:
                return piece
            if down.start == across.start == 0:
                result = piece.new_empty(*piece.shape[:-2], *shape)
            result[..., down, across] = piece
        return result

    output, used = retry_with_smaller_tiles(attempt, size, tile or max(size))
    return output, None if tile is None and used == max(size) else used


@dataclass(frozen=True)
class Enlargement:
    """An output picture before it is computed: its form, and the function that computes any part of it."""

    size: tuple[int, int]
    """The input's height and width."""
    scale: int
    channels: int
    dtype: np.dtype[Any]
    render: Render
    """Its output is CHW, in [0, 1]. With a `network`, it gives only that network's input."""
    network: Network | None = None
    """Takes a batch of what `render` gives, also from several pictures."""
    appearance: "Appearance | None" = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[0] * self.scale, self.size[1] * self.scale, self.channels


@torch.no_grad()
def bytes_per_pixel(network: nn.Module, probe: Tensor) -> float:
    """What the largest output of a layer takes for each input pixel, on an input `PROBE_SIDE` square."""
    sizes = [probe.nbytes]

    def measure(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        sizes.append(output.nbytes if isinstance(output, Tensor) else 0)

    with ExitStack() as hooks:
        for layer in network.modules():
            hooks.enter_context(layer.register_forward_hook(measure))
        network(probe)
    return max(sizes) / PROBE_SIDE**2


def choose_tile(per_pixel: float) -> int:
    """The largest tile at which no layer's output passes 1 GiB.

    A process that runs out of main memory is usually killed, so it cannot find the tile by retrying.
    """
    fitting = (tile for tile in _TILES if per_pixel * (tile + FOR_PICTURES.shared) ** 2 <= LARGEST_TENSOR)
    return next(fitting, _TILES[-1])
