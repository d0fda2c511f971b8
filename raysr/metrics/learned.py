"""Scores that were fitted to people's judgements: LPIPS and DISTS from torchmetrics, and pyiqa's."""

import importlib
from typing import Any, Literal

import torch
from torch import Tensor, nn

from raysr.config.fields import Location
from raysr.errors import InputError, suggest
from raysr.metrics.fidelity import check_size, digest_of
from raysr.networks.distances import as_rgb, dists_network, lpips_network

_SMALLEST_SIDES = {"alex": 31, "vgg": 16}
_PYIQA_OF_SETS = ("fid", "inception_score")


class LPIPS(nn.Module):
    """Learned perceptual distance (Zhang et al. 2018), on AlexNet or VGG16; lower is better."""

    better = "lower"

    def __init__(self, net: Literal["alex", "vgg"] = "alex", weights: Location | None = None) -> None:
        super().__init__()
        self.network, layers = lpips_network(net, weights)
        self.smallest_side = _SMALLEST_SIDES[net]
        self.digest = digest_of(layers.parameters())

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        check_size(output, "LPIPS", self.smallest_side)
        distance: Tensor = self.network(as_rgb(output), as_rgb(target), normalize=True)
        return distance


class DISTS(nn.Module):
    """Distance in structure and texture (Ding et al. 2020), on VGG16; lower is better."""

    better = "lower"

    def __init__(self, weights: Location | None = None) -> None:
        super().__init__()
        self.network, layers = dists_network(weights)
        self.digest = digest_of(layers.parameters())

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        distance: Tensor = self.network(as_rgb(output), as_rgb(target))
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
        self.metric.net.register_forward_pre_hook(_switch_tf32_off)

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
        score: Tensor = self.metric(*map(as_rgb, images))
        return score


def _switch_tf32_off(*_: object) -> None:
    """pyiqa calls its network under `cudnn.flags`, which switches TF32 on, and afterwards undoes this too."""
    cudnn: Any = torch.backends.cudnn
    cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"


def _pyiqa(module: str = "pyiqa") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"cannot import pyiqa ({error}). Install it with `pip install pyiqa`, if its licence, which "
            "excludes commercial use, suits you."
        ) from error
