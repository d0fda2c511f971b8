"""The losses that call a network themselves. Their formulas come from `raysr.losses` where it has them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from raysr.config.fields import Count, NonNegative, Number
from raysr.config.parts import Catalog, Part
from raysr.errors import InputError
from raysr.losses.adversarial import AdversarialLoss, RelativisticLoss
from raysr.losses.artifacts import LDLLoss
from raysr.losses.catalog import ADVERSARIAL_LOSSES, IMAGE_LOSSES
from raysr.losses.penalties import gradient_norms
from raysr.styles.common import describe_output
from raysr.styles.graph.context import Context
from raysr.styles.graph.injectors import CORNERS, corner_patch
from raysr.styles.graph.keys import Key

Term = tuple[Tensor, dict[str, Tensor]]
"""A loss's value, and further values by name to be logged."""


class RaganLoss(RelativisticLoss):
    """`relativistic`, but the discriminator's terms are not halved and their means pass gradients."""

    def discriminator(self, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
        real, fake = real.float(), fake.float()
        on_real = self.distance(real - fake.mean(), self.real_label)
        return on_real, self.distance(fake - real.mean(), self.fake_label)


OBJECTIVES = Catalog("adversarial loss", {**ADVERSARIAL_LOSSES.entries, "ragan": RaganLoss})


class CriterionConfig(Part):
    """How two images are compared."""

    catalog: ClassVar[Catalog] = IMAGE_LOSSES

    @model_validator(mode="after")
    def _check_cosine(self) -> Self:
        """A bare `cosine` once meant the unclamped loss here, so neither meaning can be the default."""
        if self.type == "cosine" and "clamp" not in self.arguments:
            raise InputError(
                "in `graph`, 'cosine' needs the key `clamp`. Add `clamp: false` to train, or to continue a "
                "run, as before. `clamp: true` first limits both images to [0, 1], as `sr` does."
            )
        return self


class ObjectiveConfig(Part):
    """The formula of a GAN loss."""

    catalog: ClassVar[Catalog] = OBJECTIVES


class Loss(nn.Module):
    """A loss of the graph, which sees the context as well as its inputs."""

    min_loss: float | None = None

    def forward(self, context: Context, inputs: Sequence[Tensor], real: Sequence[Tensor]) -> Term:
        raise NotImplementedError


class PairLoss(Loss):
    """An image loss, or a user's own."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, context: Context, inputs: Sequence[Tensor], real: Sequence[Tensor]) -> Term:
        value = self.function(*inputs, *real)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(f"a loss must give a tensor of one number, not {describe_output(value)}")
        return value.reshape(()), {}


class GanLoss(Loss):
    def __init__(
        self,
        discriminator: Key,
        objective: ObjectiveConfig | None = None,
        noise: NonNegative = 0.0,
        noise_type: Literal["gaussian", "uniform"] = "gaussian",
        min_loss: Number | None = None,
    ) -> None:
        super().__init__()
        self.network = discriminator
        self.objective = (objective or ObjectiveConfig(type="vanilla")).build()
        if not isinstance(self.objective, AdversarialLoss):
            raise InputError("must be a subclass of raysr.losses.adversarial.AdversarialLoss", "objective")
        self.noise, self.uniform = noise, noise_type == "uniform"
        self.min_loss = min_loss

    def discriminator_inputs(self, context: Context, side: str, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The discriminator's arguments. The first is the image; any others are conditions."""
        image, *conditions = inputs
        if self.noise:
            image = image + self.noise * context.within(side).noise(image, uniform=self.uniform)
        return [image, *conditions]

    def logits(self, context: Context, side: str, inputs: Sequence[Tensor]) -> Tensor:
        return context.call_for_tensor(self.network, self.discriminator_inputs(context, side, inputs))


class GeneratorGan(GanLoss):
    """The generator's side of `objective` (default `vanilla`), on the logits of `discriminator`."""

    def forward(self, context: Context, inputs: Sequence[Tensor], real: Sequence[Tensor]) -> Term:
        on_real = self.logits(context, "real", real) if self.objective.needs_real else None
        return self.objective.generator(self.logits(context, "fake", inputs), on_real), {}


class DiscriminatorGan(GanLoss):
    """The discriminator's side of `objective`, plus `gradient_penalty` x mean (|gradient at real| - 1)^2."""

    def __init__(
        self,
        discriminator: Key,
        objective: ObjectiveConfig | None = None,
        noise: NonNegative = 0.0,
        noise_type: Literal["gaussian", "uniform"] = "gaussian",
        min_loss: Number | None = None,
        gradient_penalty: NonNegative = 0.0,
    ) -> None:
        super().__init__(discriminator, objective, noise, noise_type, min_loss)
        self.gradient_penalty = gradient_penalty

    def forward(self, context: Context, inputs: Sequence[Tensor], real: Sequence[Tensor]) -> Term:
        logged = {}
        if self.gradient_penalty and torch.is_grad_enabled():
            real_logits, logged["penalty"] = self._logits_with_penalty(context, real)
        else:
            real_logits = self.logits(context, "real", real)
        fake_logits = self.logits(context, "fake", [tensor.detach() for tensor in inputs])
        on_real, on_fake = self.objective.discriminator(real_logits, fake_logits)
        logged |= {"real": on_real, "fake": on_fake, "real_logit": real_logits, "fake_logit": fake_logits}
        return on_real + on_fake + logged.get("penalty", 0.0), logged

    def _logits_with_penalty(self, context: Context, real: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        given = self.discriminator_inputs(context, "real", real)
        image, *conditions = (tensor.float() if tensor.is_floating_point() else tensor for tensor in given)
        logits = []

        def critic(watched: Tensor) -> Tensor:
            logits.append(context.call_for_tensor(self.network, [watched, *conditions]))
            return logits[0]

        # In float32, so that small slopes survive without a loss scale.
        with torch.autocast(image.device.type, enabled=False):
            slopes = gradient_norms(critic, image, torch.amp.GradScaler(image.device.type, enabled=False))
        return logits[0], self.gradient_penalty * (slopes - 1).square().mean()


class RerunLoss(Loss):
    """Runs a generator again on an altered `in`. Of several keys under `in`, the first is altered."""

    def __init__(self, generator: Key, criterion: CriterionConfig | None = None) -> None:
        super().__init__()
        self.network = generator
        self.criterion = (criterion or CriterionConfig(type="l1")).build()


_flip_columns, _flip_rows = partial(torch.flip, dims=(-1,)), partial(torch.flip, dims=(-2,))
_turn = partial(torch.rot90, dims=(-2, -1))
_ALTER_AND_UNDO = [
    (_flip_columns, _flip_columns),
    (_flip_rows, _flip_rows),
    *((partial(_turn, k=turns), partial(_turn, k=-turns)) for turns in (1, 2, 3)),
]


class Geometric(RerunLoss):
    """Flips or rotates `in`, runs `generator`, undoes that, and compares with `real` by `criterion`."""

    def forward(self, context: Context, inputs: Sequence[Tensor], real: Sequence[Tensor]) -> Term:
        alter, undo = _ALTER_AND_UNDO[context.choose(len(_ALTER_AND_UNDO))]
        output = context.call_for_tensor(self.network, [alter(inputs[0]), *inputs[1:]])
        return self.criterion(undo(output), *real), {}


class Translational(RerunLoss):
    """Runs `generator` on another corner of `in` than the top-left, whose output `real` is, and compares."""

    def __init__(
        self,
        generator: Key,
        patch_size: Count,
        overlap: Count | None = None,
        criterion: CriterionConfig | None = None,
    ) -> None:
        super().__init__(generator, criterion)
        self.side, self.overlap = patch_size, overlap

    def forward(self, context: Context, inputs: Sequence[Tensor], real: Sequence[Tensor]) -> Term:
        corner, image = CORNERS[1 + context.choose(3)], inputs[0]
        output = context.call_for_tensor(self.network, [corner_patch(image, corner, self.side), *inputs[1:]])
        if output.shape != real[0].shape:
            raise InputError(
                f"has shape {list(real[0].shape)}, but a corner's output has {list(output.shape)}. Give the "
                f"output for the top-left patch, from an `image_patch` with `patch_size: {self.side}`.",
                key="real",
            )
        rows, moved_rows = self._shared(image.shape[-2], output.shape[-2], corner.startswith("bottom"))
        columns, moved_columns = self._shared(image.shape[-1], output.shape[-1], corner.endswith("right"))
        return self.criterion(output[..., moved_rows, moved_columns], real[0][..., rows, columns]), {}

    def _shared(self, length: int, produced: int, moved: bool) -> tuple[slice, slice]:
        """Along one axis, the middle of what all corners cover: in the top-left output, and in the other."""
        shift, remainder = divmod((length - self.side) * produced, self.side)
        shared = produced - shift
        if shared <= 0 or remainder:
            raise InputError(
                f"corners of {self.side} out of {length} pixels share no whole output pixels. "
                "Use more than half the image, and a shift that the generator's scale keeps whole.",
                key="patch_size",
            )
        size = self.overlap or shared
        if size > shared:
            raise InputError(f"the corners' outputs share only {shared} pixels", key="overlap")
        first = shift + (shared - size) // 2
        other = first - shift if moved else first
        return slice(first, first + size), slice(other, other + size)


GRAPH_LOSSES = Catalog(
    "loss",
    {
        **IMAGE_LOSSES.entries,
        "ldl": LDLLoss,
        "generator_gan": GeneratorGan,
        "discriminator_gan": DiscriminatorGan,
        "geometric": Geometric,
        "translational": Translational,
    },
    called=True,
)
