"""Mending the weights of trials that have ended. The others mend their own when they continue."""

import logging
from collections.abc import Iterable

import torch

from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.records.folder import TrialFolder, checkpoint_step
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.storage.paths import StoredPath
from raysr.storage.patience import QUICK
from raysr.training.checkpoint.checkpointer import Checkpointer, describe_save
from raysr.training.checkpoint.files import read_newest_checkpoint, weights_are_whole
from raysr.training.checkpoint.restorer import Restorer
from raysr.training.device.world import World
from raysr.training.progress import Progress
from raysr.training.setup import TrialSetup

log = logging.getLogger(__name__)


def repair_weights(experiment: Experiment, record: RunRecord) -> None:
    """Damaged files are written again from their checkpoints, and so is the run's result if it is missing."""
    catch_up_stopped(record.trials, experiment.run_folder)
    result = record.best_weights(experiment.run_folder)
    for trial in (trial for trial in record.included if trial.done):
        for role, name in trial.weights.items():
            file = experiment.run_folder / name
            if weights_are_whole(file) or not (file.is_file() or file == result):
                continue
            try:
                _rewrite(experiment, trial, role)
            except InputError as error:
                problem = "damaged" if file.is_file() else "missing"
                message = f"{file} is {problem}, and cannot be written again: {error}"
                if file == result and file.is_file():
                    raise RunError(f"{message}\nRestore it, or delete it to go on without it.") from None
                log.warning("%s", message)


def catch_up_stopped(trials: Iterable[TrialRecord], folder: StoredPath) -> bool:
    """Give each that was stopped by hand the scores of its newest checkpoint. True if one lacked them.

    Workers save when their driver is killed, and a trial that never continues would not report that save.
    """
    behind = False
    for trial in (trial for trial in trials if trial.stopped_by_user and trial.done):
        place = folder / trial.id
        try:
            newest = max(TrialFolder(place).checkpoint_steps(), default=None)
            known = checkpoint_step(trial.checkpoints.get("latest", ""))
            if newest != known and (state := read_newest_checkpoint(place)):
                progress = Progress.from_state_dict(state["progress"])
                trial.update(describe_save(place, progress, trial.skipped_updates, QUICK))
                known = progress.step
                behind = True
        except (InputError, RunError) as error:
            log.warning("the scores of %s may be older than its weights: %s", trial.id, error)
            continue
        if known is not None and known != trial.steps:  # it had logged steps that it did not save
            trial.steps, behind = known, True
    return behind


def _rewrite(experiment: Experiment, trial: TrialRecord, role: str) -> None:
    folder = experiment.run_folder
    checkpoint = trial.checkpoints.get("best" if role == "best" else "latest")
    if checkpoint is None or not (folder / checkpoint).is_file():
        raise InputError("its checkpoint has been deleted.")
    best_step = (trial.best or {}).get("step") or trial.steps
    file = experiment.for_trial(trial.params_at(best_step) if role == "best" else trial.params)
    with file.locating_errors():
        style = TrialSetup.load(file, World(torch.device("cpu")), folder / trial.id).build()
    Restorer(Checkpointer(style)).rewrite_weights(folder / trial.weights[role], folder / checkpoint)
