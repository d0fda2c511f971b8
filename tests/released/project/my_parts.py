"""A user's own module."""

from torch import nn


class Upscaler(nn.Sequential):
    def __init__(self, upscale: int):
        super().__init__(nn.Conv2d(3, 3 * upscale**2, 1), nn.PixelShuffle(upscale))
