"""`raysr eval`: scoring saved models, or bicubic, on a set of images."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from raysr.config.user_code import importing_only
from raysr.data.images.problems import rewording_skip_bad
from raysr.errors import InputError
from raysr.models.load import default_device, stored_path
from raysr.models.metric_specs import chosen_metrics
from raysr.networks.resemblance import warning_if_unlike
from raysr.records.result import Settings, as_strict_json
from raysr.styles.paired.saved_model import ImageUpscaler, pair_validator
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.saved_model import SavedModel
from raysr.training.interface.validator import OnOutput, Validator

Report = dict[str, Any]

_FOLDERS = ("hr", "lr", "images", "gallery")
_FOR_ANY_MODEL = ("metrics", "set")
_CHANGE_THE_SET = ("samples", "frames", "split", "classes", "gallery")


def score_sets(
    models: Sequence[SavedModel | None], location: str, *, scale: int | None, options: Mapping[str, Any]
) -> list[list[Report]]:
    """The reports of `score_models` for each set: the one that `options` name, or else the run's own.

    `location` is where the first model was taken from. An option that is None was not given.
    """
    given = {key: value for key, value in options.items() if value is not None}
    if empty := [key for key in _FOLDERS if not str(given.get(key, key)).strip()]:
        raise InputError(f"--{empty[0]} is empty, and would need a folder")
    check_options(models, scale, given)
    with rewording_skip_bad("move them elsewhere"):
        if given.keys() & {"hr", "lr", "images"}:
            return [score_models(models, scale=scale, options=given)]
        return [
            [
                {"set": name, **each}
                for each in score_models(models, scale=scale, options=given | {"set": own})
            ]
            for name, own in _own_sets(location, models[0]).items()
        ]


def as_json_value(tables: Sequence[Sequence[Report]]) -> Any:
    """What `--json` prints: the one report, or a list of them."""
    reports = [report for table in tables for report in table]
    return as_strict_json(reports if len(reports) > 1 else reports[0])


@torch.no_grad()
@strict_fp32()
def score_models(
    models: Sequence[SavedModel | None],
    *,
    scale: int | None,
    options: dict[str, Any],
    directions: bool = False,
    on_output: Callable[[int | None, str, Tensor, Any], None] | None = None,
) -> list[Report]:
    """A report for each model, all by one protocol. None is bicubic.

    `options` names the images, or holds as `set` a validation set of the first model's run. It has whichever
    of `metrics` (a list of SPECs) and the models' `scoring_options` were set. With `directions`, each report
    says which way its scores are better. `on_output` gets the model's index, the image's name, the CHW output
    and the sample, which has `hr` if the set does. The index is None for a baseline that is no listed model.
    """
    trained = [model for model in models if model is not None]
    validators = open_validators(models, scale, options)
    if "set" in options and not options.keys() & set(_CHANGE_THE_SET):
        _check_same_images(trained[0], validators[0])
    with redirect_stdout(sys.stderr):  # torch and pyiqa print as they download, which would spoil the JSON
        added = chosen_metrics(trained, options.get("metrics", ()), validators[0])
    if not (added or validators[0].has_reference or on_output or "set" in options):
        raise InputError("PSNR and SSIM need --hr. Add that, or a score without reference: --metric niqe")
    return report_on(models, validators, added, scale=scale, directions=directions, on_output=on_output)


def check_options(models: Sequence[SavedModel | None], scale: int | None, options: Mapping[str, Any]) -> None:
    """Refuses models that cannot share a table, and an option that none of them takes."""
    trained = [model for model in models if model is not None]
    offered = [model.scoring_options for model in trained] or [ImageUpscaler.scoring_options]
    taken = {key for keys in offered for key in keys}
    unused = [key for key in options if key not in (*taken, *_FOR_ANY_MODEL)]
    if other := next((model for model in trained if not model.upscales), None):
        if scale is not None or {"hr", "lr"} & {*unused}:
            advice = ". Name a set to score it on with --images." if "images" in taken else ""
            raise InputError(f"{other.refusal('enlarge images')}{advice}")
        for model in models:
            if model is None or model.description["style"] != other.description["style"]:
                name = "bicubic" if model is None else model.file
                raise InputError(f"{other.refusal(f'give the same scores as {name}')}. Score them apart.")
    if unused:
        first = (
            f"{trained[0].file} is a {trained[0].description['style']} model, which" if trained else "bicubic"
        )
        flags = ", ".join(f"--{key}" for key in sorted(taken))
        advice = f"It takes {flags}." if taken else "Leave it out."
        raise InputError(f"{first} takes no --{unused[0]}. {advice}")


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
    assert factor is not None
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
    baseline: bool = True,
) -> list[Report]:
    """The reports of `score_models`, from validators and metrics that are ready."""
    factor = _common_scale([model for model in models if model is not None], scale)

    def receiver(index: int | None) -> OnOutput | None:
        return on_output and partial(on_output, index)

    baselines, bicubic = {}, next((index for index, model in enumerate(models) if model is None), None)
    for validator in dict.fromkeys(validators):
        validator.add(added)
        baselines[validator] = validator.report(None, receiver(bicubic)) if baseline else {}
    reports = []
    for index, (model, validator) in enumerate(zip(models, validators, strict=True)):
        setting: dict[str, Any] = {"scale": factor} if factor else {}
        setting["protocol"] = validator.protocol
        if added:
            setting["metrics"] = {each.metric.name: each.settings for each in added}
        if directions:
            setting["directions"] = validator.directions
        if model is None:
            reports.append({"model": "bicubic", **setting, **baselines[validator]})
        else:
            means = {name: score for name, score in baselines[validator].items() if isinstance(score, float)}
            network = warning_if_unlike(model.module, str(model.file)) if factor else model.module
            with validator.explaining_memory():
                scores = validator.report(network, receiver(index))
            reports.append({"model": str(model.file), **setting, **scores, "baseline": means})
    return reports


def _own_sets(location: str, model: SavedModel | None) -> dict[str, Any]:
    """The validation sets of the run folder that the model was taken from."""
    folder = stored_path(location)
    flags = "--hr, --lr or both" if model is None or model.upscales else "--images"
    if model is None or not (folder / "settings.json").is_file():
        raise InputError(f"name the images with {flags}. Only a run's folder knows its own.")
    sets = model.own_sets(Settings.read(folder).values)
    if not sets:
        raise InputError(f"{folder} has no validation set. Name the images with {flags}.")
    return sets


def _check_same_images(model: SavedModel, validator: Validator) -> None:
    recorded = model.description.get("facts", {}).get("validation_sets", {}).values()
    if recorded and validator.fingerprint not in recorded:
        flag = "--hr" if model.upscales else "--images"
        raise InputError(
            f"{model.file} was validated on other images than its run's set has now, so the scores would not "
            f"be the run's. Put the images back, or name the folder with {flag} to score it as it is."
        )


def _common_scale(models: Sequence[SavedModel], asked: int | None) -> int | None:
    """None for models that do not upscale."""
    if not all(model.upscales for model in models):
        return None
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
