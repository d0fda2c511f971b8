"""Checking stages before those that they start from have trained. Untrained weights stand in for these."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from raysr.config.stages import Stage, StageFile
from raysr.errors import InputError
from raysr.experiment.load import Experiment, StagedExperiment
from raysr.launch.check import rehearse_alone
from raysr.launch.stages import as_trained
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import representative_trials
from raysr.sweep.schedulers import checked_plan
from raysr.system.notices import forwarding_logs
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.checkpoint.files import delete_checkpoints
from raysr.training.device.precision import configure_device
from raysr.training.device.world import World
from raysr.training.interface.style import Style
from raysr.training.progress import Progress
from raysr.training.trial import TrialSetup

log = logging.getLogger(__name__)


def check_stages(
    whole: StagedExperiment,
    settled: Mapping[str, StageFile],
    check: Callable[[Experiment], Iterable[str]],
    *,
    sweep: bool,
) -> Iterator[str]:
    """The lines of `check` for each stage that is not settled. After a sweep, any trial may be the winner."""
    winners = {name: [file] for name, file in settled.items()}
    waiting = [stage for stage in whole.stages.values() if stage.name not in settled]
    needed = {name for stage in waiting for name in stage.needs}
    with tempfile.TemporaryDirectory(prefix="raysr-") as scratch:
        for stage in waiting:
            with whole.naming_stage(stage.name), _hiding(scratch, whole, stage):
                file, *others = _possible_files(whole, stage, winners)
                yield " ".join([f"stage '{stage.name}':", *file.notes])
                experiment = whole.experiment_of(file)
                yield from (f"  {line}" for line in check(experiment))
                for other in others:
                    _build(whole.experiment_of(other), StoredPath(scratch))
                plan = representative_trials(checked_plan(experiment, sweep=sweep))
                for trial, params in plan.items() if stage.name in needed or len(plan) > 1 else ():
                    folder = StoredPath(scratch) / stage.name / trial
                    style = _build(experiment.for_trial(params), folder)
                    if stage.name in needed:
                        _save(style, pruned=sweep and _keeps_no_checkpoints(experiment))
                        winners.setdefault(stage.name, []).append(as_trained(file.won_by(params, folder)))
                    del style


def rehearse_stages(
    whole: StagedExperiment,
    settled: Mapping[str, StageFile],
    device_for: Callable[[Experiment], torch.device],
    *,
    sweep: bool,
) -> None:
    """Try a step, a validation and a save of each stage that has yet to train."""

    def rehearse(experiment: Experiment) -> Iterable[str]:
        with experiment.locating_errors():
            world = World(device_for(experiment))
            configure_device(world.device, experiment.config.train.deterministic)
            rehearse_alone(experiment, world)
        return ()

    for _ in check_stages(whole, settled, rehearse, sweep=sweep):
        pass


def _possible_files(
    whole: StagedExperiment, stage: Stage, winners: Mapping[str, list[StageFile]]
) -> list[StageFile]:
    count = max((len(winners[name]) for name in stage.needs), default=1)
    choices = ({name: winners[name][i % len(winners[name])] for name in stage.needs} for i in range(count))
    return [whole.compose(stage, earlier) for earlier in choices]


def _build(experiment: Experiment, folder: StoredPath) -> Style[Any]:
    with experiment.locating_errors():
        return TrialSetup.load(experiment, World(torch.device("cpu")), folder).build()


def _keeps_no_checkpoints(experiment: Experiment) -> bool:
    return experiment.config.tune is not None and experiment.config.tune.keep_checkpoints == 0


def _save(style: Style[Any], *, pruned: bool) -> None:
    """The files that a trial leaves. A network that only a checkpoint holds is lost with that."""
    checkpointer = Checkpointer(style)
    with checkpointer.writer:
        checkpointer.save(Progress(), lambda saved: None)
    if pruned:
        delete_checkpoints(style.components.folder)


@contextmanager
def _hiding(scratch: str, whole: StagedExperiment, stage: Stage) -> Iterator[None]:
    """Drop the notes about stand-ins, and let an error name the files that they stand for."""
    notes: list[str] = []
    try:
        with forwarding_logs(notes.append, forget=True):
            yield
    except InputError as error:
        if scratch not in str(error):
            raise
        message = str(error).replace(scratch, str(whole.run_folder))
        advice = "To start this network otherwise, give it `weights` in this stage: a file, or null."
        if stage.source and not stage.best_of and whole.experiments[stage.source].has_sweep:
            advice += (
                f" To go on with all the winner's settings, give this stage `best_of: {stage.source}` and "
                f"`start_from: {stage.source}`."
            )
        raise InputError(f"{message}\nThat is what '{stage.source}' would leave. {advice}") from None
    finally:
        for note in notes:
            if scratch not in note:
                log.warning("stage '%s': %s", stage.name, note)
