"""Draws the random settings of one image's degradation, on the CPU, from the seed and its position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from raysr.data.degradation.config import KERNEL_SHAPES, Degradation, FirstRound
from raysr.data.degradation.kernels import blur_kernel, sinc
from raysr.data.degradation.noise import Noise
from raysr.data.source import sample_generator, sample_seed

_MODES = ("area", "bilinear", "bicubic")
_WIDE_SINC = 13  # from this side on, a kernel has room for a lower cutoff


@dataclass(frozen=True)
class RoundPlan:
    """The settings of one round. A step whose setting is None is skipped."""

    kernel: Tensor | None
    factor: float | None
    mode: str
    noise: Noise | None
    quality: float | None


@dataclass(frozen=True)
class Plan:
    """The settings of one image's whole degradation."""

    first: RoundPlan
    second: RoundPlan
    final_mode: str
    final_kernel: Tensor | None
    jpeg_last: bool


def draw_plan(config: Degradation, seed: int, position: int) -> Plan:
    """Each choice has its own random number, so changing one key does not shift the other choices."""
    mode, filtered, side, cutoff, order = sample_generator(seed, position, "degradation").random(5).tolist()
    final_kernel = None
    if filtered < config.final_sinc_prob:
        final_kernel = sinc(_odd(config.second.kernel_range, side), _within((math.pi / 3, math.pi), cutoff))
    return Plan(
        first=_draw_round(config.first, seed, position, "first"),
        second=_draw_round(config.second, seed, position, "second"),
        final_mode=_MODES[int(mode * len(_MODES))],
        final_kernel=final_kernel,
        jpeg_last=order < 0.5,
    )


def _draw_round(config: FirstRound, seed: int, position: int, name: str) -> RoundPlan:
    if not config.enabled:
        return RoundPlan(kernel=None, factor=None, mode=_MODES[0], noise=None, quality=None)
    random = sample_generator(seed, position, f"degradation/{name}")
    direction, factor, mode, family, strength, grey, compressed, quality = random.random(8).tolist()
    low, high = config.resize_range
    same = min(max(1.0, low), high)
    factors = ((same, high), (low, same), (same, same))[_pick(config.resize_prob, direction)]
    poisson = family >= config.gaussian_noise_prob
    return RoundPlan(
        kernel=_draw_kernel(config, random),
        factor=_within(factors, factor),
        mode=_MODES[int(mode * len(_MODES))],
        noise=Noise(
            poisson=poisson,
            strength=_within(config.poisson_scale_range if poisson else config.noise_range, strength),
            grey=grey < config.gray_noise_prob,
            seed=sample_seed(seed, position, f"degradation/{name}/noise"),
        ),
        quality=_within(config.jpeg_range, quality) if compressed < config.jpeg_prob else None,
    )


def _draw_kernel(config: FirstRound, random: np.random.Generator) -> Tensor | None:
    blurred, size, ringing, cutoff, kind, width, height, angle, half, exponent = random.random(10).tolist()
    if blurred >= config.blur_prob:
        return None
    side = _odd(config.kernel_range, size)
    if ringing < config.sinc_prob:
        return sinc(side, _within((math.pi / (5 if side >= _WIDE_SINC else 3), math.pi), cutoff))
    family, _, shape = KERNEL_SHAPES[_pick(config.kernel_prob, kind)].rpartition("_")
    sigmas = (
        _within(config.blur_sigma, width),
        _within(config.blur_sigma, width if shape == "iso" else height),
    )
    low, high = {"generalized": config.betag_range, "plateau": config.betap_range}.get(family, (1.0, 1.0))
    if low <= 1 <= high:
        low, high = (low, 1.0) if half < 0.5 else (1.0, high)
    return blur_kernel(
        side, sigmas, math.pi * angle, _within((low, high), exponent), plateau=family == "plateau"
    )


def _within(bounds: tuple[float, float], share: float) -> float:
    return bounds[0] + share * (bounds[1] - bounds[0])


def _odd(bounds: tuple[int, int], share: float) -> int:
    sides = range(bounds[0] | 1, bounds[1] + 1, 2)
    return sides[int(share * len(sides))]


def _pick(chances: Sequence[float], share: float) -> int:
    ends = np.cumsum(chances)
    return int(np.searchsorted(ends, share * ends[-1], side="right"))
