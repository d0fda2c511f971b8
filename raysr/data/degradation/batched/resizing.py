"""Resizing on a canvas, as one matrix product along each axis."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raysr.data.degradation.batched.canvas import Canvas
from raysr.data.degradation.resizing import Resizing, lanczos

# How far torch's plain bicubic reads the repeated edge. The other filters are cut short there and rescaled.
_MARGIN = 2


def resize(canvas: Canvas, resizings: Sequence[Resizing]) -> Canvas:
    olds = canvas.sizes.tolist()
    news = [resizing.size_from(old) for resizing, old in zip(resizings, olds, strict=True)]
    if news == olds:
        return canvas
    axes = [
        (resizing.mode, resizing.antialias, *lengths)
        for resizing, old, new in zip(resizings, olds, news, strict=True)
        for lengths in zip(old, new, strict=True)
    ]
    # A square image has one matrix for both axes.
    places = {axis: place for place, axis in enumerate(sorted(set(axes)))}
    matrices = _matrices(canvas, list(places))[canvas.upload([places[axis] for axis in axes], torch.int64)]
    sizes, (height, width) = np.array(news), (length + 2 * _MARGIN for length in canvas.extent)
    rows = matrices[0::2, None, : sizes[:, 0].max(), :height]
    columns = matrices[1::2, None, : sizes[:, 1].max(), :width]
    return Canvas(rows @ canvas.extended(_MARGIN, (height, width)) @ columns.mT, sizes)


def _matrices(canvas: Canvas, axes: list[tuple[str, bool, int, int]]) -> Tensor:
    """For each mode, antialiasing, old and new length: the weight of each old pixel in each new one."""
    modes, antialias, old, new = (np.array(each)[:, None] for each in zip(*axes, strict=True))
    sources, targets = np.arange(-_MARGIN, old.max() + _MARGIN), np.arange(new.max()).clip(max=new - 1)
    plain_bicubic = (modes == "bicubic") & ~antialias
    # The filter's unit of distance. Positions are whole numbers of 1 / (2 * new) old pixels, and so exact.
    unit = np.where(modes == "area", old + new, 2 * np.maximum(new, old * (antialias & (modes != "nearest"))))
    read = plain_bicubic | ((sources >= 0) & (sources < old))
    parts = [(2 * sources + 1) * new, read, (2 * targets + 1) * old, unit, np.where(antialias, -0.5, -0.75)]
    uploaded = canvas.upload(np.hstack(parts))[:, None].split([part.shape[1] for part in parts], dim=2)
    centres, readable, wanted, units, slopes = uploaded
    distances = (centres - wanted.mT).div_(units)
    groups = [(mode, len(list(group))) for mode, group in itertools.groupby(modes[:, 0])]
    counts = [count for _, count in groups]
    split = zip(groups, distances.split(counts), slopes.split(counts), strict=True)
    weights = torch.cat([_filter(mode, *tensors) for (mode, _), *tensors in split]).mul_(readable)
    return weights.div_(weights.sum(2, keepdim=True))


def _filter(mode: str, distances: Tensor, slope: Tensor) -> Tensor:
    if mode == "nearest":
        return ((distances > -0.5) & (distances <= 0.5)).float()
    if mode == "lanczos":
        return lanczos(distances)
    reach = distances.abs()
    if mode == "area":  # torch's weighs all pixels that it touches alike
        return reach.lt_(1)
    near = (1 - reach).clamp_(min=0)
    if mode == "bilinear":
        return near
    # Keys' cubic, whose `slope` at distance 1 is Pillow's with antialiasing and OpenCV's without.
    inner = (near * near).mul_(3 - 2 * near)
    beyond = reach.clamp_(max=2) - 1
    return inner.addcmul_(beyond.abs().sub_(1).square_().mul_(beyond), slope)
