"""A trial's model at step 0, rebuilt from the weights that it started from."""

import copy
import logging
import math
from typing import Any

from torch import nn

from raysr.errors import InputError
from raysr.models.score import score
from raysr.records.card import ModelCard
from raysr.records.folder import TrialFolder, parent_of
from raysr.records.result import RunRecord
from raysr.records.stages import StageStart
from raysr.records.trial import Summary
from raysr.storage.paths import StoredPath, near
from raysr.training.interface.saved_model import SavedModel
from raysr.weights.files import Weights, count_fitting, load_weights
from raysr.weights.layouts import fitted_to
from raysr.weights.reference import WeightsRef
from raysr.weights.selection import Wanted

log = logging.getLogger(__name__)

_SAME_SCORE = 1e-3  # another device rounds otherwise


def starting_model(model: SavedModel) -> SavedModel | None:
    """None if the model is no trial's, if some of it began at random, or if its start is no longer there."""
    trial = TrialFolder.holding(model.file)
    record = RunRecord.find(trial.run.path) if trial else None
    if trial is None or record is None:
        return None
    initial = next((each.initial for each in record.trials if each.id == trial.path.name), None)
    places = {name: _place_of(name, model.card, trial) for name in model.card.holds.values()}
    if not (initial and places and all(places.values())):
        return None
    start = copy.copy(model)
    start.module, start.run_values = copy.deepcopy(model.module), model.run_values
    try:
        for prefix, name in model.card.holds.items():
            held = _load(start.module.get_submodule(prefix.rstrip(".")), name, model.card, places[name])
        start.file = held.file
        _check_scores(start, initial)
    except InputError as error:
        log.warning(f"There is no row for step 0 of {near(trial.path)}: {error}")
        return None
    # What these weights have met is in their own card, and not in that of the model trained from them.
    theirs = held.card or ModelCard()
    facts = model.card.facts | {"validation_sets": theirs.facts.get("validation_sets", {})}
    start.card = model.card.changed(
        step=0, scores={}, facts=facts, metric=theirs.metric, seen_images=theirs.seen_images
    )
    return start


def _section_of(name: str, card: ModelCard) -> tuple[str, dict[str, Any]]:
    """The section that says what a network starts from, and its key."""
    groups = {key: each for key, each in card.config.items() if isinstance(each, dict)}  # as `generators`
    sections = {name: groups.get(name)} | {f"{key}.{name}": each.get(name) for key, each in groups.items()}
    found = ((key, each) for key, each in sections.items() if isinstance(each, dict) and "weights" in each)
    return next(found, ("train", card.config.get("train", {})))


def _place_of(name: str, card: ModelCard, trial: TrialFolder) -> StoredPath | None:
    key, section = _section_of(name, card)
    stage = StageStart.read(trial.run.path)
    if stage.source and f"{key}.weights" in stage.inherited:  # found anew, since the run may have moved
        source = parent_of(trial.run.path) / stage.source
        return source / trial.path.name if stage.each_from_itself else source
    return StoredPath(section["weights"]) if section.get("weights") else None


def _load(network: nn.Module, name: str, card: ModelCard, place: Any) -> Weights:
    key, kind = _section_of(name, card)[1].get("weights_key"), card.section_of(name).get("type", "")
    held, count = Weights.read(WeightsRef.find(place).holding(key or name)), count_fitting(network)
    state = held.state(key, Wanted(lambda state: count(fitted_to(kind, network, state)), name))
    load_weights(network, fitted_to(kind, network, state), strict=True, source=str(held.file))
    return held


def _check_scores(start: SavedModel, initial: Summary) -> None:
    """The file may have been replaced since, or its run may have gone on."""
    scored = next(score([start], start.own_sets(start.card.config)[:1], {}, {}, baseline=False))
    for metric in scored.directions:
        then, now = initial.get(f"{scored.name}/{metric}"), scored.reports[0][metric]
        if then is not None and not math.isclose(then, now, rel_tol=_SAME_SCORE, abs_tol=1e-6):
            raise InputError(
                f"{near(start.file)} has a {metric} of {now:.4f}, and the run began with {then:.4f}, "
                "so the weights have changed."
            )
