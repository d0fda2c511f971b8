"""Rehearsing stages before those that they start from have trained, on the weights of a rehearsal."""

import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch

from raysr.config.stages import Stage, StageFile
from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.launch.preflight import DeviceFor, Findings, Tried, trial_options, tried_as
from raysr.launch.stages import as_trained
from raysr.records.result import RunRecord
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import Params, Plan, representative_trials
from raysr.sweep.schedulers import checked_plan
from raysr.system.notices import forwarding_logs
from raysr.training.checkpoint.files import delete_checkpoints
from raysr.training.device.precision import configured_device
from raysr.training.device.world import World
from raysr.training.options import RunOptions
from raysr.training.rehearsal import Rehearsal, rehearse
from raysr.training.setup import TrialSetup
from raysr.training.trial import describe_failure

log = logging.getLogger(__name__)

Winners = dict[str, StageFile]
"""One way in which the stages so far can end: each as the file of its winning trial."""
TryStage = Callable[[Stage, StageFile, Plan, StoredPath], Iterable[str]]
"""Calls `rehearse_in_full` for each trial of the plan with this scratch folder, and gives lines to print."""


def rehearse_ahead(whole: Experiment, device_for: DeviceFor, finished: Winners, sweep: bool) -> Tried:
    """Rehearses each stage that has yet to train."""
    tried: Tried = {}

    def try_stage(stage: Stage, file: StageFile, plan: Plan, scratch: StoredPath) -> Iterable[str]:
        experiment = whole.experiment_of(file)
        with experiment.locating_errors():
            device = device_for(experiment)
        for trial, params in plan.items():
            rehearsal = rehearse_in_full(experiment, trial, params, device, scratch)
            key = tried_as(trial, experiment.for_trial(params))
            tried[key] = Findings(rehearsal.style.all_facts, rehearsal.choices)
            del rehearsal  # so that two trials' networks need not fit at once
        return ()

    list(try_stages(whole, finished, try_stage, sweep=sweep))
    return tried


def rehearse_in_full(
    experiment: Experiment, name: str, params: Params, device: torch.device, scratch: StoredPath
) -> Rehearsal:
    """One trial, in this process alone. It saves in its own folder under `scratch`."""
    trial, folder = experiment.for_trial(params), experiment.run_folder
    config, options = trial.config, trial_options(RunRecord.find(folder), folder, RunOptions())
    with (
        _explaining(name, params),
        trial.locating_errors(),
        configured_device(device, config.train.deterministic),
    ):
        setup = TrialSetup.load(trial, World(device, alone=True), folder / name)
        # One process does the work of all the workers, so its micro-batches must be as small as theirs.
        shares = config.train.accumulate * config.resources.workers
        alone = trial.for_trial({"resources.workers": 1, "train.accumulate": shares})
        setup.experiment = alone.in_steps(setup.steps_per_epoch)
        return rehearse(setup, options, scratch / name)


@contextmanager
def _explaining(trial: str, params: Params) -> Iterator[None]:
    which = f"\nThat is trial {trial}, with {redact_values(params)}." if params else ""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}{which}") from error
    except Exception as error:
        failure = describe_failure(error)
        raise RunError(f"the trial step failed: {failure.message}{which}\n\n{failure.traceback}") from error


def try_stages(whole: Experiment, finished: Winners, try_stage: TryStage, *, sweep: bool) -> Iterator[str]:
    """Tries each stage that is not finished, and gives the lines of its first try.

    Any trial can win a sweep, so later stages are also tried after each other kind of winner.
    """
    outcomes = [finished]
    with tempfile.TemporaryDirectory(prefix="raysr-") as scratch:
        for stage in (stage for stage in whole.stages.values() if stage.name not in finished):
            won: dict[tuple[int, ...], list[StageFile]] = {}
            with whole.naming_stage(stage.name), _hiding(scratch, whole, stage):
                for earlier in outcomes:
                    if (start := _start(stage, earlier)) in won:
                        continue
                    file, folder = whole.compose(stage, earlier), StoredPath(scratch) / f"{len(won)}"
                    experiment, folder = whole.experiment_of(file), folder / (stage.name or whole.name)
                    plan = representative_trials(checked_plan(experiment, sweep=sweep))
                    if won:  # its other kinds of trial have been tried already
                        plan = dict([next(iter(plan.items()))])
                        list(try_stage(stage, file, plan, folder))
                    else:
                        yield from try_stage(stage, file, plan, folder)
                    if sweep and experiment.config.tune and experiment.config.tune.keep_checkpoints == 0:
                        for trial in plan:  # a network that only a checkpoint holds is lost with that
                            delete_checkpoints(folder / trial)
                    won[start] = [as_trained(file.won_by(plan[trial], folder / trial)) for trial in plan]
            others = won[_start(stage, outcomes[0])][1:]
            branches = [outcomes[0] | {stage.name: other} for other in others]
            outcomes = [each | {stage.name: won[_start(stage, each)][0]} for each in outcomes] + branches


def _start(stage: Stage, earlier: Winners) -> tuple[int, ...]:
    """Equal where the stage starts from the same winners."""
    return tuple(id(earlier[name]) for name in stage.needs)


@contextmanager
def _hiding(scratch: str, whole: Experiment, stage: Stage) -> Iterator[None]:
    """Drops the notes about stand-ins, and lets an error name the run's own files in their place."""
    notes: list[str] = []
    try:
        with forwarding_logs(notes.append, forget=True):
            yield
    except InputError as error:
        message = re.sub(rf"{re.escape(scratch)}/\d+", lambda _: str(whole.run_folder), str(error))
        if message == str(error):
            raise
        if stage.source and f"{whole.run_folder / stage.source}" in message:
            message += (
                f"\nThat is what '{stage.source}' would leave. To start this network otherwise, give it "
                "`weights` in this stage: a file, or null."
            )
            if not stage.best_of and whole.experiments[stage.source].has_sweep:
                message += (
                    f" To go on with all the winner's settings, give this stage `best_of: {stage.source}` "
                    f"and `start_from: {stage.source}`."
                )
        raise InputError(message) from None
    finally:
        for note in notes:
            if scratch not in note:
                log.warning("%s%s", f"stage '{stage.name}': " if stage.name else "", note)
