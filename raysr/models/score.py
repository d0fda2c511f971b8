"""Scoring saved models on sets, for `raysr eval` and `raysr compare`."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raysr.data.images.problems import rewording_skip_bad
from raysr.metrics.catalog import Direction
from raysr.models.bicubic import Bicubic
from raysr.models.cluster_scoring import ClusterScoring
from raysr.models.opening import OpenedSets, changes_the_images, open_sets
from raysr.models.pictures import Pictures
from raysr.networks.resemblance import warning_if_unlike
from raysr.networks.tiling import Network
from raysr.records.exposure import Exposure
from raysr.records.strict_json import as_strict_json
from raysr.system.long_tasks import with_progress
from raysr.system.mapping import Mapper
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import EvalSet, Overrides, SavedModel
from raysr.training.interface.validator import Validator

ScoreRow = dict[str, Any]
"""What `raysr eval --json` gives for one model on one set."""
_Reports = dict[tuple[Validator, SavedModel | None], dict[str, Any]]
"""Those that a cluster has made, for each model and with None for the baseline."""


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
    opened, scale = open_sets(models, sets, flags, overrides, for_pictures=pictures is not None)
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
    scoring: ClusterScoring,
    models: Sequence[SavedModel],
    opened: OpenedSets,
    scale: int | None,
    baseline: bool,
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
    return _validators_in(open_sets(models, **asked)[0])


def _validators_in(opened: OpenedSets) -> list[Validator]:
    return [validator for _, validators in opened for validator in validators]


def _network_of(model: SavedModel, scale: int | None) -> Network:
    return warning_if_unlike(model.module, str(model.file)) if scale else model.module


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
    counting = threading.Lock()

    def keep(index: int | None, image: str, output: Tensor, sample: Any) -> None:
        """The index is None for a baseline that is no model of the table."""
        with counting:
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
        if model is not None:
            return validator.report(_network_of(model, scale), partial(keep, index))
        is_pictured = kept is not None and index is not None and index < kept.models
        # Outputs that nobody keeps are not made for scores that are cached.
        return validator.report(None, partial(keep, index) if is_pictured else None)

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
    names = scored.reports[0].get("per_image", ()) if scored.pictures else ()
    scored.pictures = {
        name: scored.pictures[name] for name in names if name in scored.pictures
    } | scored.pictures
    return scored


def _exposure(
    model: SavedModel, validator: Validator, given: EvalSet, overrides: Overrides, *, is_first: bool
) -> Exposure | None:
    """Whether the model has met the set. One that is no files is known only as its run's own, by name."""
    # A style of the user's own scores each model on its own data, which any override may change.
    is_own = (is_first and not changes_the_images(overrides)) if model.flags else not overrides
    name = given.name if is_own and given.is_own and not given.is_test else ""
    return model.card.exposure(validator.fingerprint, validator.by_digest, name)
