"""Opening the training and validation pairs that a file names."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from raysr.data.custom import DatasetSource
from raysr.data.degradation.pairs import DegradedTrainPairs, DegradedValPairs
from raysr.data.levels import holds_levels
from raysr.data.pairs.augmentation import AugmentedPairs
from raysr.data.pairs.config import ValInputsConfig
from raysr.data.pairs.datasets import Pair, TrainPairs, ValInputs, ValPairs
from raysr.data.pairs.unpaired import UnpairedImages
from raysr.data.source import BatchSource
from raysr.errors import InputError, under_key
from raysr.styles.common import as_float
from raysr.styles.paired.config import DatasetConfig, PairedConfig, TrainSetConfig, ValSet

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


def training_pairs(config: PairedConfig) -> BatchSource:
    source, augment = _plain_pairs(config), config.data.augment
    if augment is None:
        return source
    if augment.cutblur and isinstance(source, TrainPairs) and source.origin == "bicubic":
        log.warning(
            "data.augment.cutblur pastes HR, shrunk by bicubic, into LR images that are made in just that "
            "way, so it changes next to nothing. It needs `lr` images or a `degradation`."
        )
    return AugmentedPairs(source, augment, config.seed)


def _plain_pairs(config: PairedConfig) -> BatchSource:
    train, held_out = config.data.train, config.data.held_out
    with under_key("data.train"):
        if isinstance(train, TrainSetConfig):
            form = {"scale": config.scale, "channels": config.data.channels, "seed": config.seed}
            if train.degradation is not None:
                return DegradedTrainPairs(train, train.degradation, held_out=held_out, **form)
            return (UnpairedImages if train.unpaired else TrainPairs)(train, held_out=held_out, **form)
        source = DatasetSource(train.build(), config.seed, config.data.channels)
        _check_pair(source.batch(range(1)), config.scale)
        return source


def validation_pairs(config: PairedConfig, name: str) -> "ValidationSet":
    min_size = config.scoring.for_scale(config.scale).smallest_side
    with under_key(f"data.val.{name}"):
        return open_validation_set(config.data.val[name], config.scale, config.data.channels, min_size)


def open_validation_set(section: ValSet, scale: int, channels: int, min_size: int) -> "ValidationSet":
    if isinstance(section, DatasetConfig):
        return DatasetPairs(section, scale, channels)
    if isinstance(section, ValInputsConfig):
        return ValInputs(section, channels=channels)
    form: dict[str, Any] = {"scale": scale, "channels": channels, "min_size": min_size}
    if section.degradation is not None:
        return DegradedValPairs(section, section.degradation, **form)
    return ValPairs(section, **form)


def _check_pair(item: Mapping[str, Tensor], scale: int) -> None:
    if not {"lr", "hr"} <= item.keys():
        raise InputError(f"each item needs tensors `lr` and `hr`, but has {', '.join(item)}")
    lr, hr = item["lr"].shape[-2:], item["hr"].shape[-2:]
    if [side * scale for side in lr] != list(hr):
        raise InputError(f"`hr` is {list(hr)} and `lr` is {list(lr)}, which is not the scale {scale}")


class DatasetPair(Pair):
    """A pair with the other tensors of a dataset's item."""

    others: dict[str, Tensor]


class DatasetPairs:
    """A user's dataset in the form of `ValPairs`."""

    origin = "dataset"

    def __init__(self, config: DatasetConfig, scale: int, channels: int) -> None:
        self._dataset = config.build()
        self._scale = scale
        self._channels = channels
        self.digests = [config.model_dump_json()]
        self.lr_digests: list[str] = []
        if not len(self):
            raise InputError("the set is empty")

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Pair:
        batch = DatasetSource([self._dataset[index]], 0, self._channels).batch(range(1))
        _check_pair(batch, self._scale)
        item = {key: each[0] for key, each in batch.items()}
        pair = DatasetPair(f"{index:05d}", as_float(item.pop("lr")), as_float(item.pop("hr")))
        pair.others = item
        return pair

    def hr_pixels(self, index: int) -> np.ndarray:
        return self[index].hr.permute(1, 2, 0).numpy()


ValidationSet = ValPairs | ValInputs | DatasetPairs
