"""A light sliding-window network, which is handed the detail that the neighbouring frames hold.

A neighbour, read along the flow, differs from the middle frame by aliasing. That difference is a periodic
function of the flow, with a period of one pixel, and its Fourier coefficients are fixed filters of the sharp
image. So they are fitted at each pixel, and plain convolutions can turn them into detail. Nothing has to
learn to align, which is why a few hundred steps are enough.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, Natural
from raysr.networks.blocks import conv3x3, init_kaiming, require_equal_channels
from raysr.networks.generators.prelu import PReLU2d
from raysr.networks.generators.video.parts import enlarged, window_of
from raysr.networks.motion import dense_flow, pixel_grid, read_at, smooth, spread, window_means

_WAVES = 4  # a sine and a cosine along each axis
_PRELU_SLOPE = 0.25
# The differences are faint. This brings them to about the size of the image's own values.
_GAIN = 16.0
_MOST_WEIGHT = 20.0
_TRUST_WIDTH = 8


class _Neighbours(nn.Module):
    """Sums up a window in a few channels: the fitted waves, how sure each is, and the mean difference."""

    def __init__(self, frames: int, levels: int) -> None:
        super().__init__()
        self.frames, self.levels = frames, levels
        self.trust = nn.Sequential(nn.Conv2d(3, _TRUST_WIDTH, 1), nn.ReLU(), nn.Conv2d(_TRUST_WIDTH, 1, 1))

    def forward(self, window: Tensor) -> Tensor:
        frames = list(window.float().unbind(1))
        middle = frames.pop(self.frames // 2)
        differences, waves, signs = self._compare(middle.repeat(len(frames), 1, 1, 1), torch.cat(frames))
        weights = spread(self.trust(signs.to(window.dtype)).float().sigmoid(), waves) * _MOST_WEIGHT
        grey = differences.mean(dim=1, keepdim=True)
        terms = (weights * waves)[:, :, None] * torch.cat((waves, grey), dim=1)[:, None]
        fitted, doubts = _solve(self._summed(terms))
        mean = self._summed(weights * differences) / (self._summed(weights) + _MOST_WEIGHT / 2)
        return torch.cat((fitted * _GAIN, mean * _GAIN, 1 - doubts), dim=1).to(window.dtype)

    def _summed(self, values: Tensor) -> Tensor:
        return values.reshape(self.frames - 1, -1, *values.shape[1:]).sum(dim=0)

    @torch.no_grad()
    def _compare(self, middle: Tensor, others: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The aligned differences, the waves at each flow, and the signs of whether a flow is right."""
        grey = middle.mean(dim=1, keepdim=True)
        flow = dense_flow(torch.cat((grey, others.mean(dim=1, keepdim=True)), dim=1), self.levels)
        differences = read_at(others, pixel_grid(flow) + flow, padding="border", mode="bicubic") - middle
        waves = torch.cat(((2 * math.pi * flow).sin(), (2 * math.pi * flow).cos() - 1), dim=1)
        # Aliasing is fine-grained and goes with texture. A wrong flow leaves coarse differences too.
        mismatch = differences.mean(dim=1, keepdim=True)
        parts = torch.cat((mismatch, smooth(mismatch), grey - smooth(grey)), dim=1)
        return differences, waves, (window_means(parts.square()) + 1e-6).log() / 2 + 5


def _solve(sums: Tensor) -> tuple[Tensor, Tensor]:
    """Ridge regression at each pixel, from the normal equations `[N, _WAVES, _WAVES + 1, H, W]`.

    It is Gauss-Jordan elimination, since ONNX has no solver. The second result is 1 for a wave of which
    nothing is known, and falls to 0.
    """
    index = torch.arange(_WAVES + 1, device=sums.device)
    identity = (index[:_WAVES, None] == index).float()[..., None, None]
    system, doubts = sums + identity, []
    for wave in range(_WAVES):
        # Each step drops the column that it has cleared.
        column, rest = system[:, :, :1], system[:, :, 1:]
        doubts.append(1 / column[:, wave])
        system = rest - (column - identity[:, wave, None]) * (rest[:, wave] * doubts[-1])[:, None]
    return system[:, :, 0], torch.cat(doubts, dim=1)


class LightVSR(nn.Module):
    """For clips: a fast stack of convolutions, given what classical optical flow finds in a window of frames.
    It follows motion of about 2 ** `levels` pixels. With one frame it is its own single-frame twin."""

    def __init__(
        self,
        num_in_ch: Count = 3,
        num_out_ch: Count = 3,
        num_feat: Count = 32,
        num_conv: Natural = 8,
        num_frame: Count = 5,
        levels: Count = 3,
        upscale: Count = 4,
    ) -> None:
        super().__init__()
        require_equal_channels("lightvsr", num_in_ch, num_out_ch)
        self.clip_form = window_of("lightvsr", num_frame)
        self.middle, self.upscale = num_frame // 2, upscale
        self.first = conv3x3(2 * (num_in_ch + _WAVES) if self.middle else num_in_ch, num_feat)
        self.neighbours = _Neighbours(num_frame, levels) if self.middle else None
        self.body = nn.Sequential(PReLU2d(num_feat, init=_PRELU_SLOPE))
        for _ in range(num_conv):
            self.body.append(conv3x3(num_feat, num_feat)).append(PReLU2d(num_feat, init=_PRELU_SLOPE))
        self.last = conv3x3(num_feat, num_out_ch * upscale**2)
        init_kaiming(self, slope=_PRELU_SLOPE)
        nn.init.zeros_(self.last.weight)

    def forward(self, window: Tensor) -> Tensor:
        image = window[:, self.middle]
        inputs = 2 * image - 1
        if self.neighbours is not None:
            inputs = torch.cat((inputs, self.neighbours(window)), dim=1)
        detail = self.last(self.body(self.first(inputs)))
        return F.pixel_shuffle(detail, self.upscale) + enlarged(image, self.upscale)
