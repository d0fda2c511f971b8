"""Losses on the features of a frozen, pretrained network."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Location, NonNegative
from raysr.errors import InputError
from raysr.losses.colour import CosineLoss
from raysr.losses.pixel import CharbonnierLoss, as_float_pair
from raysr.networks.backbones import VGG19, FeatureExtractor
from raysr.networks.distances import as_rgb, dists_network

_CRITERIA: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l1": F.l1_loss,
    "l2": F.mse_loss,
    "mse": F.mse_loss,
    "charbonnier": CharbonnierLoss(),
    "cosine": CosineLoss(clamp=False),
}


class FeatureLoss(nn.Module):
    """It computes in fp32 under autocast too, since bf16 flips enough ReLUs to turn the gradient."""

    follows_autocast = False
    """Lets the frozen network run in half precision where that keeps the loss's value."""

    def compile_network(self) -> None:
        raise NotImplementedError


class PerceptualLoss(FeatureLoss):
    """The distance between features of VGG19 (by default at conv5_4) or of a timm model's inner stages."""

    def __init__(
        self,
        backbone: str = VGG19,
        layers: dict[str | int, NonNegative] | None = None,
        criterion: Literal["l1", "l2", "mse", "charbonnier", "cosine"] = "l1",
        weights: Location | None = None,
        padding: Literal["zeros", "replicate"] = "zeros",
    ) -> None:
        super().__init__()
        self.extractor = FeatureExtractor(backbone, None if layers is None else list(layers), weights)
        if padding != "zeros":
            first = next((part for part in self.extractor.modules() if isinstance(part, nn.Conv2d)), None)
            if first is None or not any(first.padding):
                raise InputError(f"{backbone} does not pad the image. Leave this out.", key="padding")
            first.padding_mode = padding
        if layers is None:
            self.layers = dict.fromkeys(self.extractor.taps, 1 / len(self.extractor.taps))
        else:
            self.layers = {str(tap): weight for tap, weight in layers.items()}
        self.distance = _CRITERIA[criterion]

    def summarise(self, features: Tensor) -> Tensor:
        """What is compared of one layer's features."""
        return features

    def compile_network(self) -> None:
        self.extractor.compile_layers()

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        with nullcontext() if self.follows_autocast else torch.autocast(output.device.type, enabled=False):
            found, wanted = self.extractor(output), self.extractor(target.detach())
        with torch.autocast(output.device.type, enabled=False):
            terms = [
                weight
                * self.distance(self.summarise(found[tap].float()), self.summarise(wanted[tap].float()))
                for tap, weight in self.layers.items()
            ]
            return torch.stack(terms).sum()


class StyleLoss(PerceptualLoss):
    """The distance between Gram matrices of the features that `perceptual` compares."""

    def summarise(self, features: Tensor) -> Tensor:
        rows = features.reshape(*features.shape[:2], -1)
        return rows @ rows.mT / rows[0].numel()


class DISTSLoss(FeatureLoss):
    """The `dists` score as a loss: structure and texture in VGG16's features (Ding et al. 2020)."""

    def __init__(self, weights: Location | None = None) -> None:
        super().__init__()
        self.network = dists_network(weights)[0].requires_grad_(False)

    def compile_network(self) -> None:
        self.network.compile(dynamic=False)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        # Always: its pooling overflows fp16, and bf16 adds a tenth to the distance of a close output.
        with torch.autocast(output.device.type, enabled=False):
            distances: Tensor = self.network(as_rgb(output), as_rgb(target.detach()), require_grad=True)
        return distances.mean()
