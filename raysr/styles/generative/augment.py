"""DiffAugment (Zhao et al. 2020), with the adaptive probability of ADA (Karras et al. 2020)."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor

from raysr.config.fields import Count, NonNegative, Positive, Section
from raysr.data.source import uniform_draws
from raysr.errors import InputError
from raysr.training.device.world import World

_DRAWS = 10
_BELOW_ONE = 1 - 2**-24
_UPDATES_IN_A_WINDOW = 4


class AdaptiveConfig(Section):
    """Raises `prob` while the discriminator is too sure of the real images, and lowers it otherwise."""

    enabled: bool = True
    """Whether to adapt at all."""
    target: Annotated[Positive, Field(lt=1)] = 0.6
    """The mean sign of the real images' logits that is aimed at."""
    images: Count = 500_000
    """How many real images it takes `prob` to go from 0 to 1."""


class AugmentConfig(Section):
    """DiffAugment of every image that the discriminator sees. `augment: true` takes the defaults."""

    enabled: bool = True
    """Whether to augment at all."""
    policy: tuple[Literal["color", "translation", "cutout"], ...] = ("color", "translation", "cutout")
    """The operations. They are always applied in the default's order."""
    prob: Annotated[NonNegative, Field(le=1)] | None = None
    """The chance of each operation for each image. Default: 1; with `adaptive` it is the start, and 0."""
    adaptive: AdaptiveConfig | None = None
    """`adaptive: true` takes its defaults."""

    @field_validator("policy")
    @classmethod
    def _check_policy(cls, policy: tuple[str, ...]) -> tuple[str, ...]:
        if not policy:
            raise InputError("is empty. Name an operation, or set `augment: false`.")
        return policy

    @property
    def adaptation(self) -> AdaptiveConfig | None:
        return self.adaptive if self.enabled and self.adaptive and self.adaptive.enabled else None

    @property
    def first_prob(self) -> float:
        return self.prob if self.prob is not None else 0.0 if self.adaptation else 1.0


def augment_draws(seed: int, positions: range, purpose: str) -> Tensor:
    """For each position, a row of the numbers in [0, 1) that `augmented` needs."""
    draws = torch.from_numpy(uniform_draws(seed, positions, f"augment/{purpose}", _DRAWS))
    return draws.float().clamp_(max=_BELOW_ONE)


def augmented(images: Tensor, draws: Tensor, policy: Collection[str], prob: float | Tensor) -> Tensor:
    """NCHW squares in [-1, 1] after the policy's operations, through which gradients pass."""
    images = images.float()
    coins, colours, shifts, centres = draws.split([3, 3, 2, 2], dim=1)
    recolour, move, cut = (coins < prob).split(1, dim=1)
    if "color" in policy:
        images = _recoloured(images, (colours - 0.5) * recolour)
    if "translation" in policy:
        reach = int(images.shape[-1] / 8 + 0.5)
        images = _moved(images, ((shifts * (2 * reach + 1)).long() - reach) * move)
    if "cutout" in policy:
        side = images.shape[-1]
        hole = (side + 1) // 2
        starts = (centres * (side + 1 - hole % 2)).long() - hole // 2
        images = images * ~_in_box(_places(images, -starts), hole * cut[..., None])
    return images


def _recoloured(images: Tensor, changes: Tensor) -> Tensor:
    """Each change is in [-0.5, 0.5), and 0 leaves the image as it is."""
    brightness, saturation, contrast = changes[..., None, None].split(1, dim=1)
    images = images + brightness
    images = images + 2 * saturation * (images - images.mean(1, keepdim=True))
    return images + contrast * (images - images.mean((1, 2, 3), keepdim=True))


def _moved(images: Tensor, shifts: Tensor) -> Tensor:
    """What enters at the edge is grey."""
    side, sources = images.shape[-1], _places(images, shifts)
    rows, columns = (sources % side).unbind(1)
    images = images.gather(2, rows[:, None, :, None].expand_as(images))
    return images.gather(3, columns[:, None, None, :].expand_as(images)) * _in_box(sources, side)


def _places(images: Tensor, offsets: Tensor) -> Tensor:
    """The numbers of the rows and of the columns plus each image's two offsets, as [N, 2, side]."""
    return torch.arange(images.shape[-1], device=images.device) + offsets[..., None]


def _in_box(places: Tensor, side: int | Tensor) -> Tensor:
    rows, columns = ((places >= 0) & (places < side)).unbind(1)
    return rows[:, None, :, None] & columns[:, None, None, :]


class AdaptiveProbability:
    """The probability of augmenting. It stays on the device, and is the same on every rank."""

    def __init__(self, config: AdaptiveConfig, start: float, world: World, batch_size: int) -> None:
        self.value = torch.tensor(start, device=world.device)
        self._config = config
        self._world = world
        self._batch_size = batch_size
        self._own_signs = torch.zeros_like(self.value)
        # The sum of the signs since the last change, and how many those are.
        self._signs = torch.zeros_like(self.value)
        self._count = 0

    def observe(self, signs: Tensor) -> None:
        """The signs of the real images' logits in one micro-batch."""
        self._own_signs += signs.sum()

    def adapt(self) -> None:
        """Every rank must call this after each update of the discriminator."""
        # Whole numbers, so that the sum does not depend on how the batch is split.
        self._signs += (self._world.mean(self._own_signs) * self._world.size).round()
        self._own_signs.zero_()
        self._count += self._batch_size
        if self._count >= _UPDATES_IN_A_WINDOW * self._batch_size:
            direction = (self._signs - self._config.target * self._count).sign()
            self.value = (self.value + direction * (self._count / self._config.images)).clamp(0, 1)
            self._signs.zero_()
            self._count = 0

    def state_dict(self) -> dict[str, Any]:
        return {"prob": self.value, "signs": self._signs, "count": self._count}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.value.copy_(saved["prob"])
        self._signs.copy_(saved["signs"])
        self._count = saved["count"]
