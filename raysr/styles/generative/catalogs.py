"""The networks, losses and datasets that a `generative` file can name."""

from collections.abc import Sequence

import torch
from torch import Tensor

from raysr.config.fields import Count, Location, Name
from raysr.config.parts import Catalog
from raysr.data.classes import LabelledImages, open_classes
from raysr.data.images.formats import Extensions
from raysr.losses.adversarial import VanillaLoss, WassersteinLoss
from raysr.losses.catalog import ADVERSARIAL_LOSSES
from raysr.losses.penalties import GradientPenalty, R1Penalty
from raysr.networks.discriminators.resnet import (
    ResNetDiscriminator,
    SpectralDiscriminator,
    WassersteinDiscriminator,
)
from raysr.networks.generators.resnet import ResNetGenerator, WassersteinGenerator
from raysr.styles.generative.cifar import open_cifar10

SUPPLIED_BY = {
    "image_size": "data.size",
    "noise_size": "noise_size",
    "num_in_ch": "data.channels",
    "num_out_ch": "data.channels",
    "num_classes": "conditional",
}
"""The arguments that a network is given if it takes them, and the key that each follows from."""


class LogSigmoidLoss(VanillaLoss):
    """As `gan`, but the generator minimises -log(sigmoid(logit) + 1e-8), which levels off near -18."""

    def __init__(self) -> None:
        super().__init__()

    def generator(self, fake: Tensor, real: Tensor | None = None) -> Tensor:
        return -torch.log(fake.float().sigmoid() + 1e-8).mean()


def open_folder(
    images: Location,
    split: Name | None = None,
    root: Location | None = None,
    depth: Count | None = None,
    extensions: Extensions | None = None,
    skip_bad: bool = False,
    *,
    channels: int = 3,
    conditional: bool = False,
    held_out: Sequence[str] = (),
) -> LabelledImages:
    """`images` is a folder, whose sub-folders are the classes, a list with labels, or `builtin:digits`.
    For training it can also be a folder of shards.

    Of one with splits, `split` names one, or `all`. Default: the training split to learn from, and a held-out
    one to score against.
    """
    return open_classes(
        images,
        channels=channels,
        skip_bad=skip_bad,
        by_folder=conditional,
        split=split,
        root=root,
        depth=depth,
        extensions=extensions,
        held_out=held_out,
    )


GENERATORS = Catalog(
    "generator",
    {"sngan": ResNetGenerator, "resnet": ResNetGenerator, "wgan_gp": WassersteinGenerator},
    frozenset(SUPPLIED_BY),
)
DISCRIMINATORS = Catalog(
    "discriminator",
    {"sngan": SpectralDiscriminator, "resnet": ResNetDiscriminator, "wgan_gp": WassersteinDiscriminator},
    frozenset(SUPPLIED_BY),
)
LOSSES = Catalog(
    "loss",
    {
        "gan": VanillaLoss,
        "ns": LogSigmoidLoss,
        "wasserstein": WassersteinLoss,
        **ADVERSARIAL_LOSSES.entries,
        "gradient_penalty": GradientPenalty,
        "r1": R1Penalty,
    },
    called=True,
)
DATASETS = Catalog(
    "dataset",
    {"folder": open_folder, "cifar10": open_cifar10},
    frozenset({"channels", "conditional", "held_out"}),
)
