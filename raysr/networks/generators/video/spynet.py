"""SpyNet (Ranjan and Black 2017), the learned optical flow of BasicVSR."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.errors import InputError
from raysr.networks.motion import pixel_grid, read_at
from raysr.weights.files import count_fitting, load_weights, read_weights
from raysr.weights.selection import Wanted

_LEVELS = 6
_MULTIPLE = 2 ** (_LEVELS - 1)
_WIDTHS = (8, 32, 64, 32, 16, 2)


class _Level(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise(_WIDTHS):
            layers += [nn.Conv2d(inputs, outputs, 7, padding=3), nn.ReLU(inplace=True)]
        self.basic_module = nn.Sequential(*layers[:-1])

    def forward(self, image: Tensor, other: Tensor, flow: Tensor) -> Tensor:
        warped = read_at(other, pixel_grid(flow) + flow, padding="border")
        return flow + self.basic_module(torch.cat((image, warped, flow.to(image.dtype)), dim=1))


class SpyNet(nn.Module):
    """Gives the flow from one RGB image to another, as `motion.py` defines it."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.basic_module = nn.ModuleList(_Level() for _ in range(_LEVELS))
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))

    def load(self, file: str) -> None:
        """From a file of SpyNet alone, which lacks the two constants, or of a whole BasicVSR."""
        state = read_weights(file, wanted=Wanted(count_fitting(self)))
        if not state.keys() >= dict(self.named_parameters()).keys():
            raise InputError(f"{file} holds no SpyNet under BasicSR's names", key="spynet_path")
        load_weights(self, dict(self.named_buffers()) | state, strict=True, source=file)

    def forward(self, image: Tensor, other: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        size = [side + -side % _MULTIPLE for side in (height, width)]
        both = F.interpolate(torch.cat((image, other)), size, mode="bilinear")
        pyramid = [(both - self.mean) / self.std]
        for _ in range(_LEVELS - 1):
            pyramid.append(F.avg_pool2d(pyramid[-1], 2))
        flow = torch.zeros_like(pyramid[-1][: len(image), :2], dtype=torch.float32)
        for level, both in zip(self.basic_module, reversed(pyramid), strict=True):
            flow = 2 * F.interpolate(flow, both.shape[-2:], mode="bilinear", align_corners=True)
            flow = level(*both.chunk(2), flow)
        x, y = F.interpolate(flow, (height, width), mode="bilinear").unbind(1)
        return torch.stack((x * (width / size[1]), y * (height / size[0])), dim=1)
