"""Gaussian and Poisson noise on a canvas.

A generator of torch's would take a kernel for each image, or make its noise depend on the rest of the batch.
So a pixel's random number is a hash of its place and its image's seed, and goes through the inverse of the
distribution function.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raysr.data.degradation.batched.canvas import Canvas
from raysr.data.degradation.noise import Noise
from raysr.data.levels import LUMA
from raysr.data.source import uniform_draws

_BITS = 24
_HALF = 2 ** (_BITS - 1)
# The shifts and factors of Wellons' `lowbias32`, as signed numbers. Its last shift leaves the top bits alone.
_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B - 2**32))
_LEVELS = 256
_WHITES = 9  # 1, 2, 4, ... 256 photons
_COUNTS = 352  # a rate of 256 gives more in under one draw of 2 ** 24


def add_noise(canvas: Canvas, noises: Sequence[Noise]) -> Canvas:
    # Repeated edges bring no level that the image lacks.
    images = canvas.extended(0, canvas.extent)
    draws = _random_integers(canvas, noises)
    factors = [
        (0, each.strength) if each.poisson else (each.strength * math.sqrt(2) / 255, 0) for each in noises
    ]
    gaussian, poisson = canvas.upload(factors).T[..., None, None, None]
    noisy = images.addcmul((draws + 0.5).mul_(1 / _HALF).erfinv_(), gaussian)
    if any(each.poisson for each in noises):
        if images.shape[1] == len(LUMA):
            weights = canvas.upload([[LUMA] * 3 if each.grey else np.eye(3) for each in noises])
            images = (weights @ images.flatten(2)).view_as(images)
        noisy.addcmul_(_photon_noise(images, draws), poisson)
    return Canvas(noisy.clamp_(0, 1), canvas.sizes)


def _random_integers(canvas: Canvas, noises: Sequence[Noise]) -> Tensor:
    """Signed numbers of 24 bits. Each row of each channel has a random key, and so has each column."""
    seeds = np.array([each.seed for each in noises], np.uint64)
    (count, channels), (height, width) = canvas.pixels.shape[:2], canvas.extent
    rows = uniform_draws(0, seeds, "rows", height * channels).reshape(count, height, channels)
    rows = np.where([[[each.grey]] for each in noises], rows[..., :1], rows)
    shares = np.hstack([rows.reshape(count, -1), uniform_draws(0, seeds, "columns", width)])
    keys = canvas.upload(((shares - 0.5) * 2**32).astype(np.int32), torch.int32)
    bits = keys[:, :-width].unflatten(1, (height, channels)).mT[..., None] ^ keys[:, None, None, -width:]
    for shift, factor in _ROUNDS:
        bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (32 - shift) - 1)).mul_(factor)
    return bits.bitwise_right_shift_(32 - _BITS)


def _photon_noise(images: Tensor, draws: Tensor) -> Tensor:
    """The rate for white is the number of an image's distinct levels, rounded up to a power of two."""
    levels = (images * 255).round_().clamp_(0, 255).long()
    distinct = levels.new_zeros(len(levels), _LEVELS).scatter_(1, levels.flatten(1), 1).sum(1)
    first_rows, ends, errors = _poisson_tables(images.device)
    rates = levels.add_(first_rows[distinct][:, None, None, None])
    return errors[torch.searchsorted(ends, draws.add(rates, alpha=2**_BITS).contiguous(), right=True)]


@functools.cache
def _poisson_tables(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """A row for each white and level, with a column for each count of photons, laid end to end.

    Gives the first row for each number of distinct levels, the draw at which each count ends, and the
    count's error as a share of white. Row n takes the draws around n * 2 ** 24, so all are in order.
    """
    white = 2.0 ** torch.arange(_WHITES, dtype=torch.float64).repeat_interleave(_LEVELS)[:, None]
    rates = white * torch.arange(_LEVELS, dtype=torch.float64).repeat(_WHITES)[:, None] / 255
    counts = torch.arange(_COUNTS, dtype=torch.float64)
    chances = (counts.xlogy(rates) - rates - (counts + 1).lgamma()).exp()
    ends = (chances.cumsum(1) + torch.arange(len(rates))[:, None]).mul(2**_BITS).round().long() - _HALF
    first_rows = torch.tensor([max(count - 1, 0).bit_length() * _LEVELS for count in range(_LEVELS + 1)])
    errors = ((counts - rates) / white).float()
    return first_rows.to(device), ends.flatten().to(device), errors.flatten().to(device)
