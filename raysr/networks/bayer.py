"""The RGGB mosaic. Packed, its planes R, G, G, B are the samples at (0, 0), (0, 1), (1, 0) and (1, 1)."""

import torch
from torch import Tensor
from torch.nn import functional as F


def flatten(planes: Tensor) -> Tensor:
    """`[..., 4, h, w]` as the mosaic `[..., 1, 2h, 2w]`."""
    return F.pixel_shuffle(planes, 2)


def pack(mosaic: Tensor) -> Tensor:
    """The reverse of `flatten`."""
    return F.pixel_unshuffle(mosaic, 2)


def colour_masks(height: int, width: int, device: torch.device) -> Tensor:
    """`[3, height, width]`: 1 where the mosaic samples that colour."""
    rows, columns = (torch.arange(side, device=device) % 2 for side in (height, width))
    return (rows[:, None] + columns == torch.arange(3, device=device)[:, None, None]).float()


def demosaic(planes: Tensor) -> Tensor:
    """Bilinear interpolation of `[B, 4, h, w]` to RGB `[B, 3, 2h, 2w]`."""
    mosaic = flatten(planes)
    samples = mosaic * colour_masks(mosaic.shape[-2], mosaic.shape[-1], mosaic.device)
    square, cross = [[1, 2, 1], [2, 4, 2], [1, 2, 1]], [[0, 1, 0], [1, 4, 1], [0, 1, 0]]
    kernels = samples.new_tensor([square, cross, square])[:, None] / 4
    return F.conv2d(F.pad(samples, (1, 1, 1, 1), mode="reflect"), kernels, groups=3)


def enlarge(image: Tensor, factor: float, mode: str) -> Tensor:
    """Interpolate NCHW so that pixel i lands on pixel `factor` * i, which is where frame 0 samples."""
    size = [round(side * factor) + 1 for side in image.shape[-2:]]
    padded = F.pad(image, (0, 1, 0, 1), mode="replicate")
    return F.interpolate(padded, size, mode=mode, align_corners=True)[..., :-1, :-1]


def enlarge_first_frame(burst: Tensor, scale: int) -> Tensor:
    """The baseline for burst networks: frame 0 of `[B, N, 4, h, w]`, demosaiced and enlarged by bicubic."""
    return enlarge(demosaic(burst[:, 0]), scale, "bicubic").clamp(0, 1)
