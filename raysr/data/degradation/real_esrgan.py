"""Plans Real-ESRGAN's second-order degradation (Wang et al. 2021)."""

import math

import numpy as np

from raysr.data.degradation.config import KERNEL_SHAPES, Degradation, FirstRound
from raysr.data.degradation.kernels import random_blur_kernel, sinc
from raysr.data.degradation.noise import Noise
from raysr.data.degradation.plan import Operation, Plan, Size, odd_within, pick, within
from raysr.data.degradation.resizing import Resizing
from raysr.data.source import sample_generator, sample_seed

_MODES = ("area", "bilinear", "bicubic")
_WIDE_SINC = 13  # from this side on, a kernel has room for a lower cutoff


def draw_plan(config: Degradation, seed: int, position: int, hr: Size, lr: Size) -> Plan:
    """Each choice has its own random number, so changing one key does not shift the other choices."""
    mode, filtered, side, cutoff, order = sample_generator(seed, position, "degradation").random(5).tolist()
    ringing = None
    if filtered < config.final_sinc_prob:
        kernel = sinc(odd_within(config.second.kernel_range, side), within((math.pi / 3, math.pi), cutoff))
        ringing = Operation("blur", kernel.numpy())
    *second, jpeg = _draw_round(config.second, seed, position, "second", lr)
    final = [Operation("resize", Resizing(1.0, lr, _MODES[int(mode * len(_MODES))])), ringing]
    return [
        Operation("sharpen_hr", None) if config.sharpen else None,
        *_draw_round(config.first, seed, position, "first", hr),
        *second,
        *([None, *final, jpeg] if order < 0.5 else [jpeg, *final, None]),
    ]


def _draw_round(config: FirstRound, seed: int, position: int, name: str, size: Size) -> Plan:
    """Blur, resizing, noise and JPEG."""
    if not config.enabled:
        return [None] * 4
    random = sample_generator(seed, position, f"degradation/{name}")
    direction, factor, mode, family, strength, grey, compressed, quality = random.random(8).tolist()
    low, high = config.resize_range
    same = min(max(1.0, low), high)
    factors = ((same, high), (low, same), (same, same))[pick(config.resize_prob, direction)]
    poisson = family >= config.gaussian_noise_prob
    noise = Noise(
        poisson=poisson,
        strength=within(config.poisson_scale_range if poisson else config.noise_range, strength),
        grey=grey < config.gray_noise_prob,
        seed=sample_seed(seed, position, f"degradation/{name}/noise"),
    )
    return [
        _draw_blur(config, random),
        Operation("resize", Resizing(within(factors, factor), size, _MODES[int(mode * len(_MODES))])),
        Operation("noise", noise),
        Operation("jpeg", within(config.jpeg_range, quality)) if compressed < config.jpeg_prob else None,
    ]


def _draw_blur(config: FirstRound, random: np.random.Generator) -> Operation | None:
    blurred, size, ringing, cutoff, kind, *shares = random.random(10).tolist()
    if blurred >= config.blur_prob:
        return None
    side = odd_within(config.kernel_range, size)
    if ringing < config.sinc_prob:
        kernel = sinc(side, within((math.pi / (5 if side >= _WIDE_SINC else 3), math.pi), cutoff))
    else:
        shape = KERNEL_SHAPES[pick(config.kernel_prob, kind)]
        ranges = (config.blur_sigma, config.betag_range, config.betap_range)
        kernel = random_blur_kernel(side, shape, *ranges, shares)
    return Operation("blur", kernel.numpy())
