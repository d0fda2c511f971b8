"""Opening the training and validation pairs that a file names."""

import logging
from typing import NamedTuple, Self

import torch
from torch import Tensor

from raysr.data.levels import holds_levels
from raysr.data.pairs.augmentation import AugmentedPairs
from raysr.data.sets import TrainingSet
from raysr.errors import InputError, under_key
from raysr.styles.paired.config import PairedConfig

log = logging.getLogger(__name__)


class FurtherInput(NamedTuple):
    """A tensor that a model takes after the LR image."""

    name: str
    source: str
    """Its key in a validation set's items."""
    shape: tuple[int, ...]
    """-1 is any size."""
    dtype: str

    @classmethod
    def like(cls, name: str, source: str, batch: Tensor, to_float: str) -> Self:
        """From a batch as it is loaded. One of images may have any height and width."""
        shape = (-1, *batch.shape[1:-2], -1, -1) if batch.dim() > 3 else (-1, *batch.shape[1:])
        dtype = torch.float32 if holds_levels(source, batch, to_float) else batch.dtype
        return cls(name, source, shape, str(dtype).removeprefix("torch."))


def training_pairs(config: PairedConfig) -> TrainingSet:
    data = config.data
    with under_key("data.train"):
        source = data.train.open_training(
            scale=config.scale,
            channels=data.channels,
            seed=config.seed,
            batch_size=config.train.batch_size,
            held_out=data.held_out,
        )
    if data.augment is None:
        return source
    if data.augment.cutblur and source.lacks_hr:
        message = f"needs every HR frame, and the clip '{source.lacks_hr}' lacks some. Leave it out."
        raise InputError(message, key="data.augment.cutblur")
    if data.augment.cutblur and source.origin == "bicubic":
        log.warning(
            "data.augment.cutblur pastes HR, shrunk by bicubic, into LR images that are made in just that "
            "way, so it changes next to nothing. It needs `lr` images or a `degradation`."
        )
    return AugmentedPairs(source, data.augment, config.seed)
