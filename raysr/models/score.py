"""Scoring saved models on sets, for `raysr eval` and `raysr compare`."""

import itertools
import sys
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysr.config.composition import override, under_any
from raysr.config.reader import Document
from raysr.config.user_code import references_in
from raysr.data.images.problems import rewording_skip_bad
from raysr.errors import InputError, RunError
from raysr.metrics.catalog import Direction
from raysr.models.bicubic import Bicubic
from raysr.models.cluster_scoring import ClusterScoring
from raysr.models.metric_specs import chosen_metrics
from raysr.networks.resemblance import warning_if_unlike
from raysr.networks.tiling import Network
from raysr.records.exposure import Exposure
from raysr.records.strict_json import as_strict_json
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE, find_style
from raysr.system.long_tasks import with_progress
from raysr.system.mapping import Mapper
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import EvalSet, FolderUpscaler, Overrides, SavedModel, Upscaling
from raysr.training.interface.validator import Validator

ScoreRow = dict[str, Any]
"""What `raysr eval --json` gives for one model on one set."""
_Opened = list[tuple[EvalSet, list[Validator]]]
"""Each set, with a validator for each model."""
_Reports = dict[tuple[Validator, SavedModel | None], dict[str, Any]]
"""Those that a cluster has made, for each model and with None for the baseline."""

_FOLDERS = ("hr", "lr", "images", "gallery")
_CHANGE_THE_IMAGES = ("data", "scoring.samples")
_OTHER_DATA = (
    "To score it on other data, add KEY=VALUE after it, or in `compare` --set '{name: NAME, KEY: VALUE}'."
)


class Pictures:
    """An image's input, ground truth and outputs, HWC in 8 bits. They wait on disk until they are used."""

    def __init__(self, folder: Path, models: int) -> None:
        self._stem, self._models = folder / uuid.uuid4().hex, models

    def store(self, key: str | int, image: Tensor) -> None:
        """`key` is `lr`, `hr` or a model's index."""
        levels = image.float().nan_to_num().clamp(0, 1).mul(255).round().byte()
        try:
            np.save(self._file(key), levels.permute(1, 2, 0).contiguous().cpu().numpy())
        except OSError as error:
            raise RunError(
                f"could not keep the outputs in {self._stem.parent}: {error}. Set TMPDIR to a larger disk."
            ) from error

    def _file(self, key: str | int) -> Path:
        return self._stem.with_suffix(f".{key}.npy")

    def _read(self, key: str | int) -> np.ndarray:
        return np.load(self._file(key), mmap_mode="r")

    @property
    def lr(self) -> np.ndarray:
        return self._read("lr")

    @property
    def hr(self) -> np.ndarray | None:
        return self._read("hr") if self._file("hr").exists() else None

    @property
    def outputs(self) -> list[np.ndarray]:
        return [self._read(index) for index in range(self._models)]


class _Kept(NamedTuple):
    """Where outputs are kept, and of how many of the first models."""

    folder: Path
    models: int


@dataclass
class ScoredSet:
    name: str
    directions: dict[str, Direction]
    """Of the scores that all the models have."""
    reports: list[ScoreRow] = field(default_factory=list)
    pictures: dict[str, Pictures] = field(default_factory=dict)
    """By the image's name. Empty unless they were asked for."""
    sheets: list[list[Tensor]] = field(default_factory=list)
    """In their place, for each model that is not scored image by image, the pictures of its validation."""
    is_test: bool = False
    """Whether it is a set of the run's `data.test`."""
    ceilings: dict[str, float] = field(default_factory=dict)
    """By metric, the most that one image counts for in the mean."""

    @property
    def heading(self) -> ScoreRow:
        return {"set": self.name, "test": True} if self.is_test else {"set": self.name}


def evaluate_models(
    models: Sequence[SavedModel],
    flags: Mapping[str, Any],
    overrides: Overrides,
    cluster: Mapper | None = None,
) -> list[list[ScoreRow]]:
    """`raysr eval`: a row for each model, on the set that the flags name or else on each of the run's own."""
    named = {key: flags[key] for key in ("hr", "lr", "images") if flags.get(key) is not None}
    tables = score(models, [EvalSet(flags=named)] if named else [], flags, overrides, cluster=cluster)
    return [[row if named else each.heading | row for row in each.reports] for each in tables]


def as_json_value(tables: Sequence[Sequence[ScoreRow]]) -> Any:
    """What `--json` prints: the one row, or a list of them."""
    rows = [row for table in tables for row in table]
    return as_strict_json(rows if len(rows) > 1 else rows[0])


def score(
    models: Sequence[SavedModel],
    sets: Sequence[EvalSet],
    flags: Mapping[str, Any],
    overrides: Overrides,
    *,
    baseline: bool = True,
    pictures: Path | None = None,
    pictured: int | None = None,
    cluster: Mapper | None = None,
    on_opened: Callable[[EvalSet, Validator], None] = lambda given, validator: None,
) -> Iterator[ScoredSet]:
    """Opens every set and metric at once. The models run as each set's scores are asked for.

    Without `sets`, they are the first model's own. A flag that is None was not given. The outputs of the
    first `pictured` models, or of all, are kept in the folder `pictures`. On a `cluster`, all sets are scored
    at once, and no output is kept.
    """
    opened, scale = _open_sets(models, sets, flags, overrides, for_pictures=pictures is not None)
    for given, validators in opened:
        on_opened(given, validators[0])
    kept = _Kept(pictures, pictured or len(models)) if pictures else None
    known: _Reports = {}
    if cluster is not None:
        assert pictures is None
        reopen = partial(_reopen, sets=sets, flags=flags, overrides=overrides)
        scoring = ClusterScoring(cluster, models, _validators_in(opened), reopen, (sets, flags, overrides))
        known = _reports_from(scoring, models, opened, scale, baseline)
    return (
        _score_set(given, models, each, scale, baseline, kept, known, overrides) for given, each in opened
    )


def _reports_from(
    scoring: ClusterScoring, models: Sequence[SavedModel], opened: _Opened, scale: int | None, baseline: bool
) -> _Reports:
    networks: dict[tuple[Validator, SavedModel | None], Network | None] = {}
    for _, validators in opened:
        for model, validator in zip(models, validators, strict=True):
            if baseline or isinstance(model, Bicubic):
                networks[validator, None] = None
            if not isinstance(model, Bicubic):
                networks[validator, model] = _network_of(model, scale)
    reports = scoring.reports([(validator, network) for (validator, _), network in networks.items()])
    return dict(zip(networks, reports, strict=True))


def _reopen(models: Sequence[SavedModel], **asked: Any) -> list[Validator]:
    return _validators_in(_open_sets(models, **asked)[0])


def _validators_in(opened: _Opened) -> list[Validator]:
    return [validator for _, validators in opened for validator in validators]


def _network_of(model: SavedModel, scale: int | None) -> Network:
    return warning_if_unlike(model.module, str(model.file)) if scale else model.module


def _open_sets(
    models: Sequence[SavedModel],
    sets: Sequence[EvalSet],
    flags: Mapping[str, Any],
    overrides: Overrides,
    *,
    for_pictures: bool = False,
) -> tuple[_Opened, int | None]:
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
            if (
                given.is_own
                and not given.is_test
                and not any(key.startswith(_CHANGE_THE_IMAGES) for key in overrides)
            ):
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


@torch.no_grad()
@strict_fp32()
@rewording_skip_bad("move them elsewhere")
def _score_set(
    given: EvalSet,
    models: Sequence[SavedModel],
    validators: Sequence[Validator],
    scale: int | None,
    baseline: bool,
    kept: _Kept | None,
    known: _Reports,
    overrides: Overrides,
) -> ScoredSet:
    name = given.name
    shared = {
        key: way
        for key, way in validators[0].directions.items()
        if all(key in v.directions for v in validators)
    }
    scored = ScoredSet(name, shared, is_test=given.is_test)
    scored.ceilings = {metric.name: metric.ceiling for metric in validators[0].scorers}
    progress = with_progress(itertools.count(), f"Scoring {name}".rstrip())

    def keep(index: int | None, image: str, output: Tensor, sample: Any) -> None:
        """The index is None for a baseline that is no model of the table."""
        next(progress)
        if kept is None or index is None or index >= kept.models:
            return
        if image not in scored.pictures:
            scored.pictures[image] = Pictures(kept.folder, kept.models)
            scored.pictures[image].store("lr", sample.lr)
            if validators[0].has_reference:
                scored.pictures[image].store("hr", sample.hr)
        scored.pictures[image].store(index, output)

    def report(validator: Validator, model: SavedModel | None, index: int | None) -> dict[str, Any]:
        if (validator, model) in known:
            return known[validator, model]
        return validator.report(None if model is None else _network_of(model, scale), partial(keep, index))

    bicubic = next((index for index, model in enumerate(models) if isinstance(model, Bicubic)), None)
    baselines = {
        each: report(each, None, bicubic) if baseline or bicubic is not None else {}
        for each in dict.fromkeys(validators)
    }
    for index, (model, validator) in enumerate(zip(models, validators, strict=True)):
        row: ScoreRow = {"model": str(model.file), **({"scale": scale} if scale else {})}
        row["protocol"] = validator.protocol
        if validator.added:
            row["metrics"] = {each.name: each.settings for each in validator.added}
        if isinstance(model, Bicubic):
            row |= baselines[validator]
        else:
            with validator.explaining_memory():
                row |= report(validator, model, index)
            row["baseline"] = {
                key: mean for key, mean in baselines[validator].items() if isinstance(mean, float)
            }
            if found := _exposure(model, validator, given, overrides, is_first=not index):
                row["exposure"] = found
        scored.reports.append(row)
        if not scale:
            is_shown = kept is not None and index < kept.models
            scored.sheets.append(list(validator.pictures(model.module, 0).values()) if is_shown else [])
    return scored


def _exposure(
    model: SavedModel, validator: Validator, given: EvalSet, overrides: Overrides, *, is_first: bool
) -> Exposure | None:
    """Whether the model has met the set. One that is no files is known only as its run's own, by name."""
    if model.flags:
        is_own = is_first and not any(key.startswith(_CHANGE_THE_IMAGES) for key in overrides)
    else:  # a style of the user's own scores each model on its own data, which any override may change
        is_own = not overrides
    name = given.name if is_own and given.is_own and not given.is_test else ""
    return model.card.exposure(validator.fingerprint, validator.by_digest, name)
