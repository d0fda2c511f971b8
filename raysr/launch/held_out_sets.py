"""The sets of `data.test`: checked before step 1, and scored on weights files once training has ended.

No trial opens them, so they cannot change what is learned or decided.
"""

import logging
import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from raysr.config.composition import flatten, under_any
from raysr.config.domains import signature
from raysr.config.fields import sections_in
from raysr.config.marks import Mark
from raysr.config.user_code import references_in
from raysr.data.seeding import CPU
from raysr.data.sets import fingerprint
from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.launch.driver import Driver
from raysr.launch.full_rehearsal import rehearse_in_full
from raysr.launch.preflight import DeviceFor
from raysr.models.held_out_scores import open_test_set
from raysr.models.load import load_model
from raysr.networks.catalog import NetworkConfig
from raysr.records.card import ModelCard
from raysr.records.exposure import Exposure
from raysr.records.folder import TrialFolder
from raysr.records.reports import Scores
from raysr.records.result import HeldOutSet, RunRecord
from raysr.records.scores import ScoreKey
from raysr.records.trial import Summary, TrialRecord
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import Params, Plan, representative_trials
from raysr.sweep.state import Sweep
from raysr.training.device.precision import configured_device, release_memory, strict_fp32
from raysr.training.device.world import World
from raysr.training.interface.saved_model import SavedModel
from raysr.training.interface.style import Style
from raysr.training.setup import TrialSetup
from raysr.training.trial import describe_failure
from raysr.weights.reference import WeightsRef, card_if_any, with_starts_of

if TYPE_CHECKING:
    from raysr.launch.command import Command

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 120
"""After so long, the worker hands back the scores that it has, so that a kill does not lose them."""


class Checked(NamedTuple):
    """What the check of one test set has found."""

    fingerprint: str
    """Of its content. Empty where only the user's own style reads it."""
    exposure: Exposure | None


CheckedSets = dict[str, Checked]


# Before step 1


def check_test_sets(command: "Command", sweep: Sweep) -> CheckedSets:
    """Opens each set and holds it against the others. Ahead of any training, it also tries to score it."""
    experiment = command.experiment
    if not experiment.config.test_sets():
        return {}
    trials = sweep.remaining | {trial.id: trial.params for trial in sweep.record.included}
    failed = {trial.id for trial in sweep.record.trials if trial.status == "failed"}  # their values may clash
    failed |= {trial.id for trial in sweep.record.trials if trial.added and not trial.weights}  # or may yet
    plan = representative_trials({name: trials[name] for name in trials if name not in failed} or trials)
    # Stages that were rehearsed ahead have tried their sets then.
    rehearsing = bool(sweep.remaining) and not command.tried
    errand = partial(_check_errand, plan=plan, rehearsing=rehearsing, from_stage=command.starts_from_stage)
    if command.backend.has_data and not rehearsing:
        return errand(experiment, lambda _: CPU)
    return command.backend.run_errand(command, errand)


def _check_errand(
    experiment: Experiment, device_for: DeviceFor, plan: Plan, rehearsing: bool, from_stage: bool
) -> CheckedSets:
    checked: CheckedSets = {}
    for name, params in plan.items():
        trial, style = experiment.for_trial(params), None
        with tempfile.TemporaryDirectory(prefix="raysr-") as scratch, trial.locating_errors():
            device = device_for(trial)
            try:
                if rehearsing:
                    style = rehearse_in_full(experiment, name, params, device, StoredPath(scratch)).style
            except (InputError, RunError) as error:
                # The trial will meet a real failure itself, and a sweep's other trials can go on.
                log.warning("%s could not try to score `data.test`: %s", name, str(error).splitlines()[0])
            if style is not None:
                found = try_test_sets(trial, style, from_stage=from_stage)
            else:
                style = TrialSetup.load(trial, World(CPU, alone=True), trial.run_folder / name).build()
                found = _open_sets(style, from_stage)
        checked = found | checked
        del style
        release_memory(device)
    return checked


def try_test_sets(trial: Experiment, style: Style[Any], *, from_stage: bool) -> CheckedSets:
    """For the style of `rehearse_in_full`, whose saved weights are scored briefly on each set."""
    with trial.locating_errors():
        checked = _open_sets(style, from_stage)
        if checked:
            model = _load(
                trial, TrialFolder(style.components.folder).weights("last"), style.components.device
            )
            for name, section in trial.config.test_sets().items():
                validator = open_test_set(model, name, section, trial.config.metrics)
                with torch.no_grad(), strict_fp32(), validator.explaining_memory():
                    validator.evaluate(model.module, brief=True)
    return checked


def _open_sets(style: Style[Any], from_stage: bool) -> CheckedSets:
    """A stage answers for what the stage before it has seen. Other starting weights only mark the scores."""
    checked = {}
    for name in style.config.test_sets():
        opened, exposure = style.open_test_set(name), None
        content, images = getattr(opened, "fingerprint", ""), getattr(opened, "by_digest", {})
        for key, card in _starting_cards(style):
            if found := card.exposure(content, images):
                problem = f"has images that the weights of `{key}` were {found} on"
                if from_stage:
                    advice = "Remove them from this set, or from the earlier stage's."
                    raise InputError(f"{problem}. {advice}", key=f"data.test.{name}")
                log.warning("data.test.%s %s, so its scores are marked.", name, problem)
                exposure = "trained" if exposure == "trained" else found
        checked[name] = Checked(content, exposure)
    return checked


def _starting_cards(style: Style[Any]) -> Iterator[tuple[str, ModelCard]]:
    """Those of the starting weights that raysr wrote, as far as they are still there."""
    sections = sections_in(style.config)
    places = {key: each.weights for key, each in sections if isinstance(each, NetworkConfig)}
    for key, place in (places | {"train": style.config.train.weights}).items():
        if place and not place.startswith(("http://", "https://")):
            with suppress(InputError):
                with with_starts_of(TrialFolder(style.components.folder).run.path):
                    file = WeightsRef.starting(StoredPath(place)).file
                if file.name.endswith(".safetensors"):
                    yield key, card_if_any(file)


def _load(trial: Experiment, file: StoredPath, device: torch.device) -> SavedModel:
    """The code that the file names is the user's own, and has run already."""
    trusted = references_in([trial.document.values, trial.values])
    return load_model(file.uri, trusted, detect=False, device=device)


# After the last step


@dataclass
class _Job:
    trial: str
    params: Params
    weights: str
    """Relative to the run folder."""
    sets: dict[str, str]
    """Those that it lacks, each with its entry for `TrialRecord.tested`."""


@dataclass
class _Outcome:
    scores: dict[str, Scores] = field(default_factory=dict)
    """By set, and then by metric."""
    sets: dict[str, HeldOutSet] = field(default_factory=dict)
    """Those for which this was the first job."""
    error: str | None = None


def forget_outdated(driver: Driver, checked: CheckedSets) -> None:
    """Drops the scores of sets that have changed or gone, and of trials that will give other weights."""
    sweep, record = driver.sweep, driver.sweep.record
    if not record.test_sets:
        return
    for trial in (trial for trial in record.trials if trial.tested):
        wanted = {} if trial.id in sweep.remaining else _wanted(sweep, trial, checked)
        trial.tested = {name: each for name, each in trial.tested.items() if wanted.get(name) == each}
        trial.test = {
            key: each for key, each in trial.test.items() if ScoreKey.parse(key).set in trial.tested
        }
    held = {name for trial in record.trials for name in trial.tested}
    record.test_sets = {name: each for name, each in record.test_sets.items() if name in held}
    driver.save()


def score_test_sets(command: "Command", driver: Driver, checked: CheckedSets) -> list[str]:
    """Scores what lacks a score, the best trial first. Gives a line for each trial that could not be."""
    sweep, record = driver.sweep, driver.sweep.record
    if not checked or sweep.error or command.stop:
        return []
    driver.save()  # which also settles the best trial
    jobs, failures = _jobs(sweep, checked), list[str]()
    if jobs:
        log.info("Scoring %d trial(s) on the test set(s) %s.", len(jobs), ", ".join(checked))
    while jobs and not command.stop:
        errand = partial(_score_errand, jobs=jobs, described=set(record.test_sets))
        try:
            outcomes = command.backend.run_errand(command, errand)
        except (InputError, RunError) as error:
            return [*failures, str(error)]
        for job, outcome in zip(jobs, outcomes, strict=False):
            _record(record, sweep.trials[job.trial], job, outcome, checked)
            if outcome.error:
                failures.append(f"{job.trial}: {outcome.error}")
        jobs = jobs[len(outcomes) :]
        driver.save()
    return failures


def _jobs(sweep: Sweep, checked: CheckedSets) -> list[_Job]:
    record, jobs = sweep.record, []
    for trial in sorted(record.ranking(), key=lambda trial: trial.id != record.best_trial):
        weights = record.shipped_weights(trial)
        counts = trial.ran_in_full or (trial.done and trial.id == record.best_trial)
        if weights and counts and not trial.excluded:
            wanted = _wanted(sweep, trial, checked)
            if lacking := {name: each for name, each in wanted.items() if trial.tested.get(name) != each}:
                jobs.append(_Job(trial.id, record.shipped_params(trial), weights, lacking))
    return jobs


def _wanted(sweep: Sweep, trial: TrialRecord, checked: CheckedSets) -> dict[str, str]:
    """For each set, a hash of all that the trial's scores on it depend on."""
    record, config, values = sweep.record, sweep.experiment.config, flatten(sweep.experiment.values)
    scoring = config.marked(Mark.SCORING)
    rules = {k: values[k] for k in values if under_any(k, scoring) and not under_any(k, ["data.val"])}
    weights = [record.shipped_weights(trial), record.shipped_step(trial), record.best_score(trial)]
    sections = config.test_sets()
    return {
        name: fingerprint(signature([sections.get(name), each.fingerprint, rules, weights]))
        for name, each in checked.items()
    }


def _record(
    record: RunRecord, trial: TrialRecord, job: _Job, outcome: _Outcome, checked: CheckedSets
) -> None:
    for name, described in outcome.sets.items():
        record.test_sets[name] = described.model_copy(update={"exposure": checked[name].exposure})
    for name, scores in outcome.scores.items():
        others = {key: each for key, each in trial.test.items() if ScoreKey.parse(key).set != name}
        trial.test = others | {str(ScoreKey(name, metric)): each for metric, each in scores.items()}
        trial.tested[name] = job.sets[name]


def _score_errand(
    experiment: Experiment, device_for: DeviceFor, jobs: list[_Job], described: set[str]
) -> list[_Outcome]:
    """The outcomes of the first jobs. The sets that are not `described` yet also get their baseline."""
    outcomes, deadline = list[_Outcome](), time.monotonic() + SECONDS_BETWEEN_SAVES
    for job in jobs:
        trial = experiment.for_trial(job.params)
        outcomes.append(outcome := _Outcome())
        device = device_for(trial)
        try:
            with configured_device(device, trial.config.train.deterministic):
                _score(trial, job, device, described, outcome)
        except Exception as error:  # the other trials' weights may be sound
            failure = describe_failure(error)
            outcome.error = str(trial.locate(InputError(failure.message, failure.key)))
        described = described | outcome.sets.keys()
        release_memory(device)
        if time.monotonic() >= deadline:
            break
    return outcomes


@torch.no_grad()
@strict_fp32()
def _score(
    trial: Experiment, job: _Job, device: torch.device, described: set[str], outcome: _Outcome
) -> None:
    model, sections = _load(trial, trial.run_folder / job.weights, device), trial.config.test_sets()
    for name in (name for name in job.sets if name in sections):
        validator = open_test_set(model, name, sections[name], trial.config.metrics)
        with validator.explaining_memory():
            scores = validator.evaluate(model.module)
            if name not in described:
                baseline: Summary = {**validator.baseline()}
                outcome.sets[name] = HeldOutSet(modes=validator.directions, baseline=baseline)
        outcome.scores[name] = scores
        _warn_if_same(name, scores, model.card)


def _warn_if_same(name: str, scores: Scores, card: ModelCard) -> None:
    """Only the scores can tell that a style of the user's own has ignored the keys of a test set."""
    deciding = ScoreKey.parse(card.metric or "").set
    validated = [card.scores.get(str(ScoreKey(deciding, metric)), math.nan) for metric in scores]
    if not card.facts.get("validation_sets") and validated == list(scores.values()):
        log.warning(
            "The scores on the test set '%s' equal those of validation. Check that it is other data.", name
        )
