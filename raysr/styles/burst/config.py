"""The keys of the `burst` style."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from raysr.config.fields import Count, Name, Natural, Positive, Section
from raysr.config.marks import Mark
from raysr.config.parts import Catalog
from raysr.errors import InputError
from raysr.losses.catalog import IMAGE_LOSSES
from raysr.losses.pixel import CharbonnierLoss
from raysr.metrics.catalog import LINEAR_METRICS, Metric
from raysr.networks.catalog import NetworkConfig
from raysr.networks.generators.burstnet import BurstNet
from raysr.styles.burst.data.kinds import TRAIN_KINDS, VAL_KINDS, BurstKind
from raysr.styles.burst.data.synthesis import Synthesis, SynthesisConfig
from raysr.styles.common import BuiltInConfig, LossTerm
from raysr.training.optim.optimizers import OptimizerConfig


def charbonnier(eps: Positive = 1e-6) -> CharbonnierLoss:
    """A smooth L1: the mean of sqrt(difference^2 + eps), by default with EBSR's eps."""
    return CharbonnierLoss(eps)


BURST_GENERATORS = Catalog(
    "burst generator", {"burstnet": BurstNet}, frozenset({"scale", "upscale", "frames"})
)
BURST_LOSSES = Catalog("image loss", {**IMAGE_LOSSES.entries, "charbonnier": charbonnier}, called=True)


class BurstGeneratorConfig(NetworkConfig):
    """The network that turns packed frames `[B, N, 4, h, w]` into one linear RGB image."""

    catalog: ClassVar[Catalog] = BURST_GENERATORS


class BurstLossConfig(LossTerm):
    """One term of the loss, on linear RGB."""

    catalog: ClassVar[Catalog] = BURST_LOSSES


class BurstOptimizersConfig(Section):
    generator: OptimizerConfig = OptimizerConfig()


if TYPE_CHECKING:
    TrainSet = BurstKind
    ValSet = BurstKind
else:
    TrainSet, ValSet = TRAIN_KINDS.annotation, VAL_KINDS.annotation


class BurstDataConfig(Section):
    """Photographs, recorded bursts, or `type: module:Class` for a dataset of your own."""

    train: TrainSet
    val: Annotated[dict[Name, ValSet], Mark.SCORING] = Field(default_factory=dict)
    """Validation sets by name."""
    test: Annotated[dict[Name, ValSet], Mark.FREE, Mark.WHOLE_RUN] = Field(default_factory=dict)
    """Test sets by name. Each is scored once, on the weights that a trial gives, and decides nothing."""
    allow_overlap: bool = False
    """Train on validation images too. By default their folders are left out, and other overlap is refused."""
    frames: Count = 14
    """Frames in a burst. Frame 0 is the one that the output lines up with."""
    synthesis: SynthesisConfig = SynthesisConfig()

    def sets(self) -> dict[str, BurstKind]:
        """Every set, by its key within this section."""
        val = {f"val.{name}": section for name, section in self.val.items()}
        return {"train": self.train} | val | {f"test.{name}": section for name, section in self.test.items()}

    @property
    def held_out(self) -> list[str]:
        """The folders that training leaves out."""
        return [] if self.allow_overlap else [folder for each in self.val.values() for folder in each.folders]

    @model_validator(mode="after")
    def _check_synthesis_is_used(self) -> Self:
        used = any(section.is_synthesised for section in self.sets().values())
        if not used and self.synthesis != SynthesisConfig():
            raise InputError("has no effect, since no set has `hr`. Set it to null.", key="synthesis")
        return self


class BurstScoringConfig(Section):
    """PSNR and SSIM are taken on linear RGB, neither clamped nor rounded, and averaged over bursts."""

    boundary_ignore: Natural = 40
    """HR pixels left out on every side."""


class BurstConfig(BuiltInConfig):
    metric_catalog: ClassVar[Sequence[Metric]] = LINEAR_METRICS

    scale: Annotated[Count, Mark.SCORING] = 4
    """How many times larger HR is than a frame's mosaic. The packed planes are half the mosaic's size."""
    data: BurstDataConfig
    generator: BurstGeneratorConfig
    losses: dict[Name, BurstLossConfig]
    """The terms of the loss, under names of your choice."""
    optimizers: BurstOptimizersConfig = BurstOptimizersConfig()
    scoring: Annotated[BurstScoringConfig, Mark.SCORING] = BurstScoringConfig()

    @property
    def synthesis(self) -> Synthesis:
        return Synthesis(self.data.synthesis, self.data.frames, self.scale)

    @property
    def supplied(self) -> dict[str, int]:
        """What a network is given, if it has an argument of that name."""
        return {"scale": self.scale, "upscale": self.scale, "frames": self.data.frames}

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        if not self.losses:
            raise InputError("needs at least one loss, such as `pixel: {type: l1}`", key="losses")
        for key, value in self.supplied.items():
            if self.generator.arguments.get(key, value) != value:
                raise InputError(
                    f"differs from the file's, {value}. Leave it out: it is filled in.",
                    key=f"generator.{key}",
                )
        block = 2 * self.scale
        for key, section in self.data.sets().items():
            if (patch := section.hr_patch) and patch % block:
                raise InputError(
                    f"a patch must hold whole RGGB blocks, which at scale {self.scale} are {block} pixels. "
                    f"Use a multiple of {block}, such as {patch + -patch % block}.",
                    key=f"data.{key}.patch",
                )
        return self

    def set_names(self) -> list[str]:
        return list(self.data.val)
