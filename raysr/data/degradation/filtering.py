"""Convolution with large kernels, and unsharp masks."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.data.degradation.kernels import blur_kernel

_MASK_REACH, _MASK_SIGMA = 25, 8.0
_BLOCK = 32
_AMOUNT, _THRESHOLD = 0.5, 10 / 255


def convolve(images: Sequence[Tensor], kernels: Sequence[Tensor]) -> list[Tensor]:
    """CHW images of any sizes, each with its own kernel and with mirrored borders.

    One FFT does the whole batch, at a cost that does not depend on the kernels' size.
    """
    margins = [len(kernel) // 2 for kernel in kernels]
    extended = [_mirrored(image, margin) for image, margin in zip(images, margins, strict=True)]
    size = [_fast_length(max(image.shape[axis] for image in extended)) for axis in (-2, -1)]
    side = max(map(len, kernels))
    filters = _stacked(kernels, [side, side])[:, None].to(images[0].device, non_blocking=True)
    spectra = torch.fft.rfft2(_stacked(extended, size)).mul_(torch.fft.rfft2(filters, size))
    return [
        whole[:, 2 * margin : image.shape[-2], 2 * margin : image.shape[-1]]
        for whole, image, margin in zip(torch.fft.irfft2(spectra, size), extended, margins, strict=True)
    ]


class UnsharpMask(NamedTuple):
    sigma: float
    amount: float
    threshold: float


def unsharp_mask(images: Sequence[Tensor], masks: Sequence[UnsharpMask]) -> list[Tensor]:
    """As `sharpen`, for CHW images of any sizes, each with its own settings."""
    kernels = [blur_kernel(2 * math.ceil(3 * mask.sigma) + 3, (mask.sigma, mask.sigma)) for mask in masks]
    details = [image - blurred for image, blurred in zip(images, convolve(images, kernels), strict=True)]
    sharp = [
        image.add(detail, alpha=mask.amount).clamp_(0, 1)
        for image, detail, mask in zip(images, details, masks, strict=True)
    ]
    if not any(mask.threshold for mask in masks):
        return sharp
    edges = [(detail.abs() >= mask.threshold).float() for detail, mask in zip(details, masks, strict=True)]
    return list(map(torch.lerp, images, sharp, convolve(edges, kernels)))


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


def _stacked(planes: Sequence[Tensor], size: Sequence[int]) -> Tensor:
    canvas = planes[0].new_zeros(len(planes), *planes[0].shape[:-2], *size)
    for index, plane in enumerate(planes):
        canvas[index, ..., : plane.shape[-2], : plane.shape[-1]] = plane
    return canvas


@functools.cache
def _fast_length(least: int) -> int:
    """A multiple of 16 without a prime factor above 5: quick to transform, and few plans for cuFFT."""
    return next(16 * n for n in itertools.count(-(-least // 16)) if 30**16 % n == 0)
