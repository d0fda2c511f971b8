"""The keys of the styles that learn from LR/HR pairs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from raysr.config.fields import Count, Name, Section
from raysr.config.marks import Mark
from raysr.data.pairs.augmentation import PairAugmentConfig
from raysr.data.pairs.interface import TrainingKind, ValidationKind
from raysr.data.pairs.kinds import TRAIN_KINDS, VAL_KINDS
from raysr.errors import InputError
from raysr.metrics.catalog import IMAGE_METRICS, Metric
from raysr.metrics.fidelity import Protocol
from raysr.records.migrate import without_feature_distance
from raysr.styles.common import BuiltInConfig

if TYPE_CHECKING:
    TrainSet = TrainingKind
    ValSet = ValidationKind
else:
    TrainSet, ValSet = TRAIN_KINDS.annotation, VAL_KINDS.annotation


class PairedDataConfig(Section):
    """Folders of images, or `type: module:Class` for a dataset of your own."""

    train: TrainSet
    val: Annotated[dict[Name, ValSet], Mark.SCORING] = Field(default_factory=dict)
    """Validation sets by name."""
    test: Annotated[dict[Name, ValSet], Mark.FREE, Mark.WHOLE_RUN] = Field(default_factory=dict)
    """Test sets by name. Each is scored once, on the weights that a trial gives, and decides nothing."""
    allow_overlap: bool = False
    """Train on validation images too. By default their folders are left out, and other overlap is refused."""
    channels: Literal[1, 3] = 3
    """1 trains on grey images."""
    augment: PairAugmentConfig | None = None
    """Mixes training pairs, after any degradation."""

    @property
    def is_unpaired(self) -> bool:
        return self.train.is_unpaired

    @property
    def held_out(self) -> list[str]:
        """The folders that training leaves out."""
        return [] if self.allow_overlap else [folder for each in self.val.values() for folder in each.folders]

    @model_validator(mode="after")
    def _check_augment(self) -> Self:
        if self.augment is not None and self.is_unpaired:
            raise InputError("mixes pairs, but `data.train` is unpaired. Set this to null.", key="augment")
        return self


class PairedConfig(BuiltInConfig):
    metric_catalog: ClassVar[Sequence[Metric]] = IMAGE_METRICS

    scale: Annotated[Count, Mark.SCORING] = 4
    """How many times larger HR is than LR."""
    data: PairedDataConfig
    scoring: Annotated[Protocol, Mark.SCORING] = Protocol()

    _gone_keys = model_validator(mode="before")(without_feature_distance)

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
        return self.data.train.hr_patch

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
        return self.data.val[set_name].has_reference
