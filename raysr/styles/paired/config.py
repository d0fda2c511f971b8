"""The keys of the styles that learn from LR/HR pairs."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    WrapValidator,
    model_validator,
)

from raysr.config.fields import Count, Name, Section
from raysr.config.marks import Mark
from raysr.config.parts import Catalog, Part
from raysr.data.degradation.config import Degradation
from raysr.data.degradation.steps import StepConfig, StepList
from raysr.data.pairs.augmentation import PairAugmentConfig
from raysr.data.pairs.config import TrainPairsConfig, ValInputsConfig, ValPairsConfig, each_location
from raysr.errors import InputError
from raysr.metrics.catalog import IMAGE_METRICS, Metric
from raysr.metrics.config import FeatureDistanceConfig, ScoreConfig
from raysr.metrics.fidelity import Protocol
from raysr.styles.common import folders_or_dataset
from raysr.training.interface.style import StyleConfig


class DatasetConfig(Part):
    """A map-style dataset of your own. Each item is a dict of CHW tensors or PIL images, `lr` and `hr`."""

    catalog: ClassVar[Catalog] = Catalog("dataset", {})


def _read_degradation(value: Any, union: Any, info: ValidationInfo) -> Any:
    """Chooses the form itself, so that an error speaks of that form alone."""
    if value is None:
        return None
    if info.data.get("lr") is not None:
        raise InputError("makes the LR images, but `lr` names some too. Set one to null.")
    if isinstance(value, list | tuple):
        return TypeAdapter(StepList).validate_python(value, context=info.context)
    if isinstance(value, str) or (isinstance(value, dict) and "type" in value):
        raise InputError("steps go in a list, such as `[{type: jpeg, quality: [10, 40]}]`")
    return Degradation.model_validate(value, context=info.context)


_Degradation = Annotated[Degradation | list[StepConfig] | None, WrapValidator(_read_degradation)]


class TrainSetConfig(TrainPairsConfig):
    degradation: _Degradation = None
    """Makes each sample's LR, in place of `lr` or bicubic: Real-ESRGAN's settings, or a list of steps."""
    unpaired: bool = False
    """For `graph`: `lr` and `hr` show different things, and are drawn independently."""

    @model_validator(mode="after")
    def _check_unpaired(self) -> Self:
        if not self.unpaired:
            return self
        if self.lr is None:
            raise InputError("needs a second set of images under `lr`", key="unpaired")
        for key in (key for key in ("lr_names", "list") if getattr(self, key) is not None):
            raise InputError("is for pairs, and this set is `unpaired`. Remove it.", key=key)
        if self.detail > 1:
            raise InputError("is for pairs, and this set is `unpaired`. Remove it.", key="detail")
        for outer, inner in map(sorted, itertools.product(each_location(self.lr), each_location(self.hr))):
            if inner.startswith(f"{outer.rstrip('/')}/"):
                raise InputError(f"{inner} lies inside {outer}, so both sets would hold it. Move it.", "lr")
        return self


class ValSetConfig(ValPairsConfig):
    degradation: _Degradation = None
    """Degrades each image in one fixed way, whatever the seed and the training set's degradation."""


def read_validation_set(values: Any, info: ValidationInfo | None = None) -> Any:
    """Chooses the model by the keys that are set, so that an error speaks of that model alone."""
    if isinstance(values, Section):
        return values
    given = (
        {key: value for key, value in values.items() if value is not None} if isinstance(values, dict) else {}
    )
    context = info.context if info else None
    if "lr" in given and not given.keys() & {"hr", "type"}:
        for key in given.keys() & ValSetConfig.model_fields.keys() - ValInputsConfig.model_fields.keys():
            raise InputError("is for a set that has `hr`. Set that, or remove this.", key=key)
        return ValInputsConfig.model_validate(given, context=context)
    return (DatasetConfig if given.get("type") else ValSetConfig).model_validate(values, context=context)


ValSet = Annotated[
    SerializeAsAny[ValSetConfig | ValInputsConfig | DatasetConfig],
    BeforeValidator(lambda values, info: read_validation_set(values, info)),
]


class PairedDataConfig(Section):
    """Folders of images, or `type: module:Class` for a dataset of your own."""

    train: Annotated[
        SerializeAsAny[TrainSetConfig | DatasetConfig], folders_or_dataset(TrainSetConfig, DatasetConfig)
    ]
    val: Annotated[dict[Name, ValSet], Mark.SCORING] = Field(default_factory=dict)
    """Validation sets by name."""
    allow_overlap: bool = False
    """Train on validation images too. By default their folders are left out, and other overlap is refused."""
    channels: Literal[1, 3] = 3
    """1 trains on grey images."""
    augment: PairAugmentConfig | None = None
    """Mixes training pairs, after any degradation."""

    @property
    def is_unpaired(self) -> bool:
        return isinstance(self.train, TrainSetConfig) and self.train.unpaired

    @property
    def held_out(self) -> list[str]:
        """The folders that training leaves out. A set with a `list` may be a small part of its folder."""
        folders: list[str] = []
        for section in self.val.values():
            if isinstance(section, ValInputsConfig):
                folders += each_location(section.lr)
            elif isinstance(section, ValSetConfig) and section.list is None:
                folders += each_location(section.hr) + each_location(section.lr)
        return [] if self.allow_overlap else folders

    @model_validator(mode="after")
    def _check_augment(self) -> Self:
        if self.augment is not None and self.is_unpaired:
            raise InputError("mixes pairs, but `data.train` is unpaired. Set this to null.", key="augment")
        return self


class PairedConfig(StyleConfig):
    metric_catalog: ClassVar[Sequence[Metric]] = IMAGE_METRICS

    scale: Annotated[Count, Mark.SCORING] = 4
    """How many times larger HR is than LR."""
    data: PairedDataConfig
    scoring: Annotated[Protocol, Mark.SCORING] = Protocol()
    feature_distance: Annotated[FeatureDistanceConfig | None, Mark.SCORING] = None
    """Adds this score. `{}` is L1 at VGG19's conv5_4; `backbone` names a timm model."""

    @model_validator(mode="after")
    def _check_patch(self) -> Self:
        if self.patch is not None and self.patch % self.scale:
            raise InputError(
                f"the scale {self.scale} does not divide the patch {self.patch}. "
                f"Use a multiple of it, such as {self.patch + -self.patch % self.scale}.",
                key="data.train.patch",
            )
        return self

    @property
    def patch(self) -> int | None:
        return self.data.train.patch if isinstance(self.data.train, TrainPairsConfig) else None

    @property
    def sharpens(self) -> bool:
        """Whether a loss compares with a sharpened HR image."""
        return False

    @property
    def alters_pairs(self) -> bool:
        """Whether the step itself changes the input or the target, beyond what the data gives."""
        return self.sharpens

    def set_names(self) -> list[str]:
        """Those with a ground truth come first, since the first set's first score decides by default."""
        return sorted(self.data.val, key=lambda name: not self.has_reference(name))

    def has_reference(self, set_name: str) -> bool:
        return not isinstance(self.data.val[set_name], ValInputsConfig)

    def added_metrics(self) -> dict[str, ScoreConfig | FeatureDistanceConfig]:
        distance = {"feature_distance": self.feature_distance} if self.feature_distance else {}
        return {**distance, **super().added_metrics()}
