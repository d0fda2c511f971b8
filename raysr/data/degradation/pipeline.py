"""Applies the degradation to a batch of images."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.data.degradation.config import Degradation
from raysr.data.degradation.filtering import convolve, sharpen
from raysr.data.degradation.jpeg import compress
from raysr.data.degradation.noise import add_noise
from raysr.data.degradation.plan import Plan, RoundPlan, draw_plan

T = TypeVar("T")


def degrade(images: Tensor, config: Degradation, scale: int, seed: int, positions: Sequence[int]) -> Tensor:
    """Makes LR images, rounded to 8 bits, from NCHW floats whose sides are multiples of `scale`."""
    plans = [draw_plan(config, seed, position) for position in positions]
    # On a CPU one image at a time stays in the cache, and rounds alike however the batch is split.
    together = 1 if images.device.type == "cpu" else len(images)
    parts = (slice(first, first + together) for first in range(0, len(images), together))
    return torch.cat(
        [
            apply_plans(sharpen(images[part]) if config.sharpen else images[part], plans[part], scale)
            for part in parts
        ]
    )


def apply_plans(hr: Tensor, plans: Sequence[Plan], scale: int) -> Tensor:
    """The images are kept as a list, since their sizes differ between the steps."""
    large = hr.shape[-2:]
    small = [side // scale for side in large]
    images = _blur_resize_and_add_noise(list(hr), [plan.first for plan in plans], large)
    images = _where_set(compress, images, [plan.first.quality for plan in plans])
    images = _blur_resize_and_add_noise(images, [plan.second for plan in plans], small)
    images = _where_set(compress, images, [None if plan.jpeg_last else plan.second.quality for plan in plans])
    images = [_resized(image, small, plan.final_mode) for image, plan in zip(images, plans, strict=True)]
    images = _where_set(convolve, images, [plan.final_kernel for plan in plans])
    images = _where_set(compress, images, [plan.second.quality if plan.jpeg_last else None for plan in plans])
    return torch.stack(images).clamp_(0, 1).mul_(255).round_().div_(255)


def _blur_resize_and_add_noise(
    images: list[Tensor], rounds: Sequence[RoundPlan], size: Sequence[int]
) -> list[Tensor]:
    results = []
    for image, plan in zip(
        _where_set(convolve, images, [plan.kernel for plan in rounds]), rounds, strict=True
    ):
        if plan.factor is not None:
            image = _resized(image, [max(1, int(side * plan.factor)) for side in size], plan.mode)
        results.append(image if plan.noise is None else add_noise(image, plan.noise))
    return results


def _resized(image: Tensor, size: list[int], mode: str) -> Tensor:
    # By size and not by factor, which would shift LR against HR wherever a side is rounded.
    return image if list(image.shape[-2:]) == size else F.interpolate(image[None], size, mode=mode)[0]


def _where_set(
    operation: Callable[[list[Tensor], list[T]], list[Tensor]],
    images: list[Tensor],
    settings: Sequence[T | None],
) -> list[Tensor]:
    """The operation on those images that have a setting, as one batch. The others stay as they are."""
    chosen = {index: setting for index, setting in enumerate(settings) if setting is not None}
    if not chosen:
        return images
    results = dict(zip(chosen, operation([images[i] for i in chosen], list(chosen.values())), strict=True))
    return [results.get(index, image) for index, image in enumerate(images)]
