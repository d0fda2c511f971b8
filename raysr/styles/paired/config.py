"""The keys of the styles that learn from LR/HR pairs."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, SerializeAsAny, ValidationInfo, model_validator

from raysr.config.fields import Count, Name, Section
from raysr.config.parts import Catalog, Part
from raysr.data.degradation.config import Degradation
from raysr.data.pairs.datasets import TrainPairsConfig, ValPairsConfig
from raysr.errors import InputError
from raysr.metrics.catalog import IMAGE_METRICS, Metric
from raysr.metrics.fidelity import Protocol
from raysr.styles.common import folders_or_dataset
from raysr.styles.paired.feature_distance import TiledDistance
from raysr.training.style import StyleConfig


class DatasetConfig(Part):
    """A map-style dataset of your own. Each item is a dict with CHW float tensors `lr` and `hr`."""

    catalog: ClassVar[Catalog] = Catalog("dataset", {})


def _one_source(degradation: Degradation | None, info: ValidationInfo) -> Degradation | None:
    if degradation is not None and info.data.get("lr") is not None:
        raise InputError("makes the LR images, but `lr` names some too. Set one to null.")
    return degradation


class TrainSetConfig(TrainPairsConfig):
    degradation: Annotated[Degradation | None, AfterValidator(_one_source)] = None
    """Makes each sample's LR by blur, resizing, noise and JPEG, in place of `lr` or bicubic."""


class ValSetConfig(ValPairsConfig):
    degradation: Annotated[Degradation | None, AfterValidator(_one_source)] = None
    """Degrades each image in one fixed way, whatever the seed and the training set's degradation."""


class PairedDataConfig(Section):
    """Folders of images, or `type: module:Class` for a dataset of your own."""

    train: Annotated[
        SerializeAsAny[TrainSetConfig | DatasetConfig], folders_or_dataset(TrainSetConfig, DatasetConfig)
    ]
    val: dict[
        Name,
        Annotated[
            SerializeAsAny[ValSetConfig | DatasetConfig], folders_or_dataset(ValSetConfig, DatasetConfig)
        ],
    ] = Field(default_factory=dict)
    """Validation sets by name."""
    channels: Literal[1, 3] = 3
    """1 trains on grey images."""


class FeatureDistanceConfig(Part):
    """A perceptual score, lower being better, with the keys of the `perceptual` loss."""

    catalog: ClassVar[Catalog] = Catalog("feature distance", {"perceptual": TiledDistance})

    type: str = "perceptual"
    """`perceptual`, or `module:Class`."""


class PairedConfig(StyleConfig):
    scoring_keys: ClassVar[tuple[str, ...]] = (*StyleConfig.scoring_keys, "feature_distance")
    metric_catalog: ClassVar[Sequence[Metric]] = IMAGE_METRICS

    scale: Count = 4
    """How many times larger HR is than LR."""
    data: PairedDataConfig
    scoring: Protocol = Protocol()
    feature_distance: FeatureDistanceConfig | None = None
    """Adds this score. `{}` is L1 at VGG19's conv5_4; `backbone` names a timm model."""

    @model_validator(mode="after")
    def _check_scored(self) -> Self:
        if self.feature_distance and not self.data.val:
            raise InputError("needs a validation set under `data.val`", key="feature_distance")
        return self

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
        return list(self.data.val)
