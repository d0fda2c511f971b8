"""Real-ESRGAN's second-order degradation (Wang et al. 2021), as one step."""

import math
from dataclasses import dataclass

from raysr.data.degradation.config import KERNEL_SHAPES, Degradation, FirstRound
from raysr.data.degradation.noise import Noise
from raysr.data.degradation.plan import Draws, ImagePlan, Operation, Size, Step, odd_within, pick, within
from raysr.data.degradation.resizing import Resizing
from raysr.data.degradation.steps import Blur, Sinc

_MODES = ("area", "bilinear", "bicubic")
_WIDE_SINC = 13  # from this side on, a kernel has room for a lower cutoff


@dataclass
class RealEsrgan(Step):
    """Each choice has its own random number, so changing one key does not shift the other choices."""

    config: Degradation

    def draw(self, draws: Draws) -> ImagePlan:
        config = self.config
        mode, filtered, side, cutoff, order = draws.shares(5)
        ringing = None
        if filtered < config.final_sinc_prob:
            ringing = Sinc(cutoff=(math.pi / 3, math.pi), size=config.second.kernel_range).blur(side, cutoff)
        *second, jpeg = _draw_round(config.second, draws.at("second"), draws.lr)
        final = [Operation("resize", Resizing(1.0, draws.lr, _MODES[int(mode * len(_MODES))])), ringing]
        return [
            Operation("sharpen_hr", None) if config.sharpen else None,
            *_draw_round(config.first, draws.at("first"), draws.hr),
            *second,
            *([None, *final, jpeg] if order < 0.5 else [jpeg, *final, None]),
        ]


def _draw_round(config: FirstRound, draws: Draws, size: Size) -> ImagePlan:
    """Blur, resizing, noise and JPEG."""
    if not config.enabled:
        return [None] * 4
    direction, factor, mode, family, strength, grey, compressed, quality, *blur = draws.shares(18)
    low, high = config.resize_range
    same = min(max(1.0, low), high)
    factors = ((same, high), (low, same), (same, same))[pick(config.resize_prob, direction)]
    poisson = family >= config.gaussian_noise_prob
    noise = Noise(
        poisson=poisson,
        strength=within(config.poisson_scale_range if poisson else config.noise_range, strength),
        grey=grey < config.gray_noise_prob,
        seed=draws.seed_for("noise"),
    )
    return [
        _draw_blur(config, blur),
        Operation("resize", Resizing(within(factors, factor), size, _MODES[int(mode * len(_MODES))])),
        Operation("noise", noise),
        Operation("jpeg", within(config.jpeg_range, quality)) if compressed < config.jpeg_prob else None,
    ]


def _draw_blur(config: FirstRound, shares: list[float]) -> Operation | None:
    blurred, size, ringing, cutoff, kind, *shape_shares = shares
    if blurred >= config.blur_prob:
        return None
    sides = config.kernel_range
    if ringing < config.sinc_prob:
        lowest = math.pi / (5 if odd_within(sides, size) >= _WIDE_SINC else 3)
        return Sinc(cutoff=(lowest, math.pi), size=sides).blur(size, cutoff)
    step = Blur(sigma=config.blur_sigma, size=sides, betag=config.betag_range, betap=config.betap_range)
    return step.blur(size, KERNEL_SHAPES[pick(config.kernel_prob, kind)], shape_shares)
