"""Scores that were fitted to people's judgements: LPIPS and DISTS from torchmetrics, and pyiqa's."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from raysr.config.fields import Location
from raysr.errors import InputError, suggest, under_key
from raysr.metrics.fidelity import digest_of
from raysr.networks.weights.files import compare_keys, read_weights

_BACKBONES = {"alex": "alexnet", "vgg": "vgg16"}
_SMALLEST_SIDES = {"alex": 31, "vgg": 16}
_PYIQA_OF_SETS = ("fid", "inception_score")


class LPIPS(nn.Module):
    """Learned perceptual distance (Zhang et al. 2018), on AlexNet or VGG16; lower is better."""

    better = "lower"

    def __init__(self, net: Literal["alex", "vgg"] = "alex", weights: Location | None = None) -> None:
        super().__init__()
        library, layers = _torchmetrics("lpips"), _pretrained_layers(_BACKBONES[net], weights)
        with _replacing(library, "_get_tv_model_features", lambda *_, **__: layers):
            self.network = library._LPIPS(net=net)
        self.smallest_side = _SMALLEST_SIDES[net]
        self.digest = digest_of(layers.parameters())

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        if min(output.shape[-2:]) < self.smallest_side:
            raise InputError(
                f"a {output.shape[-1]}x{output.shape[-2]} image is too small for LPIPS, which needs "
                f"{self.smallest_side} pixels a side. Use larger images."
            )
        distance: Tensor = self.network(_as_rgb(output), _as_rgb(target), normalize=True)
        return distance


class DISTS(nn.Module):
    """Distance in structure and texture (Ding et al. 2020), on VGG16; lower is better."""

    better = "lower"

    def __init__(self, weights: Location | None = None) -> None:
        super().__init__()
        library, layers = _torchmetrics("dists"), _pretrained_layers("vgg16", weights)
        with _replacing(library, "vgg16", lambda **_: SimpleNamespace(features=layers)):
            self.network = library.DISTSNetwork()
        self.digest = digest_of(layers.parameters())

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        distance: Tensor = self.network(_as_rgb(output), _as_rgb(target))
        return distance


class PyIQA(nn.Module):
    """The metric `name` of the pyiqa library, which you install yourself. It gets any other keys."""

    def __init__(self, name: str, weights: Location | None = None, **options: Any) -> None:
        super().__init__()
        options |= {"pretrained_model_path": weights} if weights else {}
        try:
            self.metric = _pyiqa().create_metric(name, **{"device": torch.device("cpu"), **options})
        except Exception as error:
            raise InputError(
                f"pyiqa cannot make '{name}' ({type(error).__name__}: {error}). If it could not download its "
                "weights, fetch them on a machine with access, and give the file's path as `weights`."
            ) from error

    @staticmethod
    def settings(name: str) -> dict[str, Any]:
        """pyiqa's entry for a metric, which has its `metric_mode` and `lower_better`."""
        known = _pyiqa("pyiqa.default_model_configs").DEFAULT_CONFIGS
        if name not in known:
            raise InputError(f"pyiqa has no metric '{name}'. {suggest(name, known)}", key="name")
        if name.startswith(_PYIQA_OF_SETS):
            raise InputError(f"'{name}' scores whole folders. Choose a metric of one image.", key="name")
        return dict(known[name])

    def forward(self, *images: Tensor) -> Tensor:
        score: Tensor = self.metric(*map(_as_rgb, images))
        return score


def _as_rgb(images: Tensor) -> Tensor:
    return images.expand(-1, 3, -1, -1)


def _pyiqa(module: str = "pyiqa") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"cannot import pyiqa ({error}). Install it with `pip install pyiqa`, if its licence, which "
            "excludes commercial use, suits you."
        ) from error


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

    published = models.get_model_weights(name).IMAGENET1K_V1
    if weights:
        with under_key("weights"):
            state = read_weights(weights)
    else:
        try:
            state = published.get_state_dict(progress=False, check_hash=True, weights_only=True)
        except Exception as error:
            raise InputError(
                f"cannot get the weights of {name} from {published.url} ({type(error).__name__}: {error}). "
                "Fetch the file on a machine with access, and give its path as `weights`."
            ) from error
    with torch.device("meta"):  # its classifier is large, and is never used
        layers: nn.Module = models.get_model(name).features
    state = {key.removeprefix("features."): state[key] for key in state if not key.startswith("classifier.")}
    if not compare_keys(layers.to_empty(device="cpu"), state).exact:
        raise InputError(
            f"{weights} does not hold the weights of torchvision's {name}. Use {published.url}", key="weights"
        )
    layers.load_state_dict(state)
    return layers
