"""Frozen, pretrained networks whose inner layers describe an image."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.errors import InputError, suggest
from raysr.networks.blocks import conv3x3
from raysr.weights.files import compare_keys, count_fitting, read_weights
from raysr.weights.selection import Wanted

VGG19 = "vgg19"

_VGG19_STAGES = ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4))  # width, convolutions
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class _AllTapsRead(Exception):
    """Ends a forward pass early, since the deeper layers are not needed."""


class _TappedLayers(nn.Sequential):
    """Gives the outputs of the layers named in `tapped`. It needs no hooks, so it compiles to one graph."""

    tapped: frozenset[str]

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        found = {}
        for name, layer in self.named_children():
            features = layer(features)
            if name in self.tapped:
                found[name] = features.clone()  # the next layer may work in place
        return found


class FeatureExtractor(nn.Module):
    """Maps images in [0, 1] to the features at each tap, with channels on dimension 1.

    `backbone` is `vgg19`, whose taps are named `conv5_4` (before the ReLU), `relu5_4` or `pool5`, or a
    timm model, whose taps are stage indices or module names. The default taps are `conv5_4`, or a timm
    model's stages without the first and last. `weights` is a local file in place of the download.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, backbone: str = VGG19, taps: Sequence[str | int] | None = None, weights: str | None = None
    ) -> None:
        super().__init__()
        if taps is not None and not taps:
            raise InputError(f"name at least one layer of {backbone}, or leave `layers` out.")
        names = [str(tap) for tap in taps or ()]
        is_vgg = backbone.lower() == VGG19
        # `taps` has the path of each layer's module, by the name that the user gave.
        network, self.taps = _vgg19(names, weights) if is_vgg else _timm_model(backbone, names, weights)
        self.backbone = backbone
        self.network = network.requires_grad_(False)
        halvings = sum(isinstance(layer, nn.MaxPool2d) for layer in network.children()) if is_vgg else 0
        self.smallest_side = 2**halvings
        settings: dict[str, Any] = getattr(network, "pretrained_cfg", _IMAGENET)
        self.fixed_size = settings["input_size"][1:] if settings.get("fixed_input_size") else None
        self.channels_last = getattr(network, "output_fmt", None) == "NHWC"
        self.register_buffer("mean", torch.tensor(settings["mean"]).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(settings["std"]).view(-1, 1, 1), persistent=False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def compile_layers(self) -> None:
        """VGG19's. A timm model's are read by hooks that end its pass early, and stay as they are."""
        if isinstance(self.network, _TappedLayers):
            self.network.compile(dynamic=False)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if images.shape[1] not in (1, 3):
            raise InputError(f"{self.backbone} takes images of 1 or 3 channels, not {images.shape[1]}.")
        if min(images.shape[-2:]) < self.smallest_side:
            raise InputError(
                f"these layers of {self.backbone} need at least {self.smallest_side} pixels a side, but got "
                f"{images.shape[-1]}x{images.shape[-2]}. Use a larger patch or shallower `layers`."
            )
        if self.fixed_size is not None:
            images = F.interpolate(images, size=tuple(self.fixed_size), mode="bilinear", antialias=True)
        images = (images - self.mean) / self.std  # one channel is broadcast to three
        if isinstance(self.network, _TappedLayers):
            outputs = self.network(images)
            return {tap: outputs[path] for tap, path in self.taps.items()}
        found: dict[str, Tensor] = {}
        with ExitStack() as hooks, suppress(_AllTapsRead):
            for tap, path in self.taps.items():
                module = self.network.get_submodule(path)
                hooks.enter_context(module.register_forward_hook(partial(self._read_tap, tap, found)))
            self.network(images)
        if unused := [tap for tap in self.taps if tap not in found]:
            raise InputError(f"{self.backbone} never runs {', '.join(unused)}. Choose another layer.")
        return {tap: found[tap] for tap in self.taps}

    def _read_tap(self, tap: str, found: dict[str, Tensor], _module: Any, _inputs: Any, output: Any) -> None:
        if not isinstance(output, Tensor):
            raise InputError(f"layer {tap} of {self.backbone} does not give a tensor. Choose another layer.")
        if output.ndim == 3 or (output.ndim == 4 and self.channels_last):
            output = output.movedim(-1, 1)
        found[tap] = output.clone()  # the next layer may work in place
        if len(found) == len(self.taps):
            raise _AllTapsRead


def _vgg19_plan() -> dict[str, tuple[int, int] | None]:
    """Layer names in torchvision's order, with the input and output channels of each convolution."""
    plan: dict[str, tuple[int, int] | None] = {}
    channels = 3
    for stage, (width, convolutions) in enumerate(_VGG19_STAGES, start=1):
        for index in range(1, convolutions + 1):
            plan[f"conv{stage}_{index}"] = (channels, width)
            plan[f"relu{stage}_{index}"] = None
            channels = width
        plan[f"pool{stage}"] = None
    return plan


def _vgg19(taps: list[str], weights: str | None) -> tuple[nn.Module, dict[str, str]]:
    plan = _vgg19_plan()
    names = list(plan)
    taps = taps or ["conv5_4"]
    for tap in taps:
        if tap not in plan:
            raise InputError(f"vgg19 has no layer '{tap}'. {suggest(tap, names)}")
    depth = max(map(names.index, taps)) + 1
    layers, paths = _TappedLayers(), {tap: str(names.index(tap)) for tap in taps}
    layers.tapped = frozenset(paths.values())
    for name in names[:depth]:
        if channels := plan[name]:
            layers.append(conv3x3(*channels))
        else:
            layers.append(nn.MaxPool2d(2) if name.startswith("pool") else nn.ReLU(inplace=True))
    state = read_weights(weights) if weights else download_from_torchvision(VGG19)
    deeper = [f"{index}." for index, name in enumerate(names) if index >= depth and plan[name]]
    state = {key.removeprefix("features."): tensor for key, tensor in state.items()}
    _load_exactly(layers, state, ("classifier.", "pre_logits.", "head.", *deeper), VGG19, weights)
    return layers, paths


def download_from_torchvision(name: str) -> dict[str, Tensor]:
    """The ImageNet weights of its model of that name."""
    from torchvision.models import get_model_weights

    published = get_model_weights(name).IMAGENET1K_V1
    try:
        return dict(published.get_state_dict(progress=False, check_hash=True, weights_only=True))
    except Exception as error:
        raise _failed_download(f"{name} from {published.url}", error) from error


def _timm_model(name: str, taps: list[str], weights: str | None) -> tuple[nn.Module, dict[str, str]]:
    import timm

    name = name.removeprefix("timm/")
    if ":" not in name and not timm.is_model(name):  # a colon marks a source, as in hf-hub:owner/model
        hint = suggest(name, [VGG19, *timm.list_models()])
        hint = hint if hint.startswith("Did you mean") else "Use vgg19 or a name from timm.list_models()."
        raise InputError(f"unknown backbone '{name}'. {hint}")
    try:
        network: Any = timm.create_model(name, pretrained=not weights, num_classes=0)
    except Exception as error:
        if weights:
            raise InputError(f"timm cannot build '{name}': {error}") from error
        raise _failed_download(name, error) from error
    if weights:
        state = read_weights(weights, wanted=Wanted(count_fitting(network)))
        _load_exactly(network, state, ("head.", *classifier_prefixes(network)), name, weights)
    return network, _timm_taps(network, name, taps)


def classifier_prefixes(network: nn.Module) -> tuple[str, ...]:
    """How the names of a timm model's classifier weights begin. Other networks have none."""
    heads = getattr(network, "pretrained_cfg", {}).get("classifier") or ()
    return tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))


def _timm_taps(network: nn.Module, name: str, taps: list[str]) -> dict[str, str]:
    stages = {str(index): stage["module"] for index, stage in enumerate(getattr(network, "feature_info", ()))}
    modules = {path: path for path, _ in network.named_modules() if path}
    taps = taps or list(stages)[1:-1] or list(stages)
    if not taps:
        raise InputError(f"{name} declares no stages. Name its modules under `layers`.")
    known = modules | stages
    for tap in taps:
        if tap not in known:
            listed = ", ".join(f"{index} ({path})" for index, path in stages.items()) or "none"
            raise InputError(f"{name} has no layer '{tap}'. Give a module's name, or a stage: {listed}.")
    return {tap: known[tap] for tap in taps}


def _load_exactly(
    network: nn.Module, state: dict[str, Tensor], unused: tuple[str, ...], name: str, weights: str | None
) -> None:
    """Load every weight of the network. The file may hold more only under the `unused` prefixes."""
    wanted = network.state_dict()
    state = {key: tensor for key, tensor in state.items() if key in wanted or not key.startswith(unused)}
    keys = compare_keys(network, state)
    if not keys.exact:
        raise InputError(
            f"{weights or 'the downloaded file'} does not hold the weights of {name}:\n{keys}\n"
            "Set `backbone` to the model that the file belongs to."
        )
    network.load_state_dict(state, strict=False)


def _failed_download(what: str, error: Exception) -> InputError:
    return InputError(
        f"cannot get the pretrained weights of {what} ({type(error).__name__}: {error}). "
        "Fetch the file on a machine with access, and give its path as `weights`."
    )
