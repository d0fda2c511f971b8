"""GAN objectives, on a discriminator's logits of any shape. All are computed in float32."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Number


class AdversarialLoss(nn.Module, ABC):
    """The base class of GAN losses: one method for the generator's term, and one for the discriminator's."""

    needs_real: bool = False
    """Whether the generator's term needs the logits of real images too."""

    @abstractmethod
    def generator(self, fake: Tensor, real: Tensor | None = None) -> Tensor:
        """What the generator minimises."""

    @abstractmethod
    def discriminator(self, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
        """The terms for real and for generated images. The discriminator minimises their sum."""


class VanillaLoss(AdversarialLoss):
    """Binary cross-entropy, in its non-saturating form for the generator."""

    def __init__(self, real_label: Number = 1.0, fake_label: Number = 0.0) -> None:
        super().__init__()
        self.real_label = real_label
        self.fake_label = fake_label

    def distance(self, logits: Tensor, label: float) -> Tensor:
        logits = logits.float()
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))

    def generator(self, fake: Tensor, real: Tensor | None = None) -> Tensor:
        return self.distance(fake, self.real_label)

    def discriminator(self, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
        return self.distance(real, self.real_label), self.distance(fake, self.fake_label)


class LeastSquaresLoss(VanillaLoss):
    """The squared distance of the logits from their labels."""

    def distance(self, logits: Tensor, label: float) -> Tensor:
        return (logits.float() - label).square().mean()


class RelativisticLoss(VanillaLoss):
    """ESRGAN's objective: cross-entropy on how far each logit lies above the other side's mean."""

    needs_real = True

    def generator(self, fake: Tensor, real: Tensor | None = None) -> Tensor:
        if real is None:
            raise TypeError("the relativistic loss needs the logits of real images for the generator too")
        real, fake = real.detach().float(), fake.float()
        real_term = self.distance(real - fake.mean(), self.fake_label)
        fake_term = self.distance(fake - real.mean(), self.real_label)
        return (real_term + fake_term) / 2

    def discriminator(self, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
        real, fake = real.float(), fake.float()
        real_term = self.distance(real - fake.detach().mean(), self.real_label)
        fake_term = self.distance(fake - real.detach().mean(), self.fake_label)
        return real_term / 2, fake_term / 2


class WassersteinLoss(AdversarialLoss):
    """The gap between the mean logits; it needs a constrained discriminator, such as `unet`."""

    def generator(self, fake: Tensor, real: Tensor | None = None) -> Tensor:
        return -fake.float().mean()

    def discriminator(self, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
        return -real.float().mean(), fake.float().mean()


class SoftplusLoss(AdversarialLoss):
    """StyleGAN's logistic objective, which BasicSR calls wgan_softplus."""

    def generator(self, fake: Tensor, real: Tensor | None = None) -> Tensor:
        return F.softplus(-fake.float()).mean()

    def discriminator(self, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
        return F.softplus(-real.float()).mean(), F.softplus(fake.float()).mean()


class HingeLoss(AdversarialLoss):
    """A margin of one for the discriminator; the generator raises the mean logit."""

    def generator(self, fake: Tensor, real: Tensor | None = None) -> Tensor:
        return -fake.float().mean()

    def discriminator(self, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
        return F.relu(1 - real.float()).mean(), F.relu(1 + fake.float()).mean()
