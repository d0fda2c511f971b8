"""Scoring saved models, or bicubic, on a folder of images."""

import logging
import statistics
import typing
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, runtime_checkable

import torch
from torch import Tensor, nn

from raysr.data.images.resize import resize_bicubic
from raysr.data.pairs.datasets import ValPairs, ValPairsConfig
from raysr.errors import InputError
from raysr.inference.load import Model, default_device
from raysr.metrics.fidelity import Protocol, psnr, ssim
from raysr.networks.tiling import run_within_memory
from raysr.styles.catalog import find_style
from raysr.training.precision import strict_fp32

log = logging.getLogger(__name__)


@runtime_checkable
class ScoresItsModels(typing.Protocol):
    """A style class whose models take something other than one LR image."""

    def score_folder(
        self,
        network: nn.Module,
        description: dict[str, Any],
        device: torch.device,
        hr: str,
        options: dict[str, Any],
    ) -> dict[str, Any]:
        """`protocol`, `psnr`, `ssim`, `images`, `per_image` and `baseline`. Refuses unusable options."""


@strict_fp32()
def score_models(
    models: Sequence[Model | None], hr: str, *, scale: int | None, options: dict[str, Any]
) -> list[dict[str, Any]]:
    """A report for each model, all by one protocol. None is bicubic.

    `options` holds whichever of `lr`, `channel`, `border` and `frames` were set.
    """
    trained = [model for model in models if model is not None]
    factor = _common_scale(trained, scale)
    own_way = [model for model in trained if isinstance(find_style(model.style), ScoresItsModels)]
    if own_way and len(own_way) < len(models):
        raise InputError(
            f"{own_way[0].file} takes bursts and is scored on linear RGB, so it cannot share a table "
            "with single-image upscalers. Score it on its own."
        )
    if own_way:
        if (
            len({_protocol_of(model).get("boundary_ignore") for model in own_way}) > 1
            and "border" not in options
        ):
            raise InputError("these models were validated with different borders. Choose one with --border.")
        return [_score_own_way(model, hr, options) for model in own_way]
    if "frames" in options:
        raise InputError("--frames is for burst models; this one takes a single image. Leave it out.")
    channels = {model.channels for model in trained} or {3}
    if len(channels) > 1:
        raise InputError("scores of grey and of colour models cannot be compared. Score them apart.")
    protocol = _common_protocol(trained, options).for_scale(factor)
    pairs = ValPairs(ValPairsConfig(hr=hr, lr=options.get("lr")), scale=factor, channels=channels.pop())
    setting = {"scale": factor, "protocol": {**protocol.model_dump(), "bits": 8}}
    bicubic = _score(partial(resize_bicubic, factor=factor), pairs, protocol)
    baseline = {"baseline": {"psnr": bicubic["psnr"], "ssim": bicubic["ssim"]}}
    return [
        {"model": "bicubic", **setting, **bicubic}
        if model is None
        else {
            "model": str(model.file),
            **setting,
            **_score(partial(_run, model), pairs, protocol),
            **baseline,
        }
        for model in models
    ]


def _common_scale(models: Sequence[Model], asked: int | None) -> int:
    for model in models:
        if not isinstance(find_style(model.style), ScoresItsModels) and "channels" not in model.description:
            raise InputError(f"{model.file} is a {model.style} model, which does not enlarge images")
        factor, first = model.description["scale"], models[0].description["scale"]
        if factor != first:
            raise InputError(
                f"{model.file} enlarges {factor} times and {models[0].file} {first}. Score them apart."
            )
        if asked not in (None, factor):
            raise InputError(f"{model.file} enlarges {factor} times, not {asked}. Leave out --scale.")
    if models:
        return int(models[0].description["scale"])
    if asked is None:
        raise InputError("bicubic needs a --scale")
    return asked


def _protocol_of(model: Model) -> dict[str, Any]:
    return dict(model.description.get("facts", {}).get("protocol", {}))


def _common_protocol(models: Sequence[Model], options: dict[str, Any]) -> Protocol:
    """The one that the models were validated with, as far as they agree and the options say nothing."""
    chosen = {key: options[key] for key in Protocol.model_fields if key in options}
    for key in [key for key in Protocol.model_fields if key not in chosen]:
        own = {protocol[key] for protocol in map(_protocol_of, models) if key in protocol}
        if len(own) == 1:
            chosen[key] = own.pop()
        elif own:
            log.warning(
                f"The models were validated with different `{key}`s, so all get the default. --{key} sets it."
            )
    return Protocol.model_validate(chosen)


def _score_own_way(model: Model, hr: str, options: dict[str, Any]) -> dict[str, Any]:
    style = find_style(model.style)
    assert isinstance(style, ScoresItsModels)
    scores = style.score_folder(model.module, model.description, model.device, hr, options)
    return {"model": str(model.file), "scale": model.description["scale"], **scores}


def _run(model: Model, image: Tensor) -> Tensor:
    return run_within_memory(model.module, image, scale=model.description["scale"], tile=None)[0]


def _score(upscale: Callable[[Tensor], Tensor], pairs: ValPairs, protocol: Protocol) -> dict[str, Any]:
    rows, device = {}, default_device()
    for pair in pairs:
        output, target = upscale(pair.lr[None].to(device))[0], pair.hr.to(device)
        try:
            rows[pair.name] = {"psnr": psnr(output, target, protocol), "ssim": ssim(output, target, protocol)}
        except InputError as error:
            raise InputError(f"{pair.name}: {error}") from None
    means = {metric: statistics.fmean(row[metric] for row in rows.values()) for metric in ("psnr", "ssim")}
    return {**means, "images": len(rows), "per_image": rows}
