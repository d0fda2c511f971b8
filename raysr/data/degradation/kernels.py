"""Blur kernels: square, of an odd side, summing to 1."""

import math

import numpy as np
import torch
from torch import Tensor


def blur_kernel(
    side: int, sigmas: tuple[float, float], angle: float = 0.0, beta: float = 1.0, *, plateau: bool = False
) -> Tensor:
    """A Gaussian for `beta` 1, a generalised Gaussian for any other, or a plateau."""
    y, x = _offsets(side)
    cos, sin = math.cos(angle), math.sin(angle)
    spread = (((cos * x + sin * y) / sigmas[0]) ** 2 + ((cos * y - sin * x) / sigmas[1]) ** 2) ** beta
    return _normalised(1 / (1 + spread) if plateau else np.exp(-spread / 2))


def sinc(side: int, cutoff: float) -> Tensor:
    """An ideal round low-pass filter, cut off at `cutoff` radians a pixel."""
    # J1(z) / z tends to 1/2, which a tiny radius gives at the centre.
    phase = cutoff * np.hypot(*_offsets(side)).clip(min=1e-8)
    return _normalised(torch.special.bessel_j1(torch.from_numpy(phase)).numpy() / phase)


def _offsets(side: int) -> tuple[np.ndarray, np.ndarray]:
    steps = np.arange(side, dtype=np.float64) - side // 2
    return steps[:, None], steps


def _normalised(weights: np.ndarray) -> Tensor:
    return torch.from_numpy((weights / weights.sum()).astype(np.float32))
