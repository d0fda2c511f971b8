"""The keys of the `generative` style."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from raysr.config.composition import under_any
from raysr.config.fields import Count, Name, NonNegative, Section, expecting
from raysr.config.marks import Mark
from raysr.config.parts import Catalog, Part
from raysr.errors import InputError
from raysr.losses.adversarial import LeastSquaresLoss, RelativisticLoss, WassersteinLoss
from raysr.metrics.catalog import DISTRIBUTION_METRICS, Metric
from raysr.metrics.config import ScoreConfig
from raysr.metrics.distributions import SUBSETS
from raysr.metrics.extractors import ExtractorConfig
from raysr.networks.catalog import NetworkConfig
from raysr.styles.common import BuiltInConfig, LossTerm
from raysr.styles.generative.augment import AugmentConfig
from raysr.styles.generative.catalogs import DATASETS, DISCRIMINATORS, GENERATORS, LOSSES, SUPPLIED_BY
from raysr.training.optim.optimizers import OptimizerConfig

TRAINING_SET = "real"
"""The name in scores of the images that `data.train` gives to score against."""


class ImagesConfig(Part):
    """Real images. A dataset of your own gives images, `(image, label)` pairs, or dicts of those."""

    catalog: ClassVar[Catalog] = DATASETS

    type: str = "folder"
    """A built-in name, or `module:Class`."""

    @property
    def is_folder(self) -> bool:
        """Whether it is a folder or a list, whose splits raysr chooses among."""
        return self.type == "folder"


class TrainImagesConfig(ImagesConfig):
    """The images to learn from."""

    flip: bool = False
    """Mirror half of the training images left to right."""


class SquaresConfig(Section):
    """How a real image becomes a square of the generator's size."""

    size: Count = 32
    """The side of an image. Built-in networks: 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512."""
    channels: Literal[1, 3] = 3
    """1 trains on grey images."""
    resize: Annotated[Count | Literal["none"], expecting("a number of pixels, or `none`")] | None = None
    """What the shorter side is resized to before the crop. Default: `size`. `none` only enlarges to that."""
    crop: Literal["center", "random"] = "center"
    """Where the square is cut out. `random` takes another each time that an image is drawn."""

    @model_validator(mode="after")
    def _check_crop_fits(self) -> Self:
        if isinstance(self.resize, int) and self.resize < self.size:
            raise InputError(
                f"a square of {self.size} pixels cannot be cut from {self.resize}. Use at least {self.size}.",
                key="resize",
            )
        return self

    @property
    def is_plain(self) -> bool:
        """Whether each image is simply its central square."""
        return self.crop == "center" and self.resize in (None, self.size)


class GenerativeDataConfig(SquaresConfig):
    """What the generator learns to imitate."""

    train: TrainImagesConfig
    val: Annotated[dict[Name, ImagesConfig], Mark.SCORING] = Field(default_factory=dict)
    """Held-out sets by name to score against. Default: the validation split of `train`, or its images."""
    test: Annotated[dict[Name, ImagesConfig], Mark.FREE, Mark.WHOLE_RUN] = Field(default_factory=dict)
    """Test sets by name. Each is scored once, on the weights that a trial gives, and decides nothing."""
    allow_overlap: bool = False
    """Train on validation images too. By default their folders are left out, and other overlap is refused."""

    @field_validator("val", "test", mode="before")
    @classmethod
    def _check_sets_are_named(cls, sets: Any, info: ValidationInfo) -> Any:
        if isinstance(sets, dict) and any(isinstance(sets.get(key), str) for key in ("images", "type")):
            raise InputError(
                f"each set needs a name, as in `{info.field_name}: {{held_out: {{images: FOLDER}}}}`"
            )
        return sets


class NoiseGeneratorConfig(NetworkConfig):
    """The network that turns noise, and with `conditional` a class, into an image in [-1, 1]."""

    catalog: ClassVar[Catalog] = GENERATORS


class ImageDiscriminatorConfig(NetworkConfig):
    """The network that learns to tell real images from generated ones."""

    catalog: ClassVar[Catalog] = DISCRIMINATORS


class GenerativeLossConfig(LossTerm):
    """One term. The discriminator trains between an adversarial loss's `after` and `before`."""

    catalog: ClassVar[Catalog] = LOSSES

    weight: NonNegative = 1.0
    """What the term is multiplied by. For an adversarial loss, only the generator's side is."""


class GenerativeOptimizersConfig(Section):
    """Schedules and gates count steps, so a step's `n_dis` updates share one rate."""

    generator: OptimizerConfig = OptimizerConfig()
    discriminator: OptimizerConfig = OptimizerConfig()


class SampleScoringConfig(Section):
    """How generated images are compared with real ones. `scoring: false` switches it off."""

    enabled: bool = True
    """Whether to score at all."""
    extractor: ExtractorConfig = ExtractorConfig(type="inception")
    """`inception` gives `fid`, `kid` and the like; any other, `frechet_NAME`, `kernel_NAME` and so on."""
    samples: Annotated[Count, Field(ge=2 * SUBSETS)] = 50_000
    """How many images are generated, and the most real ones that they are compared with."""
    repeats: Count = 1
    """Sets of noise that a score is the mean over. With several, `SCORE_std` is their deviation."""
    stretch: bool = False
    """Stretch generated images to the full range first, as torch-mimicry does."""

    def metrics(self) -> Sequence[Metric]:
        """Only Inception's scores get the names that papers use."""
        if self.extractor.type == "inception":
            return DISTRIBUTION_METRICS
        fid, kid, _, precision, recall = DISTRIBUTION_METRICS
        names = {"frechet": fid, "kernel": kid, "precision": precision, "recall": recall}
        return [replace(metric, name=f"{name}_{self.extractor.label}") for name, metric in names.items()]

    def reported(self, taken: Collection[str] = ()) -> list[Metric]:
        """With the deviations. A file's own precision or recall, named in `taken`, replaces the built-in."""
        means, lowered = self.metrics(), {name.lower() for name in taken}
        deviations = [Metric(f"{each.name}_std", "min") for each in means if self.repeats > 1]
        return [
            each
            for each in (*means, *deviations)
            if not (each.name in lowered and each.name.startswith(("precision", "recall")))
        ]


def check_needs_no_ground_truth(section: ScoreConfig) -> None:
    if section.needs_reference and not section.is_user_code:
        raise InputError(
            "compares an image with its ground truth, and a generated image has none. "
            "Use a metric that needs no reference, or one of your own."
        )


class GenerativeConfig(BuiltInConfig):
    metric_catalog: ClassVar[Sequence[Metric]] = DISTRIBUTION_METRICS
    metric_types: ClassVar[Sequence[str]] = ("niqe", "pyiqa")

    data: GenerativeDataConfig
    generator: NoiseGeneratorConfig
    discriminator: ImageDiscriminatorConfig
    conditional: bool = False
    """Give both networks each image's class. With `sngan` networks this is the projection GAN."""
    noise_size: Count = 128
    """How many standard normal numbers the generator starts from."""
    n_dis: Count = 1
    """Discriminator updates, each on a fresh batch, before the generator's one. Together they are a step."""
    losses: dict[Name, GenerativeLossConfig]
    """An adversarial loss and any penalties, under names of your choice."""
    augment: AugmentConfig | None = None
    """For small data sets."""
    optimizers: GenerativeOptimizersConfig = GenerativeOptimizersConfig()
    scoring: Annotated[SampleScoringConfig, Mark.SCORING] = SampleScoringConfig()

    @property
    def augmentation(self) -> AugmentConfig | None:
        return self.augment if self.augment and self.augment.enabled else None

    def set_names(self) -> list[str]:
        return list(self.data.val or [TRAINING_SET]) if self.scoring.enabled else []

    def scored_metrics(self) -> Sequence[Metric]:
        return self.scoring.reported(self.metrics)

    def check_metric(self, section: ScoreConfig) -> None:
        if not self.scoring.enabled:
            raise InputError("`scoring` is off, so nothing is scored. Switch it on, or remove this.")
        check_needs_no_ground_truth(section)

    @model_validator(mode="after")
    def _check_losses(self) -> Self:
        if not any(loss.is_adversarial for loss in self.losses.values()):
            raise InputError("needs an adversarial loss, such as `adversarial: {type: hinge}`", key="losses")
        if self.n_dis > 1 and self.optimizers.discriminator.schedule.type == "plateau":
            raise InputError(
                "`plateau` watches one update a step. Use another schedule, or `n_dis: 1`.",
                key="optimizers.discriminator.schedule",
            )
        return self

    @model_validator(mode="after")
    def _check_adaptation(self) -> Self:
        unsigned = (LeastSquaresLoss, RelativisticLoss, WassersteinLoss)
        if not (self.augment and self.augment.adaptation):
            return self
        for loss in self.losses.values():
            if any(map(loss.is_a, unsigned)):
                raise InputError(
                    f"it follows the sign of the logits, which means nothing under '{loss.type}'. "
                    "Use `hinge`, `ns` or `softplus`, or a fixed `augment.prob`.",
                    key="augment.adaptive",
                )
        return self

    @model_validator(mode="after")
    def _check_nothing_is_given_twice(self) -> Self:
        of_data = {"channels": "data.channels", "conditional": "conditional"}
        sections = {
            "generator": (self.generator, SUPPLIED_BY),
            "discriminator": (self.discriminator, SUPPLIED_BY),
            "data.train": (self.data.train, of_data),
            **{f"data.val.{name}": (section, of_data) for name, section in self.data.val.items()},
            **{f"data.test.{name}": (section, of_data) for name, section in self.data.test.items()},
        }
        for name, (section, sources) in sections.items():
            if key := min(section.arguments.keys() & sources.keys(), default=None):
                raise InputError(
                    f"is filled in from `{sources[key]}`. Set that instead.", key=f"{name}.{key}"
                )
        return self

    @model_validator(mode="after")
    def _check_test_is_scored(self) -> Self:
        if self.data.test and not self.scoring.enabled:
            raise InputError(
                "`scoring` is off, so nothing is scored. Switch it on, or remove this.", "data.test"
            )
        return self

    @model_validator(mode="after")
    def _check_trials_compare(self) -> Self:
        if self.tune is None:
            return self
        if not self.scoring.enabled:
            raise InputError("a sweep needs a score. Switch this on, or set `tune: null`.", key="scoring")
        for key in self.tune.space:
            if under_any(
                key, ["scoring", "data.val", *(f"data.{name}" for name in SquaresConfig.model_fields)]
            ):
                raise InputError(
                    f"trials that differ in `{key}` have scores that cannot be compared. Use separate runs.",
                    key=f"tune.space.{key}",
                )
        return self
