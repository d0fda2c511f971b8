"""The keys of the `sr` style."""

from typing import ClassVar, Self

from pydantic import model_validator

from raysr.config.fields import Name, NonNegative, Section
from raysr.config.parts import Catalog
from raysr.errors import InputError
from raysr.losses.artifacts import LDLLoss
from raysr.losses.catalog import LOSSES
from raysr.networks.catalog import DiscriminatorConfig, GeneratorConfig
from raysr.styles.common import LossTerm
from raysr.styles.paired.config import PairedConfig
from raysr.training.optim.optimizers import OptimizerConfig


class LossConfig(LossTerm):
    """One term of the generator's loss. The discriminator trains between an adversarial loss's `after`
    and `before`."""

    catalog: ClassVar[Catalog] = LOSSES

    weight: NonNegative = 1.0
    """What the term is multiplied by. It does not scale the discriminator's loss."""
    sharpen: bool = False
    """Compare with HR after Real-ESRGAN's unsharp mask. For an adversarial loss, that is the real image."""

    @property
    def target(self) -> str:
        """The key of the batch that it compares with."""
        return "sharpened" if self.sharpen else "hr"


class OptimizersConfig(Section):
    """BasicSR's `net_d_iters: n` is the generator's `every: n`; `net_d_init_iters: k` is `after: k+1`."""

    generator: OptimizerConfig = OptimizerConfig()
    discriminator: OptimizerConfig | None = None


class SuperResolutionConfig(PairedConfig):
    generator: GeneratorConfig
    discriminator: DiscriminatorConfig | None = None
    losses: dict[Name, LossConfig]
    """The terms of the generator's loss, under names of your choice."""
    optimizers: OptimizersConfig = OptimizersConfig()

    @property
    def sharpens(self) -> bool:
        return any(loss.sharpen for loss in self.losses.values())

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        adversarial = [name for name, loss in self.losses.items() if loss.is_adversarial]
        if self.data.is_unpaired:
            raise InputError("this style learns from pairs. Use `style: graph`.", key="data.train.unpaired")
        if not self.losses:
            raise InputError("needs at least one loss, such as `pixel: {type: l1}`", key="losses")
        if adversarial and self.discriminator is None:
            raise InputError(
                "an adversarial loss needs a discriminator, such as `discriminator: {type: unet}`",
                key=f"losses.{adversarial[0]}",
            )
        if self.discriminator is not None and not adversarial:
            raise InputError(
                "no loss uses it. Add one such as `adversarial: {type: relativistic}`, or set it to null.",
                key="discriminator",
            )
        if self.discriminator is None and self.optimizers.discriminator is not None:
            raise InputError(
                "there is no discriminator. Set this to null too.", key="optimizers.discriminator"
            )
        for name in adversarial:
            if self.losses[name].sharpen != self.losses[adversarial[0]].sharpen:
                raise InputError(
                    f"the discriminator has one kind of real image, so give this the value that it has in "
                    f"losses.{adversarial[0]}",
                    key=f"losses.{name}.sharpen",
                )
        for name, loss in self.losses.items():
            if loss.is_a(LDLLoss) and not self.train.ema:
                raise InputError(
                    "compares with the generator's moving average. Set `train.ema`, such as 0.999.",
                    key=f"losses.{name}",
                )
        scales = self.generator.arguments_with(scale=self.scale, upscale=self.scale)
        differing = [key for key in ("upscale", "scale") if scales.get(key, self.scale) != self.scale]
        # Beside an `upscale`, the `scale` of a user's network may be its attention's.
        is_another = self.generator.is_user_code and scales.get("upscale") == self.scale
        if differing and not is_another:
            raise InputError(
                f"differs from the file's scale, {self.scale}. Leave it out: it is filled in.",
                key=f"generator.{differing[0]}",
            )
        return self
