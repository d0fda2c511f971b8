"""torchmetrics' LPIPS and DISTS networks, on backbones that can come from a local file."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from raysr.errors import InputError, under_key
from raysr.networks.backbones import download_from_torchvision
from raysr.weights.files import compare_keys, read_weights

_BACKBONES = {"alex": "alexnet", "vgg": "vgg16"}


def lpips_network(net: str, weights: str | None) -> tuple[nn.Module, nn.Module]:
    """The network, and the backbone's layers inside it."""
    library, layers = _torchmetrics("lpips"), _pretrained_layers(_BACKBONES[net], weights)
    with _replacing(library, "_get_tv_model_features", lambda *_, **__: layers):
        return library._LPIPS(net=net), layers


def dists_network(weights: str | None) -> tuple[nn.Module, nn.Module]:
    """The network, and the backbone's layers inside it."""
    library, layers = _torchmetrics("dists"), _pretrained_layers("vgg16", weights)
    with _replacing(library, "vgg16", lambda **_: SimpleNamespace(features=layers)):
        return library.DISTSNetwork(), layers


def as_rgb(images: Tensor) -> Tensor:
    return images.expand(-1, 3, -1, -1)


def _torchmetrics(metric: str) -> Any:
    try:
        return importlib.import_module(f"torchmetrics.functional.image.{metric}")
    except ImportError:
        raise InputError(f"{metric.upper()} needs torchmetrics: pip install 'raysr[metrics]'") from None


@contextmanager
def _replacing(module: ModuleType, name: str, replacement: object) -> Iterator[None]:
    """torchmetrics always downloads its backbones, so it is handed ours in place of torchvision's."""
    original = getattr(module, name)
    setattr(module, name, replacement)
    try:
        yield
    finally:
        setattr(module, name, original)


def _pretrained_layers(name: str, weights: str | None) -> nn.Module:
    """The convolutions of torchvision's model of that name."""
    from torchvision import models

    if weights:
        with under_key("weights"):
            state = read_weights(weights)
    else:
        state = download_from_torchvision(name)
    with torch.device("meta"):  # its classifier is large, and is never used
        layers: nn.Module = models.get_model(name).features
    state = {key.removeprefix("features."): state[key] for key in state if not key.startswith("classifier.")}
    if not compare_keys(layers.to_empty(device="cpu"), state).exact:
        url = models.get_model_weights(name).IMAGENET1K_V1.url
        raise InputError(
            f"{weights} does not hold the weights of torchvision's {name}. Use {url}", key="weights"
        )
    layers.load_state_dict(state)
    return layers
