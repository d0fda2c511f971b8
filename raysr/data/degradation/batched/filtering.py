"""Blur, unsharp masks and JPEG on a canvas."""

from collections.abc import Sequence

import numpy as np
import torch

from raysr.data.degradation.batched.canvas import Canvas
from raysr.data.degradation.filtering import UnsharpMask, fast_length
from raysr.data.degradation.jpeg import compress_blocks, step_factor, whole_blocks


def convolve(canvas: Canvas, kernels: Sequence[np.ndarray]) -> Canvas:
    """Each image with its own kernel, and with mirrored borders."""
    side = max(map(len, kernels))
    filters = np.zeros((len(kernels), 1, side, side), np.float32)
    for centred, kernel in zip(filters, kernels, strict=True):
        span = slice((side - len(kernel)) // 2, (side + len(kernel)) // 2)
        centred[:, span, span] = kernel
    size = [fast_length(length + side - 1) for length in canvas.extent]
    spectra = torch.fft.rfft2(canvas.extended(side // 2, size, mirror=True))
    spectra *= torch.fft.rfft2(canvas.upload(filters), size)
    return Canvas(torch.fft.irfft2(spectra, size)[..., side - 1 :, side - 1 :], canvas.sizes)


def unsharp_mask(canvas: Canvas, masks: Sequence[UnsharpMask]) -> Canvas:
    kernels, images = [mask.kernel for mask in masks], canvas.cropped()
    settings = canvas.upload([(mask.amount, mask.threshold) for mask in masks])
    amounts, thresholds = settings.T[..., None, None, None]
    detail = images - convolve(canvas, kernels).cropped()
    sharp = images.addcmul(detail, amounts).clamp_(0, 1)
    if any(mask.threshold for mask in masks):
        edges = Canvas((detail.abs() >= thresholds).float(), canvas.sizes)
        sharp = images.lerp(sharp, convolve(edges, kernels).cropped())
    return Canvas(sharp, canvas.sizes)


def compress(canvas: Canvas, qualities: Sequence[float]) -> Canvas:
    padded = canvas.extended(0, [whole_blocks(length) for length in canvas.extent])
    return Canvas(compress_blocks(padded, canvas.upload(list(map(step_factor, qualities)))), canvas.sizes)
