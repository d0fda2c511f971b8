"""Opening the sets that saved models are scored on, and refusing flags and overrides that do not fit them."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from raysr.config.composition import override, under_any
from raysr.config.reader import Document
from raysr.config.user_code import references_in
from raysr.data.images.problems import rewording_skip_bad
from raysr.errors import InputError
from raysr.models.bicubic import Bicubic
from raysr.models.metric_specs import chosen_metrics
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE, find_style
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import EvalSet, FolderUpscaler, Overrides, SavedModel, Upscaling
from raysr.training.interface.validator import Validator

OpenedSets = list[tuple[EvalSet, list[Validator]]]
"""Each set, with a validator for each model."""

_FOLDERS = ("hr", "lr", "images", "gallery")
_CHANGE_THE_IMAGES = ("data", "scoring.samples")
_OTHER_DATA = (
    "To score it on other data, add KEY=VALUE after it, or in `compare` --set '{name: NAME, KEY: VALUE}'."
)


def open_sets(
    models: Sequence[SavedModel],
    sets: Sequence[EvalSet],
    flags: Mapping[str, Any],
    overrides: Overrides,
    *,
    for_pictures: bool = False,
) -> tuple[OpenedSets, int | None]:
    """Also gives the scale, for upscalers."""
    flags = {key: value for key, value in flags.items() if value is not None}
    if empty := [key for key in _FOLDERS if not str(flags.get(key, key)).strip()]:
        raise InputError(f"--{empty[0]} is empty, and would need a folder")
    specs = flags.pop("metrics", ())
    trained = [model for model in models if not isinstance(model, Bicubic)]
    first, kind = (trained or models)[0], scoring_kind(models, sets)
    _check_taken(first, kind, [*flags, *(flag for each in sets for flag in each.flags)], overrides)
    overrides = dict(overrides) | {
        key: flags[flag] for flag, key in kind.flags.items() if key and flag in flags
    }
    scale = None
    if "scale" in kind.flags:
        scale = overrides["scale"] = _common_scale(trained, overrides.get("scale"))
    if sets and kind.flags and any(key.startswith(("data.val", "data.test")) for key in overrides):
        raise InputError("`data.val` changes the run's own sets, and other sets are named. Leave out one.")
    for_sets = {flag: value for flag, value in flags.items() if kind.flags[flag] is None}
    typed = references_in([overrides, *(each.section for each in sets)])  # these need no --trust
    for model in models:
        model.trusts = partial(_trusts, typed, model.trusts)
    opened = []
    with rewording_skip_bad("move them elsewhere"), first.importing(), strict_fp32():
        for given in sets or _own_sets(models[0], kind, overrides):
            given = given._replace(flags=for_sets | dict(given.flags))
            made = kind.validators(trained or models, given, overrides | {"metrics": specs})
            by_model = dict(zip(trained, made, strict=False))
            opened.append((given, [by_model.get(model, made[0]) for model in models]))
            if given.is_own and not given.is_test and not changes_the_images(overrides):
                _check_same_images(first, made[0])
    # A set without ground truth takes those of the metrics that need none.
    fullest = max((validators[0] for _, validators in opened), key=lambda each: each.has_reference)
    with redirect_stdout(sys.stderr):  # torch and pyiqa print as they download, which would spoil the JSON
        added = chosen_metrics(trained, specs, fullest)
    for given, validators in opened:
        for validator in dict.fromkeys(validators):
            validator.add(added)
        if not (validators[0].directions or given.is_own or for_pictures):
            raise InputError(
                f"{given.name} has no `hr`, so it has no score. Add --metric niqe, or write pictures."
                if given.name
                else "PSNR and SSIM need --hr. Add that, or a score without reference: --metric niqe"
            )
    return opened, scale


def changes_the_images(overrides: Overrides) -> bool:
    return any(key.startswith(_CHANGE_THE_IMAGES) for key in overrides)


def _trusts(typed: Collection[str], others: Callable[[str], bool], name: str) -> bool:
    return name in typed or others(name)


def scoring_kind(models: Sequence[SavedModel], sets: Sequence[EvalSet]) -> type[SavedModel]:
    """The class whose validators score the table. Upscalers of any styles can share one of pairs."""
    names_pairs = any({"hr", "lr"} & {*each.flags, *(each.section or ())} for each in sets)
    other = next((model for model in models if model.card.style != models[0].card.style), None)
    if all(isinstance(model, Upscaling) for model in models):
        if other or names_pairs or isinstance(models[0], Bicubic):
            return find_style(SINGLE_UPSCALER_STYLE).Model
    elif other:
        odd, rest = (other, models[0]) if isinstance(models[0], Upscaling) else (models[0], other)
        raise InputError(f"{odd.refusal(f'give the same scores as {rest.file}')}. Score them apart.")
    return type(models[0])


def _check_taken(
    model: SavedModel, kind: type[SavedModel], flags: Sequence[str], overrides: Overrides
) -> None:
    """Refuses a flag or an override that the models do not take."""
    subject = (
        str(model.file)
        if isinstance(model, Bicubic)
        else f"{model.file} is a {model.card.style} model, which"
    )
    if unused := [flag for flag in flags if flag not in kind.flags]:
        offered = ", ".join(f"--{flag}" for flag in sorted(kind.flags))
        if {"hr", "lr", "scale"} & {*unused} and "images" in kind.flags:
            raise InputError(f"{model.refusal('enlarge images')}. Name a set to score it on with --images.")
        advice = f"It takes {offered}." if offered else _OTHER_DATA
        raise InputError(f"{subject} takes no --{unused[0]}. {advice}")
    for key in overrides:
        if under_any(key, ["metrics"]):
            raise InputError("is no override. Add or change a score with --metric.", key=key)
        if key not in kind.flags.values() and not (isinstance(model, kind) and model.takes_override(key)):
            if not isinstance(model, kind) and model.takes_override(key):
                raise InputError(f"{key} has no effect on scores of LR/HR pairs. Leave it out.")
            keys = ", ".join(
                dict.fromkeys(["data.val", *model.scored_with(), *filter(None, kind.flags.values())])
            )
            raise InputError(
                f"{model.file} says itself which network it holds. Leave out {key}. "
                f"For scoring it takes {keys}."
            )


def _common_scale(models: Sequence[Any], asked: int | None) -> int:
    for model in models:
        if model.scale != models[0].scale:
            raise InputError(
                f"{model.file} enlarges {model.scale} times and {models[0].file} {models[0].scale}. "
                "Score them apart."
            )
        if asked not in (None, model.scale):
            raise InputError(f"{model.file} enlarges {model.scale} times, not {asked}. Leave out --scale.")
    if (scale := models[0].scale if models else asked) is None:
        raise InputError("bicubic needs a --scale")
    return int(scale)


def _own_sets(model: SavedModel, kind: type[SavedModel], overrides: Overrides) -> list[EvalSet]:
    flags = "--images" if "images" in kind.flags else "--hr, --lr or both"
    if not model.run_values:
        raise InputError(f"name the images with {flags}. Only a run's folder knows its own.")
    if not isinstance(model, kind):
        raise InputError(f"name the images with {flags}. The sets of {model.file} are for its style alone.")
    changes = [(key, value, f"override of {key}") for key, value in overrides.items()]
    values = override(Document(model.run_values, {}), changes).values
    if sets := model.own_sets(values) + model.test_sets(values):
        return sets
    advice = f"Name the images with {flags}." if kind.flags else "Give its style an `evaluate`."
    raise InputError(f"the run of {model.file} has no validation set. {advice}")


def _check_same_images(model: SavedModel, validator: Validator) -> None:
    recorded = model.card.facts.get("validation_sets", {}).values()
    if recorded and validator.fingerprint not in recorded:
        flag = "--hr" if isinstance(model, Upscaling | FolderUpscaler) else "--images"
        raise InputError(
            f"{model.file} was validated on other images than its run's set has now, so the scores would not "
            f"be the run's. Put the images back, or name the folder with {flag} (in `compare`, --set) "
            "to score it as it is."
        )
