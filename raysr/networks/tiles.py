"""Running a network on an image piece by piece, where the whole would not fit in memory."""

import itertools
import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from raysr.errors import InputError, RunError

logger = logging.getLogger(__name__)

Network = Callable[[Tensor], Tensor]

SMALLEST_TILE = 16

# Windows start on this grid, so that a network with strides groups the same pixels as in the whole image.
_GRID = 8
# Only the CUDA caching allocator has an exception class of its own.
_OUT_OF_MEMORY_TEXTS = ("DefaultCPUAllocator", "std::bad_alloc", "out of memory", "_ALLOC_FAILED")


class _Span(NamedTuple):
    """One tile's extent along one axis."""

    window: slice
    """What the network sees of the input."""
    kept: slice
    """What is kept of the network's output."""
    place: slice
    """Where that goes in the result."""


def _spans(size: int, tile: int, overlap: int, scale: int) -> Iterator[_Span]:
    for start in range(0, size, tile):
        stop = min(start + tile, size)
        first = max(start - overlap, 0) // _GRID * _GRID
        yield _Span(
            window=slice(first, min(stop + overlap, size)),
            kept=slice((start - first) * scale, (stop - first) * scale),
            place=slice(start * scale, stop * scale),
        )


def _enlarge(network: Network, image: Tensor, scale: int) -> Tensor:
    output = network(image)
    height, width = image.shape[-2:]
    if output.shape[-2:] != (height * scale, width * scale):
        raise InputError(
            f"the network turned {width}x{height} pixels into {output.shape[-1]}x{output.shape[-2]}, "
            f"which is not a scale of {scale}. Make the network's scale and `scale` agree."
        )
    return output


@torch.no_grad()
def run_tiled(network: Network, image: Tensor, *, scale: int, tile: int, overlap: int = 32) -> Tensor:
    """The network's output for an NCHW image, made in squares of `tile` input pixels.

    Each square is given at least `overlap` pixels of context, which are cropped from its output. The
    result is that of the whole image for a convolutional network that sees no further than this.
    """
    if tile < 1 or overlap < 0:
        raise InputError(f"a tile must be at least 1 and its overlap at least 0, not {tile} and {overlap}.")
    height, width = image.shape[-2:]
    result = None
    for rows, columns in itertools.product(*(_spans(size, tile, overlap, scale) for size in (height, width))):
        piece = _enlarge(network, image[..., rows.window, columns.window], scale)
        if result is None:
            result = piece.new_empty(*piece.shape[:-2], height * scale, width * scale)
        result[..., rows.place, columns.place] = piece[..., rows.kept, columns.kept]
    if result is None:
        raise InputError(f"the image is empty ({width}x{height} pixels).")
    return result


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS)


@torch.no_grad()
def run_within_memory(
    network: Network, image: Tensor, *, scale: int, tile: int | None = None
) -> tuple[Tensor, int | None]:
    """The network's output, and the tile that it took (None for the whole image).

    It starts from `tile`, and halves it whenever memory runs out. Pass the returned tile with the next
    image to spare it the failed attempts.
    """
    height, width = image.shape[-2:]
    while True:
        try:
            if tile is None:
                return _enlarge(network, image, scale), None
            return run_tiled(network, image, scale=scale, tile=tile), tile
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            tried = max(height, width) if tile is None else min(tile, max(height, width))
            if tried <= SMALLEST_TILE:
                raise RunError(
                    f"a {width}x{height} image does not fit in memory, even in tiles of {tried} pixels. "
                    "Free some memory, or use a smaller image or network."
                ) from error
        # Only here, past the handler, has the traceback let go of the failed attempt's tensors.
        torch.cuda.empty_cache()
        tile = max((tried + 1) // 2, SMALLEST_TILE)
        logger.warning("Out of memory on a %dx%d image: trying tiles of %d pixels.", width, height, tile)
