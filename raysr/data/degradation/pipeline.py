"""Draws a degradation's plans on the CPU, and carries them out on a batch of images."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from raysr.data.degradation import steps
from raysr.data.degradation.batched import filtering as batched_filtering
from raysr.data.degradation.batched import noise as batched_noise
from raysr.data.degradation.batched import resizing as batched_resizing
from raysr.data.degradation.batched.canvas import Canvas
from raysr.data.degradation.config import Degradation
from raysr.data.degradation.filtering import convolve, sharpen, unsharp_mask
from raysr.data.degradation.jpeg import compress
from raysr.data.degradation.noise import add_noise
from raysr.data.degradation.own_step import call_own
from raysr.data.degradation.plan import Draws, ImagePlan, Operation, Size
from raysr.data.degradation.real_esrgan import RealEsrgan
from raysr.data.degradation.resizing import resize
from raysr.data.degradation.video import Compression, compress_video
from raysr.data.degradation.webp import compress_webp
from raysr.data.seeding import derive_seed
from raysr.errors import InputError, under_key
from raysr.system.memory import memory_allowance

_BYTES_A_VALUE = 12  # as float32, in a step's input, its output and a copy between them

# For each kind, what takes one CHW image and its setting.
_ALONE: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "blur": convolve,
    "resize": resize,
    "noise": add_noise,
    "jpeg": compress,
    "webp": compress_webp,
    "sharpen": unsharp_mask,
    "sharpen_hr": lambda image, _: sharpen(image[None])[0],
}
# What takes a whole batch, with a setting for each image.
_BATCHED: dict[str, Callable[[Canvas, list[Any]], Canvas]] = {
    "blur": batched_filtering.convolve,
    "resize": batched_resizing.resize,
    "noise": batched_noise.add_noise,
    "jpeg": batched_filtering.compress,
    "sharpen": batched_filtering.unsharp_mask,
    "sharpen_hr": lambda canvas, _: Canvas.filled(sharpen(canvas.pixels)),
}


class Degrader:
    """Makes LR images from HR, by Real-ESRGAN's mapping or by a list of steps."""

    def __init__(self, config: Degradation | list[steps.StepConfig], scale: int) -> None:
        self._scale = scale
        with under_key("degradation"):
            self._recipe = RealEsrgan(config) if isinstance(config, Degradation) else steps.ToLr(config)
        self.own_steps = {at: step for at, step in self._recipe.walk() if isinstance(step, steps.OwnStep)}

    def check_fits(self, values: int) -> None:
        """Refuses steps that can enlarge an HR image of this many numbers beyond the machine's memory."""
        growth = self._recipe.growth(1.0, lr=1 / self._scale).peak
        if growth > max(1, math.sqrt(memory_allowance() / (values * _BYTES_A_VALUE))):
            raise InputError(
                f"its `resize` steps can make an image {growth:,.0f} times as wide as HR, which does not fit "
                "in this machine's memory. Lower their `factor`s. With `of: current` they multiply.",
                key="degradation",
            )

    def plan(self, seed: int, position: int, hr: Size) -> ImagePlan:
        """For an image of the size `hr`, whose sides are multiples of the scale."""
        lr = (hr[0] // self._scale, hr[1] // self._scale)
        return self._recipe.draw(Draws(seed, position, hr, lr))

    def apply(self, images: Tensor, plans: Sequence[ImagePlan]) -> Tensor:
        """LR images, rounded to 8 bits, from NCHW floats. NTCHW clips have one plan each, too."""
        if images.device.type != "cpu":
            return self.apply_together(images, plans)
        # One image at a time stays in the cache, and rounds alike however the batch is split.
        clips = zip(images if images.dim() == 5 else images[:, None], plans, strict=True)
        frames = [frame for clip, plan in clips for frame in self.apply_to_clip(iter(clip), plan)]
        return torch.stack(frames).unflatten(0, images.shape[:-3])

    def apply_to_clip(self, frames: Iterator[Tensor], plan: ImagePlan) -> Iterator[Tensor]:
        """The LR frames of one clip of any length, from CHW floats on the CPU."""
        for operation in filter(None, plan):
            if operation.kind == "video":
                frames = compress_video(frames, operation.setting)
            else:
                frames = map(self._function(operation.kind), frames, _for_each_frame(operation))
        return map(_rounded, frames)

    def apply_together(self, hr: Tensor, plans: Sequence[ImagePlan]) -> Tensor:
        """As on a GPU. It differs from the CPU's way in rounding, and draws other noise."""
        canvas, length = Canvas.filled(hr.flatten(0, -4)), hr.shape[1] if hr.dim() == 5 else 1
        for operations in zip(*plans, strict=True):
            settings: dict[str, dict[int, Any]] = defaultdict(dict)
            for sample, operation in enumerate(operations):
                if operation is not None:
                    rows = range(sample * length, (sample + 1) * length)
                    settings[operation.kind].update(zip(rows, _for_each_frame(operation), strict=False))
            for kind, chosen in settings.items():
                part = canvas.select(list(chosen))
                if kind in _BATCHED:
                    part = _BATCHED[kind](part, list(chosen.values()))
                elif kind == "video":
                    part = _compress_clips(part, list(chosen.values())[::length], length)
                else:
                    part = Canvas.of(list(map(self._function(kind), part.images(), chosen.values())))
                canvas = canvas.replace(list(chosen), part)
        return _rounded(canvas.cropped()).unflatten(0, hr.shape[:-3])

    def _function(self, kind: str) -> Callable[[Tensor, Any], Tensor]:
        return _ALONE.get(kind) or partial(call_own, self.own_steps[kind])


def _for_each_frame(operation: Operation) -> Iterator[Any]:
    """Its setting holds through a clip, except that each frame gets noise of its own."""
    setting = operation.setting
    yield setting
    for frame in itertools.count(1):
        if operation.kind == "noise":
            yield replace(setting, seed=derive_seed(setting.seed, frame, "frame"))
        else:
            yield setting._replace(frame=frame) if isinstance(setting, steps.OwnDraws) else setting


def _compress_clips(canvas: Canvas, settings: list[Compression], length: int) -> Canvas:
    """The frames go to the CPU and back together."""
    frames = iter(Canvas(canvas.pixels.cpu(), canvas.sizes).images())
    clips = (compress_video(itertools.islice(frames, length), each) for each in settings)
    pixels = Canvas.of([frame for clip in clips for frame in clip]).pixels
    return Canvas(canvas.upload(pixels), canvas.sizes)


def _rounded(images: Tensor) -> Tensor:
    return images.clamp(0, 1).mul_(255).round_().div_(255)
