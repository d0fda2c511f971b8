"""The built-in losses by name."""

from raysr.config.parts import Catalog
from raysr.losses.adversarial import (
    HingeLoss,
    LeastSquaresLoss,
    RelativisticLoss,
    SoftplusLoss,
    VanillaLoss,
    WassersteinLoss,
)
from raysr.losses.artifacts import LDLLoss
from raysr.losses.perceptual import PerceptualLoss, StyleLoss
from raysr.losses.pixel import CharbonnierLoss, ColourLoss, FFTLoss, L1Loss, MSELoss, TotalVariationLoss
from raysr.losses.structural import MultiScaleSSIMLoss

IMAGE_LOSSES = Catalog(
    "image loss",
    {
        "l1": L1Loss,
        "mse": MSELoss,
        "charbonnier": CharbonnierLoss,
        "ms_ssim": MultiScaleSSIMLoss,
        "fft": FFTLoss,
        "tv": TotalVariationLoss,
        "color": ColourLoss,
        "perceptual": PerceptualLoss,
        "style": StyleLoss,
    },
    called=True,
)
ADVERSARIAL_LOSSES = Catalog(
    "adversarial loss",
    {
        "vanilla": VanillaLoss,
        "lsgan": LeastSquaresLoss,
        "wgan": WassersteinLoss,
        "softplus": SoftplusLoss,
        "hinge": HingeLoss,
        "relativistic": RelativisticLoss,
    },
)
LOSSES = Catalog("loss", {**IMAGE_LOSSES.entries, "ldl": LDLLoss, **ADVERSARIAL_LOSSES.entries}, called=True)
