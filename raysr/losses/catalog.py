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
from raysr.losses.colour import ColourLoss, CosineLoss, HSLuvLoss, LightnessLoss
from raysr.losses.perceptual import DISTSLoss, PerceptualLoss, StyleLoss
from raysr.losses.pixel import CharbonnierLoss, L1Loss, MSELoss, PSNRLoss, SobelLoss, TotalVariationLoss
from raysr.losses.spectrum import FFTLoss, FocalFrequencyLoss
from raysr.losses.structural import MSSIMLoss, MultiScaleSSIMLoss

IMAGE_LOSSES = Catalog(
    "image loss",
    {
        "l1": L1Loss,
        "mse": MSELoss,
        "charbonnier": CharbonnierLoss,
        "psnr": PSNRLoss,
        "ms_ssim": MultiScaleSSIMLoss,
        "mssim": MSSIMLoss,
        "fft": FFTLoss,
        "focal_frequency": FocalFrequencyLoss,
        "sobel": SobelLoss,
        "tv": TotalVariationLoss,
        "color": ColourLoss,
        "cosine": CosineLoss,
        "lightness": LightnessLoss,
        "hsluv": HSLuvLoss,
        "perceptual": PerceptualLoss,
        "style": StyleLoss,
        "dists": DISTSLoss,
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
