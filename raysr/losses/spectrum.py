"""Losses on the spectrum."""

import torch
from torch import Tensor, nn

from raysr.config.fields import Count, NonNegative
from raysr.errors import InputError
from raysr.losses.pixel import as_float_pair


class FFTLoss(nn.Module):
    """L1 on the real and imaginary parts of the unnormalised spectrum. Recipes weigh it 0.05 to 0.1."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        return torch.view_as_real(torch.fft.rfft2(output - target)).abs().mean()


class FocalFrequencyLoss(nn.Module):
    """The spectrum's squared error, weighted to the frequencies that are furthest off (Jiang et al. 2021)."""

    def __init__(
        self,
        alpha: NonNegative = 1.0,
        patch_factor: Count = 1,
        ave_spectrum: bool = False,
        log_matrix: bool = False,
        batch_matrix: bool = False,
    ) -> None:
        super().__init__()
        self.alpha = alpha
        self.patch_factor = patch_factor
        self.ave_spectrum = ave_spectrum
        self.log_matrix = log_matrix
        self.batch_matrix = batch_matrix

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        height, width, parts = *output.shape[-2:], self.patch_factor
        if height % parts or width % parts:
            raise InputError(f"must divide the patch, {width}x{height}", key="patch_factor")
        difference = (output - target).mean(dim=0, keepdim=True) if self.ave_spectrum else output - target
        squares = difference.unfold(2, *[height // parts] * 2).unfold(3, *[width // parts] * 2)
        errors = torch.view_as_real(torch.fft.fft2(squares, norm="ortho")).square().sum(dim=-1)
        focus = errors.detach() ** (self.alpha / 2)
        focus = focus.log1p() if self.log_matrix else focus
        largest = focus.max() if self.batch_matrix else focus.amax(dim=(-2, -1), keepdim=True)
        return ((focus / largest).nan_to_num() * errors).mean()
