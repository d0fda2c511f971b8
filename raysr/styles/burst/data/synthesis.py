"""RAW bursts made from photographs, by the recipe of Bhat et al. 2021.

The random numbers are drawn on the CPU, a sample at a time; the pixels are computed in batches on any device.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from raysr.config.fields import Natural, NonNegative, Section
from raysr.data.source import Batch, sample_generator
from raysr.styles.burst.data.camera import Camera, draw_camera, draw_noise_levels, to_sensor


class SynthesisConfig(Section):
    """How a photograph becomes a burst. The defaults are the SyntheticBurst benchmark's."""

    max_shift: Natural = 24
    """The furthest that a frame moves along each axis, in HR pixels. Photographs lose a border this wide."""
    max_rotation: Annotated[NonNegative, Field(le=10)] = 1.0
    """The furthest that a frame turns, in degrees."""
    noise: bool = True
    """Add shot and read noise, at a level drawn for each burst."""


@dataclass(frozen=True)
class Synthesis:
    config: SynthesisConfig
    frames: int
    scale: int

    @property
    def border(self) -> int:
        """What a photograph loses on each side. Never less than frame 0 moves."""
        return max(self.config.max_shift, self.scale // 2)

    def draw(self, seed: int, position: int, height: int, width: int) -> Batch:
        """All that is random about one burst of this HR size. More frames leave the first ones the same."""
        random = sample_generator(seed, position, "camera")
        camera, levels = draw_camera(random), draw_noise_levels(random)
        limits = [self.config.max_shift, self.config.max_shift, math.radians(self.config.max_rotation)]
        motion = random.uniform(-1, 1, (self.frames, 3)) * limits
        motion[0] = [(self.scale - 1) / 2, (self.scale - 1) / 2, 0]  # puts sample i on HR pixel scale * i
        draws = {**camera._asdict(), "motion": torch.from_numpy(motion).float()}
        if self.config.noise:
            shape = (self.frames, 4, height // (2 * self.scale), width // (2 * self.scale))
            noise = sample_generator(seed, position, "noise").standard_normal(shape, np.float32)
            draws |= {"noise": torch.from_numpy(noise), "noise_levels": torch.tensor(levels)}
        return draws

    def render(self, photos: Tensor, draws: Batch) -> Batch:
        """`burst` `[B, N, 4, h, w]` and its linear `hr`, from bordered sRGB crops and stacked draws."""
        linear = to_sensor(photos, Camera(draws["rgb2cam"], draws["gains"]))
        burst = self._sample((linear * 255).floor_().div_(255), draws["motion"])
        if self.config.noise:
            shot, read = draws["noise_levels"].T[..., None, None, None, None]
            burst = (burst + draws["noise"] * (shot * burst + read).sqrt()).clamp(0, 1)
        height, width = photos.shape[-2:]
        hr = linear[..., self.border : height - self.border, self.border : width - self.border]
        return {"burst": burst, "hr": hr.contiguous()}

    def _sample(self, linear: Tensor, motion: Tensor) -> Tensor:
        """Move, trim, shrink and mosaic in one go, computing only the pixels that the mosaic keeps."""
        height, width = linear.shape[-2:]
        shift_x, shift_y, angle = (column[..., None, None] for column in motion.unbind(-1))
        cos, sin = angle.cos(), angle.sin()
        taps = 2 - self.scale % 2  # bilinear shrinking reads the middle one or two pixels of each block
        rows = [self._read_by_shrinking(height, phase, taps, linear.device) for phase in (0, 1)]
        columns = [self._read_by_shrinking(width, phase, taps, linear.device) for phase in (0, 1)]
        planes = []
        for plane, colour in enumerate((0, 1, 1, 2)):  # R, G, G, B
            y, x = rows[plane // 2][:, None], columns[plane % 2]
            source_x, source_y = cos * x - sin * y - shift_x, sin * x + cos * y - shift_y
            grid = torch.stack((source_x * (2 / width), source_y * (2 / height)), dim=-1)
            moved = F.grid_sample(linear[:, colour, None], grid.flatten(1, 2), align_corners=False)
            planes.append(F.avg_pool2d(moved.view(grid.shape[:-1]), taps))
        return torch.stack(planes, dim=2)

    def _read_by_shrinking(self, side: int, phase: int, taps: int, device: torch.device) -> Tensor:
        """The pixels behind every second sample along one axis, measured from the image's centre."""
        samples = torch.arange(phase, (side - 2 * self.border) // self.scale, 2, device=device)
        firsts = self.border + samples * self.scale + (self.scale - taps) // 2
        return (firsts[:, None] + torch.arange(taps, device=device)).flatten() - (side - 1) / 2
