"""The keys of the `generative` style."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from raysr.config.fields import Count, Name, NonNegative, Section
from raysr.config.parts import Catalog, Part
from raysr.errors import InputError
from raysr.metrics.catalog import DISTRIBUTION_METRICS, Metric
from raysr.metrics.config import ScoreConfig
from raysr.metrics.distributions import SUBSETS
from raysr.metrics.extractors import ExtractorConfig
from raysr.networks.catalog import NetworkConfig
from raysr.styles.common import LossTerm
from raysr.styles.generative.catalogs import DATASETS, DISCRIMINATORS, GENERATORS, LOSSES, SUPPLIED_BY
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.style import StyleConfig

SCORED_SET = "real"


class TrainImagesConfig(Part):
    """The real images. A dataset of your own gives images, `(image, label)` pairs, or dicts of those."""

    catalog: ClassVar[Catalog] = DATASETS

    type: str = "folder"
    """A built-in name, or `module:Class`."""
    flip: bool = False
    """Mirror half of the training images left to right."""


class GenerativeDataConfig(Section):
    """What the generator learns to imitate."""

    train: TrainImagesConfig
    size: Count = 32
    """The side of an image, to which its central square is resized. Built-in networks: 8, 16, 32, 64, 128."""
    channels: Literal[1, 3] = 3
    """1 trains on grey images."""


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
    """How generated images are compared with the training images. `scoring: false` switches it off."""

    enabled: bool = True
    """Whether to score at all."""
    extractor: ExtractorConfig = ExtractorConfig(type="inception")
    """`inception` gives `fid`, `kid` and `inception_score`; any other, `frechet_NAME` and `kernel_NAME`."""
    samples: Annotated[Count, Field(ge=2 * SUBSETS)] = 50_000
    """How many images are generated, and the most real ones that they are compared with."""
    repeats: Count = 1
    """Sets of noise that a score is the mean over. With several, `SCORE_std` is their deviation."""
    stretch: bool | None = None
    """Stretch generated images to the full range first, as torch-mimicry does. Default: no, except in a run
    that began before this key existed."""

    @model_validator(mode="before")
    @classmethod
    def _read_switch(cls, values: Any) -> Any:
        return {"enabled": values} if isinstance(values, bool) else values

    def metrics(self) -> Sequence[Metric]:
        """Only Inception's scores get the names that papers use."""
        if self.extractor.type == "inception":
            return DISTRIBUTION_METRICS
        (fid, kid, _), label = DISTRIBUTION_METRICS, self.extractor.label
        return replace(fid, name=f"frechet_{label}"), replace(kid, name=f"kernel_{label}")


class GenerativeConfig(StyleConfig):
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
    optimizers: GenerativeOptimizersConfig = GenerativeOptimizersConfig()
    scoring: SampleScoringConfig = SampleScoringConfig()

    def added_metrics(self) -> dict[str, Any]:
        if self.metrics and not self.scoring.enabled:
            raise InputError(
                "`scoring` is off, so nothing is scored. Switch it on, or remove these.", "metrics"
            )
        return super().added_metrics()

    def set_names(self) -> list[str]:
        return [SCORED_SET] if self.scoring.enabled else []

    def scored_metrics(self) -> Sequence[Metric]:
        means = self.scoring.metrics()
        return [*means, *(Metric(f"{each.name}_std", "min") for each in means if self.scoring.repeats > 1)]

    def check_metric(self, section: ScoreConfig) -> None:
        if section.needs_reference and not section.is_user_code:
            raise InputError(
                "compares an image with its ground truth, and a generated image has none. "
                "Use a metric that needs no reference, or one of your own."
            )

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
    def _check_nothing_is_given_twice(self) -> Self:
        sections = {
            "generator": (self.generator, SUPPLIED_BY),
            "discriminator": (self.discriminator, SUPPLIED_BY),
            "data.train": (self.data.train, {"channels": "data.channels", "conditional": "conditional"}),
        }
        for name, (section, sources) in sections.items():
            for key in sorted(section.arguments.keys() & sources.keys()):
                raise InputError(
                    f"is filled in from `{sources[key]}`. Set that instead.", key=f"{name}.{key}"
                )
        return self

    @model_validator(mode="after")
    def _check_trials_compare(self) -> Self:
        if self.tune is not None and not self.scoring.enabled:
            raise InputError("a sweep needs a score. Switch this on, or set `tune: null`.", key="scoring")
        for key in self.tune.space if self.tune else ():
            if key.partition(".")[0] == "scoring" or key in ("data.size", "data.channels"):
                raise InputError(
                    f"trials that differ in `{key}` have scores that cannot be compared. Use separate runs.",
                    key=f"tune.space.{key}",
                )
        return self
