"""The base class of GAN losses that use more of a discriminator than its logits."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch import Tensor, nn

Discriminate = Callable[..., Any]
"""`discriminate(images, labels)` gives all that the discriminator returns."""


class DiscriminatorPass:
    """A batch of images as the discriminator sees them, their classes, and what it returns for them."""

    def __init__(self, discriminate: Discriminate, images: Tensor, labels: Tensor) -> None:
        self._discriminate = discriminate
        self.images = images
        self.labels = labels

    @cached_property
    def outputs(self) -> Any:
        """Computed when first read, and then shared by all losses of the update."""
        return self._discriminate(self.images, self.labels)


class AuxiliaryLoss(nn.Module):
    """A further task for a GAN, such as telling classes or rotations. Override either method, or both."""

    def discriminator(
        self, discriminate: Discriminate, real: DiscriminatorPass, fake: DiscriminatorPass
    ) -> Tensor | None:
        """What the discriminator minimises besides its adversarial terms."""
        return None

    def generator(
        self, discriminate: Discriminate, real: DiscriminatorPass, fake: DiscriminatorPass
    ) -> Tensor | None:
        """What the generator minimises besides its adversarial term."""
        return None
