"""Enlarging an image of any size as a stream of finished rows, from tiles that fade into each other."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raysr.errors import InputError, RunError

CONTEXT = 40
"""Input pixels around all that is kept of a tile. A network that sees no further gives the whole's output."""

# Attention and normalisation see a whole tile, so neighbours differ a little. A fade hides that step.
_FADE = 16
_MARGIN = CONTEXT + _FADE // 2
# Windows start on this grid, so that strides and attention windows group pixels as in the whole image.
_GRID = 32
_TILES = (512, 384, 256, 192, 128)
_LARGEST_TENSOR = 2**30
PROBE_SIDE = 32


@dataclass(frozen=True)
class Enlargement:
    """One picture to be made."""

    size: tuple[int, int]
    """The input's height and width."""
    scale: int
    channels: int
    dtype: np.dtype[Any]
    render: Callable[[slice, slice], Tensor]
    """The CHW output, in [0, 1], for these rows and columns of the input."""
    profile: bytes | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[0] * self.scale, self.size[1] * self.scale, self.channels


class _Span(NamedTuple):
    window: slice
    """What the network sees of the input."""
    kept: slice
    """What is used of its output, with the parts that fade."""
    last: bool


def _spans(size: int, tile: int, scale: int) -> list[_Span]:
    count = max(1, math.ceil((size - 2 * _MARGIN) / tile))
    spans = []
    for index in range(count):
        start, last = index * tile // _GRID * _GRID, index == count - 1
        stop = size if last else (index + 1) * tile + 2 * _MARGIN
        low, high = index * tile + CONTEXT if index else 0, size if last else stop - CONTEXT
        spans.append(_Span(slice(start, stop), slice((low - start) * scale, (high - start) * scale), last))
    return spans


def _joined(piece: Tensor, before: Tensor | None, axis: int, held_back: int) -> tuple[Tensor, Tensor]:
    """The piece, faded in from the end of the one before, and its own end, which awaits the next."""
    if before is not None:
        width = before.shape[axis]
        ramp = (torch.arange(width, device=piece.device) + 0.5) / width
        start = piece.narrow(axis, 0, width)
        start.copy_(before.lerp(start, ramp if axis == -1 else ramp[:, None]))
    done, end = piece.split([piece.shape[axis] - held_back, held_back], axis)
    return done, end.clone()


@torch.no_grad()
def enlarged_strips(
    job: Enlargement, tile: int, progress: Callable[[float], None] = lambda share: None
) -> Iterator[np.ndarray]:
    """Integer HWC rows from the top down. Only one row of tiles exists at a time, and only one as floats."""
    rows, columns = (_spans(side, tile, job.scale) for side in job.size)
    fade, white, finished = _FADE * job.scale, np.iinfo(job.dtype).max, itertools.count(1)
    above: dict[int, Tensor] = {}
    for row in rows:
        height = row.kept.stop - row.kept.start - (0 if row.last else fade)
        strip, left, filled = np.empty((height, *job.shape[1:]), job.dtype), None, 0
        for index, column in enumerate(columns):
            piece = _rendered(job, row.window, column.window)[:, row.kept, column.kept]
            piece, left = _joined(piece, left, -1, 0 if column.last else fade)
            piece, above[index] = _joined(piece, above.get(index), -2, 0 if row.last else fade)
            levels = piece.clamp_(0, 1).mul_(white).round_().permute(1, 2, 0).cpu().numpy()
            strip[:, filled : filled + levels.shape[1]] = levels
            filled += levels.shape[1]
            progress(next(finished) / (len(rows) * len(columns)))
        yield strip


def _rendered(job: Enlargement, rows: slice, columns: slice) -> Tensor:
    output = job.render(rows, columns).float()
    height, width = rows.stop - rows.start, columns.stop - columns.start
    if output.shape != (job.channels, height * job.scale, width * job.scale):
        raise InputError(
            f"the network turned {width}x{height} pixels into a tensor of shape {list(output.shape)}, "
            f"which is not {job.channels} channel(s) at a scale of {job.scale}"
        )
    if not output.sum().isfinite():
        raise RunError("the network's output is not finite. Its training may have diverged.")
    return output


@torch.no_grad()
def choose_tile(network: nn.Module, probe: Tensor) -> int:
    """The largest tile at which no layer's output passes 1 GiB, judged on an input `PROBE_SIDE` square.

    A CPU gives no error to recover from when memory runs out, so this cannot be left to trial.
    """
    largest = 0

    def measure(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        nonlocal largest
        if isinstance(output, Tensor):
            largest = max(largest, output.nbytes)

    hooks = [layer.register_forward_hook(measure) for layer in network.modules()]
    try:
        network(probe)
    finally:
        for hook in hooks:
            hook.remove()
    fitting = (
        tile for tile in _TILES if largest * ((tile + 2 * _MARGIN) / PROBE_SIDE) ** 2 <= _LARGEST_TENSOR
    )
    return next(fitting, _TILES[-1])
