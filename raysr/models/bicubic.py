"""Bicubic interpolation, as a model that commands take beside trained ones."""

import torch
from torch import nn

from raysr.errors import InputError
from raysr.records.card import ModelCard
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE, find_style
from raysr.training.interface.saved_model import SavedModel

BICUBIC = "bicubic"


class Bicubic(SavedModel):
    """It has any scale, so its module changes nothing.

    `upscale` resizes each output by bicubic anyway, and a validator has it as its baseline.
    """

    scale = 1
    channels = 3

    def __init__(self, device: torch.device) -> None:
        super().__init__(ModelCard(style=BICUBIC), StoredPath(BICUBIC), find_style(SINGLE_UPSCALER_STYLE))
        self.module, self.device = self.build(), device

    def build(self) -> nn.Module:
        return nn.Identity()

    def refusal(self, action: str) -> InputError:
        return InputError(f"bicubic has no weights, and does not {action}")
