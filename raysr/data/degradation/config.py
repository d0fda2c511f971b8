"""The keys of Real-ESRGAN's degradation, with its published settings as defaults."""

from typing import Annotated

from pydantic import AfterValidator

from raysr.config.fields import NonNegative, Section
from raysr.data.ranges import (
    Chance,
    FactorRange,
    KernelRange,
    PositiveRange,
    QualityRange,
    Range,
    check_some_chance,
)

_SomeChance = AfterValidator(check_some_chance)
ResizeChances = Annotated[tuple[NonNegative, NonNegative, NonNegative], _SomeChance]

KERNEL_SHAPES = ("iso", "aniso", "generalized_iso", "generalized_aniso", "plateau_iso", "plateau_aniso")


class FirstRound(Section):
    """Blur, resizing, noise and JPEG, in that order. A range is `[low, high]`, drawn from uniformly."""

    enabled: bool = True
    """`false` skips the whole round. `first: false` and `second: false` are short for it."""
    blur_prob: Chance = 1.0
    """The chance of blurring."""
    kernel_range: KernelRange = (7, 21)
    """The kernel's side, an odd number of pixels."""
    sinc_prob: Chance = 0.1
    """The chance that the kernel is a sinc filter, which rings."""
    kernel_prob: Annotated[
        tuple[NonNegative, NonNegative, NonNegative, NonNegative, NonNegative, NonNegative], _SomeChance
    ] = (0.45, 0.25, 0.12, 0.03, 0.12, 0.03)
    """Otherwise, the relative chances of a Gaussian, a generalised Gaussian and a plateau: for each,
    the isotropic kernel and then the anisotropic one."""
    blur_sigma: PositiveRange = (0.2, 3.0)
    """The kernel's width along each axis, in pixels."""
    betag_range: PositiveRange = (0.5, 4.0)
    """The exponent of a generalised Gaussian. It falls on either side of 1 with equal chance."""
    betap_range: PositiveRange = (1.0, 2.0)
    """The exponent of a plateau, likewise."""
    resize_prob: ResizeChances = (0.2, 0.7, 0.1)
    """The relative chances of enlarging, shrinking and keeping the size."""
    resize_range: FactorRange = (0.15, 1.5)
    """The size afterwards, relative to HR."""
    gaussian_noise_prob: Chance = 0.5
    """The chance of Gaussian noise; otherwise it is Poisson noise."""
    noise_range: Range = (1.0, 30.0)
    """Gaussian noise's standard deviation, in 8-bit levels."""
    poisson_scale_range: Range = (0.05, 3.0)
    """What Poisson noise is multiplied by."""
    gray_noise_prob: Chance = 0.4
    """The chance that all channels get the same noise."""
    jpeg_prob: Chance = 1.0
    """The chance of compressing."""
    jpeg_range: QualityRange = (30.0, 95.0)
    """The JPEG quality."""


class SecondRound(FirstRound):
    """A second, milder round. Its JPEG comes before or after the final resizing, with equal chance."""

    blur_prob: Chance = 0.8
    """The chance of blurring."""
    blur_sigma: PositiveRange = (0.2, 1.5)
    """The kernel's width along each axis, in pixels."""
    resize_prob: ResizeChances = (0.3, 0.4, 0.3)
    """The relative chances of enlarging, shrinking and keeping the size."""
    resize_range: FactorRange = (0.3, 1.2)
    """The size afterwards, relative to LR."""
    noise_range: Range = (1.0, 25.0)
    """Gaussian noise's standard deviation, in 8-bit levels."""
    poisson_scale_range: Range = (0.05, 2.5)
    """What Poisson noise is multiplied by."""


class Degradation(Section):
    """Makes LR from HR as Real-ESRGAN does. `{}` gives its published settings."""

    sharpen: bool = True
    """Sharpen HR before degrading it. The target stays as it is, unless a loss says `sharpen`."""
    first: FirstRound = FirstRound()
    second: SecondRound = SecondRound()
    final_sinc_prob: Chance = 0.8
    """The chance of a sinc filter at the LR size, with a side from the second round's `kernel_range`."""
