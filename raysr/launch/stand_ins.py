"""Rehearsing stages before those that they start from have trained, on the weights of a rehearsal."""

import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from raysr.config.paired_sweeps import SweptPoints
from raysr.config.staged_file import EndedTrial, StageFile
from raysr.config.stages import Stage
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.full_rehearsal import rehearse_in_full
from raysr.launch.held_out_sets import try_test_sets
from raysr.launch.preflight import DeviceFor, Findings, Tried, tried_as
from raysr.launch.stages import as_trained
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import Plan, representative_trials
from raysr.sweep.schedulers import checked_plan
from raysr.system.notices import forwarding_logs
from raysr.training.checkpoint.files import delete_checkpoints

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
            own = experiment.for_trial(params)
            try_test_sets(own, rehearsal.style, from_stage=bool(file.inherited))
            tried[tried_as(trial, own)] = Findings(rehearsal.style.all_facts, rehearsal.choices)
            del rehearsal  # so that two trials' networks need not fit at once
        return ()

    list(try_stages(whole, finished, try_stage, sweep=sweep))
    return tried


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
                    whole_plan = checked_plan(experiment, sweep=sweep)
                    plan = representative_trials(whole_plan)
                    if won:  # its other kinds of trial have been tried already
                        plan = dict([next(iter(plan.items()))])
                    if is_sweep := sweep and experiment.has_sweep:
                        plan |= _wanted_later(whole, stage, experiment, whole_plan)
                    if won:
                        list(try_stage(stage, file, plan, folder))
                    else:
                        yield from try_stage(stage, file, plan, folder)
                    if sweep and experiment.config.tune and experiment.config.tune.keep_checkpoints == 0:
                        for trial in plan:  # a network that only a checkpoint holds is lost with that
                            delete_checkpoints(folder / trial)
                    # No rehearsal loads the weights of a trial that was not rehearsed itself.
                    trials = {t: EndedTrial(params, folder / t) for t, params in whole_plan.items()}
                    file = replace(file, trials=trials if is_sweep else {})
                    won[start] = [as_trained(file.won_by(plan[trial], folder / trial)) for trial in plan]
            others = won[_start(stage, outcomes[0])][1:]
            branches = [outcomes[0] | {stage.name: other} for other in others]
            outcomes = [each | {stage.name: won[_start(stage, each)][0]} for each in outcomes] + branches


def _wanted_later(whole: Experiment, stage: Stage, experiment: Experiment, plan: Plan) -> Plan:
    """The trials whose later selves will be rehearsed."""
    ours, following = SweptPoints(experiment.config.tune, experiment.config.seed), {stage.name}
    wanted: Plan = {}
    for name, later in whole.experiments.items():
        points = SweptPoints(later.config.tune, later.config.seed)
        if whole.stages[name].source in following and points.lie_within(ours):
            following.add(name)
            wanted |= representative_trials({t: params for t, params in plan.items() if points.holds(params)})
    return wanted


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
