"""The keys of the `burst` style."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

from pydantic import Field, SerializeAsAny, model_validator

from raysr.config.fields import Count, Location, Name, Natural, Positive, Section
from raysr.config.marks import Mark
from raysr.config.parts import Catalog, Part
from raysr.data.images.formats import Extensions
from raysr.errors import InputError
from raysr.losses.catalog import IMAGE_LOSSES
from raysr.losses.pixel import CharbonnierLoss
from raysr.metrics.catalog import LINEAR_METRICS, Metric
from raysr.networks.catalog import NetworkConfig
from raysr.networks.generators.burstnet import BurstNet
from raysr.styles.burst.data.synthesis import Synthesis, SynthesisConfig
from raysr.styles.common import LossTerm, folders_or_dataset
from raysr.training.interface.style import StyleConfig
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


class ValBurstsConfig(Section):
    hr: Location | None = None
    """A folder of photographs to synthesise bursts from, or a `builtin:` set. Give this or `bursts`."""
    bursts: Location | None = None
    """A folder of recorded bursts, in SyntheticBurst's or BurstSR's layout."""
    patch: Count | None = None
    """Score only a central square of this many HR pixels a side, a multiple of twice the scale."""
    extensions: Extensions | None = None
    """Of `hr`, read only the files of these formats, such as `[png, jpg]`. Default: every image."""
    find_lr: bool = True
    """Refuse LR images that lie under `hr`. `false` takes every image there as HR."""
    skip_bad: bool = False
    """Leave out unreadable photographs and incomplete bursts with a warning, instead of refusing to start."""

    @model_validator(mode="after")
    def _check_one_folder(self) -> Self:
        if self.hr is None and self.bursts is None:
            raise InputError(
                "needs `hr` (photographs), `bursts` (recorded ones) or `type` (your own dataset)"
            )
        if self.hr is not None and self.bursts is not None:
            raise InputError("give `hr` or `bursts`, not both. Set the other to null.", key="bursts")
        if self.hr is None and self.extensions is not None:
            raise InputError("is for the photographs of `hr`. Leave it out.", key="extensions")
        return self


class TrainBurstsConfig(ValBurstsConfig):
    patch: Count = 256
    """The side of a training crop in HR pixels, a multiple of twice the scale."""


class BurstDatasetConfig(Part):
    """A map-style dataset of your own. Items have a packed `burst` `[N, 4, h, w]` and a linear CHW `hr`."""

    catalog: ClassVar[Catalog] = Catalog("dataset", {})

    aligned: bool = True
    """`false` if `hr` differs from frame 0 in place or colour: outputs are then matched to it first."""


TrainSet = Annotated[
    SerializeAsAny[TrainBurstsConfig | BurstDatasetConfig],
    folders_or_dataset(TrainBurstsConfig, BurstDatasetConfig),
]
ValSet = Annotated[
    SerializeAsAny[ValBurstsConfig | BurstDatasetConfig],
    folders_or_dataset(ValBurstsConfig, BurstDatasetConfig),
]


class BurstDataConfig(Section):
    """Photographs, recorded bursts, or `type: module:Class` for a dataset of your own."""

    train: TrainSet
    val: Annotated[dict[Name, ValSet], Mark.SCORING] = Field(default_factory=dict)
    """Validation sets by name."""
    allow_overlap: bool = False
    """Train on validation images too. By default their folders are left out, and other overlap is refused."""
    frames: Count = 14
    """Frames in a burst. Frame 0 is the one that the output lines up with."""
    synthesis: SynthesisConfig = SynthesisConfig()

    def sets(self) -> dict[str, ValBurstsConfig | BurstDatasetConfig]:
        """Every set, by its key within this section."""
        return {"train": self.train, **{f"val.{name}": section for name, section in self.val.items()}}

    @property
    def held_out(self) -> list[str]:
        """The folders that training leaves out."""
        sets = [each for each in self.val.values() if isinstance(each, ValBurstsConfig)]
        return [] if self.allow_overlap else [str(each.hr or each.bursts) for each in sets]

    @model_validator(mode="after")
    def _check_synthesis_is_used(self) -> Self:
        used = any(isinstance(section, ValBurstsConfig) and section.hr for section in self.sets().values())
        if not used and self.synthesis != SynthesisConfig():
            raise InputError("has no effect, since no set has `hr`. Set it to null.", key="synthesis")
        return self


class BurstScoringConfig(Section):
    """PSNR and SSIM are taken on linear RGB, neither clamped nor rounded, and averaged over bursts."""

    boundary_ignore: Natural = 40
    """HR pixels left out on every side."""


class BurstConfig(StyleConfig):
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
            if isinstance(section, ValBurstsConfig) and section.patch and section.patch % block:
                raise InputError(
                    f"a patch must hold whole RGGB blocks, which at scale {self.scale} are {block} pixels. "
                    f"Use a multiple of {block}, such as {section.patch + -section.patch % block}.",
                    key=f"data.{key}.patch",
                )
        return self

    def set_names(self) -> list[str]:
        return list(self.data.val)
