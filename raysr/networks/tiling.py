"""Running a network on an image in overlapping tiles, where the whole would not fit in memory."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from raysr.errors import InputError, RunError
from raysr.system.memory import is_out_of_memory

log = logging.getLogger(__name__)

T = TypeVar("T")
Network = Callable[[Tensor], Tensor]
Render = Callable[[slice, slice], Tensor]
"""Gives the network's output for these rows and columns of the input."""

PROBE_SIDE = 32
_SMALLEST_TILE = 16
_TILES = (512, 384, 256, 192, 128)
_LARGEST_TENSOR = 2**30


class Overlap(NamedTuple):
    """How neighbouring tiles meet, in input pixels."""

    context: int
    """Cropped from each tile. A network that sees no further gives the same output as on the whole image."""
    fade: int
    """The width over which neighbours blend. Attention sees a whole tile, so they can differ a little."""
    grid: int
    """Tiles start at multiples of this, so that strides and windows group pixels as in the whole image."""


# Scoring uses tiles only once memory has run out, so it takes the overlap that needs less of it.
FOR_SCORES = Overlap(context=32, fade=0, grid=8)
FOR_PICTURES = Overlap(context=40, fade=16, grid=32)


def _spans(size: int, tile: int, scale: int, overlap: Overlap) -> Iterator[tuple[slice, slice, slice]]:
    """Each tile along one axis: its input, what is kept of its output, and its place in the result."""
    shared = 2 * overlap.context + overlap.fade
    for offset in range(0, max(size - shared, 1), tile):
        start, stop = offset // overlap.grid * overlap.grid, min(offset + tile + shared, size)
        low = offset + overlap.context if offset else 0
        high = stop - overlap.context if stop < size else size
        end = high - overlap.fade if stop < size else size  # the next tile fades in over the rest
        kept = slice((low - start) * scale, (high - start) * scale)
        yield slice(start, stop), kept, slice(low * scale, end * scale)


def _blend(piece: Tensor, before: Tensor | None, axis: int, place: slice) -> tuple[Tensor, Tensor]:
    """Fade the piece in from the one before. Returns its finished part, and the rest for the next one."""
    if before is not None:
        width = before.shape[axis]
        ramp = (torch.arange(width, device=piece.device) + 0.5) / width
        start = piece.narrow(axis, 0, width)
        start.copy_(before.lerp(start, ramp if axis == -1 else ramp[:, None]))
    finished, rest = piece.tensor_split([place.stop - place.start], axis)
    return finished, rest.clone()


def _tiles(
    render: Render, size: tuple[int, int], scale: int, tile: int, overlap: Overlap
) -> Iterator[tuple[slice, slice, Tensor]]:
    """The finished pieces of the output in reading order, each after its rows and columns in the result."""
    above: dict[int, Tensor] = {}
    for rows, kept_rows, down in _spans(size[0], tile, scale, overlap):
        left = None
        for index, (columns, kept_columns, across) in enumerate(_spans(size[1], tile, scale, overlap)):
            output = render(rows, columns).float()
            height, width = rows.stop - rows.start, columns.stop - columns.start
            if output.shape[-2:] != (height * scale, width * scale):
                raise InputError(
                    f"the network turned {width}x{height} pixels into {output.shape[-1]}x{output.shape[-2]}, "
                    f"which is not a scale of {scale}. Make the network's scale and `scale` agree."
                )
            piece, left = _blend(output[..., kept_rows, kept_columns], left, -1, across)
            piece, above[index] = _blend(piece, above.get(index), -2, down)
            yield down, across, piece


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

    def render(rows: slice, columns: slice) -> Tensor:
        return network(image[..., rows, columns])

    def attempt(side: int) -> Tensor:
        for down, across, piece in _tiles(render, size, scale, side, FOR_SCORES):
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
    """Its output is CHW, in [0, 1]."""
    profile: bytes | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[0] * self.scale, self.size[1] * self.scale, self.channels


@torch.no_grad()
def enlarged_strips(
    job: Enlargement,
    tile: int,
    progress: Callable[[float], None] = lambda share: None,
    overlap: Overlap = FOR_PICTURES,
) -> Iterator[np.ndarray]:
    """Integer HWC rows from the top down. Only one row of tiles exists at a time, and one tile as floats."""
    (height, width, channels), white = job.shape, np.iinfo(job.dtype).max
    for down, across, piece in _tiles(job.render, job.size, job.scale, tile, overlap):
        if piece.shape[:-2] != (channels,):
            raise InputError(f"the network's output does not have {channels} channel(s)")
        if not piece.sum().isfinite():
            raise RunError("the network's output is not finite. Its training may have diverged.")
        if across.start == 0:
            strip = np.empty((down.stop - down.start, width, channels), job.dtype)
        strip[:, across] = piece.clamp_(0, 1).mul_(white).round_().permute(1, 2, 0).cpu().numpy()
        progress((down.start + len(strip) * across.stop / width) / height)
        if across.stop == width:
            yield strip


@torch.no_grad()
def choose_tile(network: nn.Module, probe: Tensor) -> int:
    """The largest tile at which no layer's output passes 1 GiB, measured on an input `PROBE_SIDE` square.

    A process that runs out of main memory is usually killed, so it cannot find the tile by retrying.
    """
    sizes = [0]

    def measure(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        sizes.append(output.nbytes if isinstance(output, Tensor) else 0)

    with ExitStack() as hooks:
        for layer in network.modules():
            hooks.enter_context(layer.register_forward_hook(measure))
        network(probe)
    per_pixel, shared = max(sizes) / PROBE_SIDE**2, 2 * FOR_PICTURES.context + FOR_PICTURES.fade
    return next((tile for tile in _TILES if per_pixel * (tile + shared) ** 2 <= _LARGEST_TENSOR), _TILES[-1])
