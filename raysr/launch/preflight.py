"""Refusing bad data, weights, checkpoints and styles before a run's folder is written."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from raysr.config.composition import flatten
from raysr.config.domains import signature
from raysr.data.seeding import CPU
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.opening.changes import Inputs, compare_inputs
from raysr.launch.opening.fingerprints import CodeFingerprint
from raysr.launch.opening.folder import Opening, has_learned
from raysr.records.folder import RunFolder, TrialFolder
from raysr.records.result import RunRecord
from raysr.records.scores import scored_alike
from raysr.storage.paths import StoredPath, near
from raysr.sweep.plan import Plan, representative_trials, scored_unlike
from raysr.sweep.state import Sweep
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.checkpoint.restorer import Restorer
from raysr.training.device.precision import configured_device, release_memory
from raysr.training.device.world import World
from raysr.training.fingerprints import ChangedInputs, DataFingerprint
from raysr.training.options import RunOptions, TrialOptions
from raysr.training.origins import needed_paths
from raysr.training.rate_request import rate_request
from raysr.training.rehearsal import rehearse
from raysr.training.setup import Choices, TrialSetup

if TYPE_CHECKING:
    from raysr.launch.command import Command

log = logging.getLogger(__name__)

DeviceFor = Callable[[Experiment], torch.device]
"""The device that a stage, or a file without stages, trains on."""


@dataclass(frozen=True)
class Findings:
    """What the one style that is built for a trial has shown."""

    facts: dict[str, Any]
    rehearsed: Choices | None
    fingerprint: DataFingerprint | None = None
    unfit_checkpoint: str | None = None
    """Why it cannot go on from its checkpoint. That matters only if it has steps left."""
    rates: Sequence[str] = ()
    """A sentence on each optimizer's steps to come. Empty where its checkpoint was not loaded."""


Tried = dict[str, Findings]
"""By `tried_as`."""


def tried_as(name: str, trial: Experiment) -> str:
    """Equal where one rehearsal holds for another. A stage is tried before its starting weights exist."""
    values = flatten(trial.values)
    return signature([name, {key: values[key] for key in values if not key.endswith(".weights")}])


@dataclass(frozen=True)
class Preparation:
    """All that a command needs to begin or continue a run. Nothing of it is written yet."""

    sweep: Sweep
    opening: Opening
    inputs: Inputs
    options: TrialOptions
    tried: Tried


@dataclass(frozen=True)
class _Request:
    """What is asked of the one style that is built for each trial."""

    options: TrialOptions
    rehearsing: Collection[str] = ()
    """The trials to rehearse, unless they have several workers, who must do that together."""
    restoring: bool = False
    """Whether to load the trial's own checkpoint."""
    comparing: bool = False
    """Whether to take the data's fingerprint. A trial whose files are gone is then left out."""


def prepare(
    command: "Command", opening: Opening, *, finished: bool = False, rehearsing: bool = True
) -> Preparation:
    """Builds each kind of trial once, unless it was tried ahead, and rehearses a single run on that build.

    A run that is known to be `finished` does not try its failed trials again.
    """
    experiment, run, record = command.experiment, command.options, opening.record
    folder = experiment.run_folder
    options = trial_options(record, folder, replace(run, resume_from=opening.resume_from))
    options = replace(options, given_rates=opening.given_rates)
    done = {trial.id for trial in record.included if trial.done and not run.accept_changes}
    # A sweep's workers rehearse side by side. Here all of them would wait, for one kind after another.
    to_rehearse = opening.plan.keys() - done if rehearsing and not finished and not command.sweep else ()
    # Callbacks from Python take no part, and need not be picklable for it.
    plain = replace(options, run=replace(options.run, callbacks={}))
    request = _Request(plain, to_rehearse, opening.changed or run.accept_changes)
    inputs, found = _compare(command, record, request)
    if inputs.changes:
        if not run.accept_changes:
            raise ChangedInputs(folder, inputs.changes)
        for change in inputs.changes:
            log.warning("Accepted for %s: %s", near(folder), change)
        if not finished:
            record.reopen_trials()
        opening = replace(opening, changed=True)
    sweep = Sweep(experiment, record, opening.plan)
    if finished:
        sweep.remaining, record.status = {}, "finished"
    kinds = _kinds(sweep.checked_ahead, RunFolder(folder))
    built = {trial: params for trial, params in sweep.remaining.items() if trial in kinds or trial in found}
    keys = {trial: tried_as(trial, experiment.for_trial(params)) for trial, params in built.items()}
    is_new = not RunFolder(folder).has_record and opening.resume_from is None
    if is_new and all(key in command.tried for key in keys.values()):
        found = {trial: command.tried[key] for trial, key in keys.items()}
    elif command.backend.has_data:
        found |= _inspect_each(command, {t: kinds[t] for t in kinds if t not in found}, request)
    remaining = {trial: found[trial] for trial in keys if trial in found}
    _check_findings(experiment, remaining)
    tried = {keys[trial]: each for trial, each in remaining.items()}
    return Preparation(sweep, opening, inputs, replace(options, code_edited=inputs.code.edited), tried)


def trial_options(record: RunRecord | None, folder: StoredPath, run: RunOptions) -> TrialOptions:
    cpu_precision = record.cpu_precision if record else None
    return TrialOptions(run, under_way=has_learned(record, folder), cpu_precision=cpu_precision)


def input_changes(command: "Command", record: RunRecord) -> list[str]:
    """A line for each file of code and each set that differs from what the run has learned with."""
    return _compare(command, record, _Request(TrialOptions()))[0].changes


def _compare(command: "Command", record: RunRecord, request: _Request) -> tuple[Inputs, dict[str, Findings]]:
    experiment, first = command.experiment, command.first_code.files
    found: dict[str, Findings] = {}

    def read(plan: Plan) -> dict[str, DataFingerprint]:
        found.update(_inspect_each(command, plan, replace(request, comparing=True)))
        return {trial: each.fingerprint for trial, each in found.items() if each.fingerprint}

    # The code as it was when the command began, since an edit does not reach what is imported.
    files = CodeFingerprint.of(experiment).files
    code = CodeFingerprint(files={name: first.get(name, files[name]) for name in files})
    return compare_inputs(experiment, record, code, read, accepting=command.options.accept_changes), found


def _kinds(remaining: Plan, folder: RunFolder) -> Plan:
    """A trial of each kind among those that have a checkpoint, and among those that have none."""
    begun = {trial: params for trial, params in remaining.items() if folder.trial(trial).checkpoint_steps()}
    new = {trial: params for trial, params in remaining.items() if trial not in begun}
    return representative_trials(begun) | representative_trials(new)


def _check_findings(experiment: Experiment, found: dict[str, Findings]) -> None:
    config, every = experiment.config, list(found.values())
    for trial, each in found.items():
        if each.unfit_checkpoint:
            raise InputError(each.unfit_checkpoint)
        compared = each is not every[0] and config.tune is not None and config.tune.same_scoring
        if compared and not scored_alike(every[0].facts, each.facts, config.objectives()):
            raise experiment.locate(scored_unlike(trial, every[0].facts, each.facts))


def _inspect_each(command: "Command", plan: Plan, request: _Request) -> dict[str, Findings]:
    experiment = command.experiment
    alone = (name for name in plan if experiment.for_trial(plan[name]).config.resources.workers == 1)
    request = replace(request, rehearsing=[name for name in alone if name in request.rehearsing])
    errand = partial(_errand, plan=plan, request=request)
    if command.backend.has_data and not request.rehearsing:
        return errand(experiment, lambda _: CPU)
    return command.backend.run_errand(command, errand)


def _errand(
    experiment: Experiment, device_for: DeviceFor, plan: Plan, request: _Request
) -> dict[str, Findings]:
    found = {}
    for name, params in plan.items():
        trial = experiment.for_trial(params)
        if request.comparing and not all(Path(path).exists() for _, path in needed_paths(trial.config)):
            continue
        with trial.locating_errors():
            device = device_for(trial) if name in request.rehearsing else CPU
            with configured_device(device, trial.config.train.deterministic):
                found[name] = _inspect(trial, name, device, request)
        release_memory(device)
    return found


def _inspect(trial: Experiment, name: str, device: torch.device, request: _Request) -> Findings:
    folder, rehearsing = trial.run_folder / name, name in request.rehearsing
    setup = TrialSetup.load(trial, World(device, alone=True), folder)
    try:
        style = rehearse(setup, request.options).style if rehearsing else setup.build()
    except Exception as error:
        if not rehearsing or isinstance(error, InputError):
            raise
        # The trial will meet this failure again, and then it is recorded.
        return _inspect(trial, name, CPU, replace(request, rehearsing=()))
    fingerprint = DataFingerprint.of(style, setup.data) if request.comparing else None
    unfit_checkpoint, step = None, None
    try:
        restorer = Restorer(Checkpointer(style), rate_request(trial, style, request.options))
        if not TrialFolder(folder).checkpoint_steps():
            resume_from = request.options.run.resume_from
            step = restorer.start_from(resume_from).step if resume_from else 0
        elif request.restoring:
            step = restorer.try_to_restore()
    except InputError as error:
        unfit_checkpoint = str(trial.locate(error))
    rates = [] if step is None else restorer.describe_rates(step)
    rehearsed = setup.choices if rehearsing else None
    return Findings(style.all_facts, rehearsed, fingerprint, unfit_checkpoint, rates)
