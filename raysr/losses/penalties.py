"""Terms that keep a discriminator smooth."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

Critic = Callable[[Tensor], Tensor]


class Penalty(nn.Module, ABC):
    """The base class of penalties: terms of the discriminator's loss that call the discriminator."""

    lazy: bool = False
    """Whether its weight is multiplied by its `every`, so that applying it rarely keeps its strength."""

    @abstractmethod
    def forward(
        self, critic: Critic, real: Tensor, fake: Tensor, mix: Tensor, scaler: torch.amp.GradScaler
    ) -> Tensor:
        """`mix` holds one number in [0, 1) for each image; `scaler` is the update's loss scaler."""


class GradientPenalty(Penalty):
    """WGAN-GP's pull of the gradient norm to 1, between real and generated images. Its usual weight is 10."""

    def forward(
        self, critic: Critic, real: Tensor, fake: Tensor, mix: Tensor, scaler: torch.amp.GradScaler
    ) -> Tensor:
        between = torch.lerp(fake.detach().float(), real.detach().float(), mix[:, None, None, None])
        return (gradient_norms(critic, between, scaler) - 1).square().mean()


class R1Penalty(Penalty):
    """Half the squared gradient norm at real images. `weight` is gamma, and is multiplied by `every`."""

    lazy = True

    def forward(
        self, critic: Critic, real: Tensor, fake: Tensor, mix: Tensor, scaler: torch.amp.GradScaler
    ) -> Tensor:
        return gradient_norms(critic, real.float(), scaler).square().mean() / 2


def gradient_norms(critic: Critic, images: Tensor, scaler: torch.amp.GradScaler) -> Tensor:
    """The length of the gradient of each image's logit (its mean logit, for a map), still differentiable."""
    images = images.detach().requires_grad_()
    logits = critic(images).float()
    with torch.autocast(images.device.type, enabled=False):
        # Scaled as a loss is, or small gradients would round to zero in fp16.
        (gradients,) = torch.autograd.grad(scaler.scale(logits.mean()), images, create_graph=True)
        scale = scaler.scale(logits.new_ones(())) / len(images)
        norms: Tensor = torch.linalg.vector_norm((gradients / scale).flatten(1), dim=1)
    return norms
