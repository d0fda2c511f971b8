"""`raysr check`: all that a run would try before it trains, and its rehearsals in full. Writes nothing."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from raysr.config.staged_file import StageFile
from raysr.config.stages import Stage
from raysr.errors import InputError, under_key
from raysr.experiment.load import Experiment
from raysr.launch.backends.local import LocalBackend
from raysr.launch.command import Command
from raysr.launch.estimate import Cost, describe_cost, kind_of
from raysr.launch.full_rehearsal import rehearse_in_full
from raysr.launch.held_out_sets import check_test_sets, try_test_sets
from raysr.launch.opening.folder import ChangedFile, Opening, has_learned, new_record
from raysr.launch.preflight import Preparation, prepare
from raysr.launch.stages import StageFolders
from raysr.launch.stand_ins import try_stages
from raysr.models.load import default_device
from raysr.records.folder import RunFolder
from raysr.records.result import RunRecord
from raysr.storage.destinations import check_writable
from raysr.storage.paths import StoredPath, near
from raysr.sweep.plan import Plan
from raysr.sweep.schedulers import checked_plan
from raysr.tracking.store import sqlite_file
from raysr.training.options import RunOptions
from raysr.training.rehearsal import Rehearsal
from raysr.training.trial import parameter_counts

log = logging.getLogger(__name__)


def check_experiment(
    experiment: Experiment, *, networks: bool = False, accept_changes: bool = False
) -> Iterator[str]:
    """Lines that describe what would run, each as soon as it is known. `networks` adds their layers."""
    experiment.check_variables("output")
    with experiment.locating_errors(), under_key("output"):
        check_writable(experiment.run_folder, folder=True)
    command = Command(experiment, LocalBackend(), RunOptions(accept_changes=accept_changes), listeners=())
    whole = command.experiment  # under the defaults that a stored run began with
    folders = StageFolders(command)
    if any(map(_began_without_its_sweep, whole.each_stage)):
        log.warning("%s began with `raysr train`, so `raysr tune` would be refused.", near(whole.run_folder))
        command.options = replace(command.options, sweep=False)
    try:
        finished, anew = folders.finished(), False
    except InputError as error:
        if accept_changes:
            raise
        log.warning("The stored run would not continue with this file: %s", error)
        finished, anew = {}, True

    def try_stage(stage: Stage, file: StageFile, plan: Plan, scratch: StoredPath) -> Iterator[str]:
        if stage.name:
            yield " ".join([f"stage '{stage.name}':", *file.notes])
        for line in _check(folders.command_for(stage, file), plan, scratch, networks, anew):
            yield f"  {line}" if stage.name else line

    for stage in (stage for stage in whole.stages.values() if stage.name in finished):
        with whole.naming_stage(stage.name):
            ended = folders.command_for(stage, whole.compose(stage, finished))
            check_test_sets(ended, _prepare(ended, finished=True).sweep)
        yield f"stage '{stage.name}': It has finished."
    yield from try_stages(whole, finished, try_stage, sweep=command.options.sweep)


def _began_without_its_sweep(experiment: Experiment) -> bool:
    record = RunRecord.find(experiment.run_folder) if experiment.has_sweep else None
    return record is not None and record.kind == "single" and has_learned(record, experiment.run_folder)


def _prepare(command: Command, *, finished: bool = False, anew: bool = False) -> Preparation:
    """With `anew`, as if the run folder were empty."""
    experiment = command.experiment
    with experiment.locating_errors():
        plan = checked_plan(experiment, sweep=command.sweep)
        if anew:
            record = new_record(experiment, "sweep" if command.sweep else "single", plan)
            opening = Opening(record, plan, resume_from=None, changed=False)
        else:
            opening = command.open_record(plan, finished=finished)
        return prepare(command, opening, finished=finished, rehearsing=False)


def _continuation(command: Command) -> tuple[Preparation, str]:
    """The run as it would go on, and words on what is left of a stored one.

    A file that differs from the stored run's only draws a note, since it may be meant for another `name`.
    """
    try:
        ready = _prepare(command)
    except ChangedFile as changed:
        folder = near(command.experiment.run_folder)
        try:
            ready = _prepare(replace(command, options=replace(command.options, accept_changes=True)))
        except InputError as error:
            log.warning("%s cannot continue with this file, which needs a new `name`: %s", folder, error)
            return _prepare(command, anew=True), ""
        log.warning("%s continues with this file only under --accept-changes:%s", folder, changed.listing)
        return ready, f"; {len(ready.sweep.remaining)} left to run, with --accept-changes"
    stored = RunFolder(command.experiment.run_folder).has_record
    return ready, f"; {len(ready.sweep.remaining)} left to run" if stored else ""


def _check(command: Command, plan: Plan, scratch: StoredPath, networks: bool, anew: bool) -> Iterator[str]:
    experiment, device = command.experiment, default_device()
    config, uri = experiment.config, command.tracking_uri()
    if uri and (store := sqlite_file(uri)):
        with experiment.locating_errors(), under_key("tracking.uri"):
            check_writable(StoredPath(str(store.parent)), folder=True)
    yield f"{config.name}: style {config.style}, to be written to {experiment.run_folder}"
    yield f"tracking: {'on' if uri else 'off'}"
    ready, note = (_prepare(command, anew=True), "") if anew else _continuation(command)
    sweep = ready.sweep
    costs: dict[str, Cost] = {}
    for trial, params in plan.items():
        rehearsal = rehearse_in_full(experiment, trial, params, device, scratch)
        try_test_sets(experiment.for_trial(params), rehearsal.style, from_stage=command.starts_from_stage)
        if not costs:
            yield from _describe(rehearsal, networks)
        costs[kind_of(params)] = Cost.of(rehearsal)
        del rehearsal  # so that two trials' networks need not fit at once
    if not command.sweep:
        yield from (f"rates: {sentence}" for found in ready.tried.values() for sentence in found.rates)
    yield f"tried on {device.type}: training and validation"
    if names := ", ".join(config.test_sets()):
        yield f"test: {names}; tried, and scored once on the weights that each finished trial gives"
    if command.sweep:
        count, seeds = sweep.record.planned_trials, sweep.tune.seeds
        repeats = f" ({count // seeds} settings x {seeds} seeds)" if seeds > 1 else ""
        yield f"sweep: {count} trials{repeats}, judged by {' and '.join(config.objectives())}{note}"
        if sweep.remaining:
            yield from describe_cost(sweep, costs, device)


def _describe(rehearsal: Rehearsal, networks: bool) -> Iterator[str]:
    style = rehearsal.style
    steps = style.config.train.total_steps
    epochs = steps / style.components.steps_per_epoch
    yield f"data: {rehearsal.samples:,} samples; {steps:,} steps are {epochs:,.1f} epochs"
    for name, count in parameter_counts(style).items():
        yield f"{name}: {count:,} parameters"
        if networks:
            yield from (f"  {line}" for line in repr(style.components.networks[name]).splitlines())
    yield from style.describe()
    if style.config.callbacks:
        yield f"callbacks: {', '.join(style.config.callbacks)}; built, but not called"
