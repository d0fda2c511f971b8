"""What turns images into the features that sets of images are compared by.

An extractor is a module that maps NCHW images in [0, 1] to one row of features each.
"""

import io
import re
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, Location
from raysr.config.parts import Catalog, Part
from raysr.errors import InputError
from raysr.networks.backbones import FeatureExtractor
from raysr.weights.files import read_weights

_IMAGENET_SIDE = 224
_OTHER_EXTRACTORS = "Or choose another `scoring.extractor`, such as `pixels`, or set `scoring: false`."


class Inception(nn.Module):
    """The Inception of 2015-12-05 that papers use; `weights` is a local file in place of the download."""

    def __init__(self, weights: Location | None = None) -> None:
        super().__init__()
        try:
            from torch_fidelity import feature_extractor_inceptionv3 as published
        except ImportError:
            raise InputError(
                f"Inception needs torch-fidelity: pip install 'raysr[metrics]'. {_OTHER_EXTRACTORS}"
            ) from None
        # torch-fidelity would unpickle a file without restraint, so it gets one that holds only tensors.
        tensors = io.BytesIO()
        torch.save(read_weights(weights) if weights else _download(published.URL_INCEPTION_V3), tensors)
        tensors.seek(0)
        try:
            self.network = published.FeatureExtractorInceptionV3("inception", ["2048"], tensors)
        except RuntimeError as error:
            raise InputError(
                f"{weights or 'the downloaded file'} does not hold Inception's weights. "
                f"Use {published.URL_INCEPTION_V3}",
                key="weights",
            ) from error

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.network(images.mul(255).round().byte().expand(-1, 3, -1, -1))[0]
        return features

    def logits(self, features: Tensor) -> Tensor:
        """Without the bias, as the Inception Score is defined."""
        return F.linear(features, self.network.fc.weight)


def _download(url: str) -> dict[str, Tensor]:
    try:
        return torch.hub.load_state_dict_from_url(
            url, map_location="cpu", progress=False, check_hash=True, weights_only=True
        )
    except Exception as error:
        raise InputError(
            f"cannot get Inception's weights from {url} ({type(error).__name__}: {error}). Fetch the file "
            f"on a machine with access, and give its path as `scoring.extractor.weights`. {_OTHER_EXTRACTORS}"
        ) from error


class PooledBackbone(nn.Module):
    """A timm model's pooled features, of images resized to `size` (default: what it was trained on)."""

    def __init__(
        self, backbone: str = "resnet18.a1_in1k", size: Count | None = None, weights: Location | None = None
    ) -> None:
        super().__init__()
        self.model = FeatureExtractor(backbone, weights=weights)
        settings: dict[str, Any] = getattr(self.model.network, "pretrained_cfg", {})
        trained_on = settings.get("input_size", [_IMAGENET_SIDE])[-1]
        if self.model.fixed_size is not None and size not in (None, trained_on):
            raise InputError(f"{backbone} takes only {trained_on} pixels. Leave this out.", key="size")
        self.size = size or trained_on

    def forward(self, images: Tensor) -> Tensor:
        resized = F.interpolate(images, size=(self.size, self.size), mode="bilinear", antialias=True)
        features: Tensor = self.model.network((resized - self.model.mean) / self.model.std)
        return features.mean((2, 3)) if features.ndim == 4 else features


class Pixels(nn.Module):
    """The pixels themselves, averaged down to at most `size` a side. Needs no download."""

    def __init__(self, size: Count = 8) -> None:
        super().__init__()
        self.size = size

    def forward(self, images: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(images, min(self.size, images.shape[-1])).flatten(1)


EXTRACTORS = Catalog("extractor", {"inception": Inception, "timm": PooledBackbone, "pixels": Pixels})


class ExtractorConfig(Part):
    """The features that generated and real images are compared by."""

    catalog: ClassVar[Catalog] = EXTRACTORS

    type: str = "inception"
    """A built-in name, or `module:Class`."""

    @property
    def label(self) -> str:
        """A word for the features, fit for a score's name."""
        name = self.type.rpartition(":")[2]
        if self.type == "timm":
            backbone = self.arguments.get("backbone", "resnet18")
            name = backbone.rpartition("/")[2].partition(".")[0]
        return re.sub(r"[^a-z0-9]+", "_", name.lower())

    def create(self) -> nn.Module:
        extractor = self.build()
        if not isinstance(extractor, nn.Module):
            raise InputError(
                f"it must be a torch.nn.Module, but '{self.type}' gave a {type(extractor).__name__}."
            )
        return extractor.eval().requires_grad_(False)
