"""Convolution with large kernels, and unsharp masks."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_MASK_REACH, _MASK_SIGMA = 25, 8.0
_BLOCK = 32
_AMOUNT, _THRESHOLD = 0.5, 10 / 255


def convolve(image: Tensor, kernel: np.ndarray) -> Tensor:
    """A CHW image, with mirrored borders. An FFT does it, at a cost that does not depend on the kernel."""
    margin = len(kernel) // 2
    extended = _mirrored(image, margin)
    size = [fast_length(length) for length in extended.shape[-2:]]
    spectrum = torch.fft.rfft2(extended, size).mul_(torch.fft.rfft2(torch.from_numpy(kernel), size))
    whole: Tensor = torch.fft.irfft2(spectrum, size)
    return whole[:, 2 * margin : extended.shape[-2], 2 * margin : extended.shape[-1]]


class UnsharpMask(NamedTuple):
    kernel: np.ndarray
    amount: float
    threshold: float


def unsharp_mask(image: Tensor, mask: UnsharpMask) -> Tensor:
    """As `sharpen`, for a CHW image and with any settings."""
    detail = image - convolve(image, mask.kernel)
    sharp = image.add(detail, alpha=mask.amount).clamp_(0, 1)
    if not mask.threshold:
        return sharp
    return image.lerp(sharp, convolve((detail.abs() >= mask.threshold).float(), mask.kernel))


def sharpen(images: Tensor) -> Tensor:
    """Real-ESRGAN's unsharp mask on NCHW images in [0, 1]. It leaves smooth areas alone."""
    images = images.float()
    detail = images - _blurred(images)
    edges = _blurred((detail.abs() > _THRESHOLD).float())
    return images.lerp(images.add(detail, alpha=_AMOUNT).clamp(0, 1), edges)


def _blurred(images: Tensor) -> Tensor:
    """A Gaussian blur as matrix products over blocks of pixels, which is far quicker than a convolution."""
    band, padded = _gaussian_band(images.device), _mirrored(images, _MASK_REACH)
    with torch.autocast(images.device.type, enabled=False):
        rows = torch.cat(
            [part.T @ padded[..., span, :] for span, part in _blocks(images.shape[-2], band)], -2
        )
        return torch.cat([rows[..., span] @ part for span, part in _blocks(images.shape[-1], band)], -1)


def _blocks(length: int, band: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """The padded pixels that each block reads, and their weights."""
    for first in range(0, length, _BLOCK):
        count = min(_BLOCK, length - first)
        read = count + 2 * _MASK_REACH
        yield slice(first, first + read), band[:read, :count]


@functools.cache
def _gaussian_band(device: torch.device) -> Tensor:
    offsets = torch.arange(-_MASK_REACH, _BLOCK + _MASK_REACH)[:, None] - torch.arange(_BLOCK)
    weights = (-(offsets**2) / (2 * _MASK_SIGMA**2)).exp() * (offsets.abs() <= _MASK_REACH)
    return (weights / weights.sum(0)).to(device)


def _mirrored(image: Tensor, margin: int) -> Tensor:
    # One reflection reaches no farther than the image is long.
    while margin:
        reach = min(image.shape[-2:]) - 1
        step = min(margin, reach) or margin
        image = F.pad(image, [step] * 4, mode="reflect" if reach else "replicate")
        margin -= step
    return image


@functools.cache
def fast_length(least: int) -> int:
    """A multiple of 16 without a prime factor above 5: quick to transform, and few plans for cuFFT."""
    return next(16 * n for n in itertools.count(-(-least // 16)) if 30**16 % n == 0)
