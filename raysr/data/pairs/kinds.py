"""The catalog of the kinds of set that hold LR/HR pairs. Each is a section of the file that opens itself."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import model_validator

from raysr.config.parts import Catalog, Part
from raysr.data.custom import DatasetSource
from raysr.data.images.formats import Extensions
from raysr.data.pairs.clips.kinds import TrainClipsConfig, ValClipsConfig
from raysr.data.pairs.config import Locations, PairsConfig, TrainPairsConfig, each_location
from raysr.data.pairs.datasets import (
    DatasetPairs,
    TrainPairs,
    UnpairedImages,
    ValInputs,
    ValPairs,
    check_pair,
)
from raysr.data.pairs.degraded import DegradationKey, DegradedTrainPairs, DegradedValPairs
from raysr.data.pairs.interface import TrainingKind, ValidationKind, ValidationSet
from raysr.data.sets import Kinds, TrainingSet
from raysr.data.video.formats import CLIP_EXTENSIONS
from raysr.errors import InputError


class TrainSetConfig(TrainPairsConfig, TrainingKind):
    degradation: DegradationKey = None
    """Makes each sample's LR, in place of `lr` or bicubic: Real-ESRGAN's settings, or a list of steps."""
    unpaired: bool = False
    """For `graph`: `lr` and `hr` show different things, and are drawn independently."""

    @model_validator(mode="before")
    @classmethod
    def _drop_null_frames(cls, values: Any) -> Any:
        """`frames: null` turns a set of clips back into one of images."""
        return {k: v for k, v in values.items() if k != "frames"} if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _check_unpaired(self) -> Self:
        if not self.unpaired:
            return self
        if self.lr is None:
            raise InputError("needs a second set of images under `lr`", key="unpaired")
        for key, is_set in {"lr_names": self.lr_names, "list": self.list, "detail": self.detail > 1}.items():
            if is_set:
                raise InputError("is for pairs, and this set is `unpaired`. Remove it.", key=key)
        for outer, inner in map(sorted, itertools.product(each_location(self.lr), each_location(self.hr))):
            if inner.startswith(f"{outer.rstrip('/')}/"):
                raise InputError(f"{inner} lies inside {outer}, so both sets would hold it. Move it.", "lr")
        return self

    @property
    def shrinks_hr(self) -> bool:
        return self.lr is None and self.degradation is None

    @property
    def hr_patch(self) -> int:
        return self.patch

    @property
    def is_unpaired(self) -> bool:
        return self.unpaired

    def open_training(
        self, *, scale: int, channels: int, seed: int, batch_size: int, held_out: Sequence[str]
    ) -> TrainingSet:
        form: dict[str, Any] = {"scale": scale, "channels": channels, "seed": seed, "held_out": held_out}
        form["batch_size"] = batch_size
        if self.degradation is not None:
            return DegradedTrainPairs(self, self.degradation, **form)
        return UnpairedImages(self, **form) if self.unpaired else TrainPairs(self, **form)


class ValSetConfig(PairsConfig, ValidationKind):
    degradation: DegradationKey = None
    """Degrades each image in one fixed way, whatever the seed and the training set's degradation."""

    @property
    def shrinks_hr(self) -> bool:
        return self.lr is None and self.degradation is None

    @property
    def folders(self) -> tuple[str, ...]:
        """None of a set with a `list`, which may be a small part of its folder."""
        return () if self.list else each_location(self.hr) + each_location(self.lr)

    def open(self, *, scale: int, channels: int, min_size: int) -> ValidationSet:
        if self.degradation is not None:
            return DegradedValPairs(self, self.degradation, scale=scale, channels=channels, min_size=min_size)
        return ValPairs(self, scale=scale, channels=channels, min_size=min_size)


class ValInputsConfig(ValidationKind):
    """A validation set without ground truth. It gives pictures, outputs and no-reference scores."""

    lr: Locations
    """The images to enlarge, in the same forms as `hr`."""
    extensions: Extensions | None = None
    """Read only the files of these formats, such as `[png, jpg]`. Default: every image."""
    skip_bad: bool = False
    """Leave out unreadable images with a warning, instead of refusing to start."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_of_pairs(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        given = {key: value for key, value in values.items() if value is not None}
        for key in given:
            if key in ValSetConfig.model_fields and key not in cls.model_fields:
                raise InputError("is for a set that has `hr`. Set that, or remove this.", key=key)
        return given

    @property
    def has_reference(self) -> bool:
        return False

    @property
    def folders(self) -> tuple[str, ...]:
        return each_location(self.lr)

    def open(self, *, scale: int, channels: int, min_size: int) -> ValidationSet:
        alone = PairsConfig(hr=self.lr, find_lr=False, extensions=self.extensions, skip_bad=self.skip_bad)
        return ValInputs(alone, channels=channels)


class DatasetConfig(TrainingKind, ValidationKind, Part):
    """A map-style dataset of your own. Each item is a dict of CHW tensors or PIL images, `lr` and `hr`."""

    model_config = Part.model_config
    catalog: ClassVar[Catalog] = Catalog("dataset", {})
    has_further_inputs: ClassVar[bool] = True

    def open_training(
        self, *, scale: int, channels: int, seed: int, batch_size: int, held_out: Sequence[str]
    ) -> TrainingSet:
        source = DatasetSource(self.build(), seed, channels)
        check_pair(source.batch(range(1)), scale)
        return source

    def open(self, *, scale: int, channels: int, min_size: int) -> ValidationSet:
        return DatasetPairs(self, scale=scale, channels=channels)


def _names_clips(values: dict[str, Any]) -> bool:
    """Whether a set has a key that only one of clips has, or a video file as its `hr`."""
    is_video = str(values.get("hr") or values.get("lr")).lower().endswith(CLIP_EXTENSIONS)
    return is_video or any(values.get(key) is not None for key in ("frames", "photos", "clips"))


TRAIN_KINDS = Kinds[TrainingKind](
    {"type": DatasetConfig, _names_clips: TrainClipsConfig}, default=TrainSetConfig
)
VAL_KINDS = Kinds[ValidationKind](
    {"type": DatasetConfig, _names_clips: ValClipsConfig, "hr": ValSetConfig, "lr": ValInputsConfig},
    default=ValSetConfig,
)
