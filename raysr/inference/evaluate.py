"""`raysr eval`: scoring saved models, or bicubic, on a folder of images."""

from collections.abc import Sequence
from typing import Any

import torch

from raysr.errors import InputError
from raysr.inference.load import default_device
from raysr.networks.resemblance import warning_if_unlike
from raysr.styles.paired.saved_model import pair_validator
from raysr.training.precision import strict_fp32
from raysr.training.saved_model import SavedModel


@torch.no_grad()
@strict_fp32()
def score_models(
    models: Sequence[SavedModel | None], *, scale: int | None, options: dict[str, Any]
) -> list[dict[str, Any]]:
    """A report for each model, all by one protocol. None is bicubic.

    `options` holds `hr`, and whichever of `lr`, `channel`, `border` and `frames` were set.
    """
    trained = [model for model in models if model is not None]
    factor = _common_scale(trained, scale)
    if trained:
        validators = trained[0].validators(models, options)
    else:
        validators = [pair_validator([], factor, default_device(), options)] * len(models)
    baselines = {validator: validator.report(None) for validator in dict.fromkeys(validators)}
    reports = []
    for model, validator in zip(models, validators, strict=True):
        setting, baseline = {"scale": factor, "protocol": validator.protocol}, baselines[validator]
        if model is None:
            reports.append({"model": "bicubic", **setting, **baseline})
        else:
            means = {name: score for name, score in baseline.items() if isinstance(score, float)}
            scores = validator.report(warning_if_unlike(model.module, str(model.file)))
            reports.append({"model": str(model.file), **setting, **scores, "baseline": means})
    return reports


def _common_scale(models: Sequence[SavedModel], asked: int | None) -> int:
    for model in models:
        if model.scale != models[0].scale:
            raise InputError(
                f"{model.file} enlarges {model.scale} times and {models[0].file} {models[0].scale}. "
                "Score them apart."
            )
        if asked not in (None, model.scale):
            raise InputError(f"{model.file} enlarges {model.scale} times, not {asked}. Leave out --scale.")
    if models:
        return models[0].scale
    if asked is None:
        raise InputError("bicubic needs a --scale")
    return asked
