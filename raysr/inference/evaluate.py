"""`raysr eval`: scoring saved models, or bicubic, on a folder of images."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from raysr.config.user_code import importing_only
from raysr.errors import InputError
from raysr.inference.load import default_device, stored_path
from raysr.inference.metric_specs import chosen_metrics
from raysr.networks.resemblance import warning_if_unlike
from raysr.runs.record import Settings
from raysr.styles.paired.saved_model import pair_validator
from raysr.training.added_metrics import AddedMetric
from raysr.training.precision import strict_fp32
from raysr.training.saved_model import SavedModel
from raysr.training.validator import OnOutput, Validator

log = logging.getLogger(__name__)


@torch.no_grad()
@strict_fp32()
def score_models(
    models: Sequence[SavedModel | None],
    *,
    scale: int | None,
    options: dict[str, Any],
    directions: bool = False,
    on_output: Callable[[int | None, str, Tensor, Any], None] | None = None,
) -> list[dict[str, Any]]:
    """A report for each model, all by one protocol. None is bicubic.

    `options` holds `hr`, `lr` or both, or as `set` a validation set of the first model's run; and whichever
    of `metrics` (a list of SPECs), `channel`, `border` and `frames` were set. With `directions`, each report
    says which way its scores are better. `on_output` gets the model's index, the image's name, the CHW output
    and the sample, which has `hr` if the set does. The index is None for a baseline that is no listed model.
    """
    trained = [model for model in models if model is not None]
    validators = open_validators(models, scale, options)
    if "set" in options and validators[0].fingerprint not in _fingerprints(trained[0]):
        log.warning(f"{trained[0].file} was validated on other images than this set has now.")
    with redirect_stdout(sys.stderr):  # torch and pyiqa print as they download, which would spoil the JSON
        added = chosen_metrics(trained, options.get("metrics", ()), validators[0])
    if not (added or validators[0].has_reference or on_output or "set" in options):
        raise InputError("PSNR and SSIM need --hr. Add that, or a score without reference: --metric niqe")
    return report_on(models, validators, added, scale=scale, directions=directions, on_output=on_output)


def open_validators(
    models: Sequence[SavedModel | None], scale: int | None, options: Mapping[str, Any]
) -> list[Validator]:
    """One for each model. This reads and checks the images, and runs no model."""
    trained = [model for model in models if model is not None]
    factor = _common_scale(trained, scale)
    if str(Path.cwd()) not in sys.path:  # for the user's own metrics
        sys.path.append(str(Path.cwd()))
    if trained:
        with importing_only(trained[0].trusts, trained[0].file):
            return trained[0].validators(models, options)
    return [pair_validator([], factor, default_device(), options)] * len(models)


@torch.no_grad()
@strict_fp32()
def report_on(
    models: Sequence[SavedModel | None],
    validators: Sequence[Validator],
    added: Sequence[AddedMetric],
    *,
    scale: int | None,
    directions: bool,
    on_output: Callable[[int | None, str, Tensor, Any], None] | None,
) -> list[dict[str, Any]]:
    """The reports of `score_models`, from validators and metrics that are ready."""
    factor = _common_scale([model for model in models if model is not None], scale)

    def receiver(index: int | None) -> OnOutput | None:
        return on_output and partial(on_output, index)

    baselines, bicubic = {}, next((index for index, model in enumerate(models) if model is None), None)
    for validator in dict.fromkeys(validators):
        validator.add(added)
        baselines[validator] = validator.report(None, receiver(bicubic))
    reports = []
    for index, (model, validator) in enumerate(zip(models, validators, strict=True)):
        setting: dict[str, Any] = {"scale": factor, "protocol": validator.protocol}
        if added:
            setting["metrics"] = {each.metric.name: each.settings for each in added}
        if directions:
            setting["directions"] = {metric.name: metric.direction for metric in validator.scorers}
        if model is None:
            reports.append({"model": "bicubic", **setting, **baselines[validator]})
        else:
            means = {name: score for name, score in baselines[validator].items() if isinstance(score, float)}
            scores = validator.report(warning_if_unlike(model.module, str(model.file)), receiver(index))
            reports.append({"model": str(model.file), **setting, **scores, "baseline": means})
    return reports


def validation_sets(location: str, model: SavedModel | None) -> dict[str, Any]:
    """The sections of `data.val` in the run folder that the model was taken from."""
    folder = stored_path(location)
    if model is None or not (folder / "settings.json").is_file():
        raise InputError("name the images with --hr, --lr or both. Only a run's folder knows its own.")
    sets: dict[str, Any] = Settings.read(folder).values.get("data", {}).get("val", {})
    if not sets:
        raise InputError(f"{folder} has no validation set. Name the images with --hr, --lr or both.")
    return sets


def _fingerprints(model: SavedModel) -> list[str]:
    return list(model.description.get("facts", {}).get("validation_sets", {}).values())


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
