"""The keys of the styles that learn from LR/HR pairs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from raysr.config.fields import Count, Name, Section
from raysr.config.marks import Mark
from raysr.data.pairs.augmentation import PairAugmentConfig
from raysr.data.pairs.clips.kinds import TrainClipsConfig, ValClipsConfig
from raysr.data.pairs.interface import TrainingKind, ValidationKind
from raysr.data.pairs.kinds import TRAIN_KINDS, VAL_KINDS
from raysr.errors import InputError
from raysr.metrics.catalog import IMAGE_METRICS, Direction, Metric
from raysr.metrics.fidelity import Protocol
from raysr.metrics.flicker import FLICKER
from raysr.records.migrate import without_feature_distance
from raysr.records.scores import ScoreKey
from raysr.styles.common import BuiltInConfig

if TYPE_CHECKING:
    TrainSet = TrainingKind
    ValSet = ValidationKind
else:
    TrainSet, ValSet = TRAIN_KINDS.annotation, VAL_KINDS.annotation


def _as_clips(section: Any) -> Any:
    return {"clips": True} | section if isinstance(section, dict) and not section.get("type") else section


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

    @model_validator(mode="before")
    @classmethod
    def _score_on_clips(cls, values: Any) -> Any:
        """A run that trains on clips is scored on clips."""
        train = values.get("train") if isinstance(values, dict) else None
        if not (isinstance(train, dict) and train.get("frames") and not train.get("type")):
            return values
        scored = {key: values[key] for key in ("val", "test") if isinstance(values.get(key), dict)}
        return values | {
            key: {name: _as_clips(each) for name, each in sets.items()} for key, sets in scored.items()
        }

    @model_validator(mode="after")
    def _check_scored_on_clips(self) -> Self:
        for key, sets in {"val": self.val, "test": self.test}.items():
            for name, each in sets.items():
                if self.clips and not isinstance(each, ValClipsConfig):
                    raise InputError("must be clips, since `data.train` has `frames`", key=f"{key}.{name}")
        return self

    @property
    def clips(self) -> TrainClipsConfig | None:
        """The training set, if it is one of clips."""
        return self.train if isinstance(self.train, TrainClipsConfig) else None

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
    metric_catalog: ClassVar[Sequence[Metric]] = (*IMAGE_METRICS, FLICKER)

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

    def _sets_with_flicker(self) -> list[str]:
        sets = self.data.val.items()
        return [name for name, each in sets if isinstance(each, ValClipsConfig) and not each.middle_only]

    def scored_metrics(self) -> Sequence[Metric]:
        return self.metric_catalog if self._sets_with_flicker() else IMAGE_METRICS

    def directions(self) -> dict[str, Direction]:
        """Flicker needs several frames of a clip."""
        directions, having = super().directions(), self._sets_with_flicker()
        for name in self.data.val.keys() - having if having else ():
            directions.pop(str(ScoreKey(name, FLICKER.name)), None)
        return directions

    def set_names(self) -> list[str]:
        """Those with a ground truth come first, since the first set's first score decides by default."""
        return sorted(self.data.val, key=lambda name: not self.has_reference(name))

    def has_reference(self, set_name: str) -> bool:
        return self.data.val[set_name].has_reference
