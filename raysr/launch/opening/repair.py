"""Mending the weights of trials that have ended. The others mend their own when they continue."""

import logging

import torch

from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.records.result import RunRecord, TrialRecord
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.checkpoint.files import weights_are_whole
from raysr.training.device.world import World
from raysr.training.setup import TrialSetup

log = logging.getLogger(__name__)


def repair_weights(experiment: Experiment, record: RunRecord) -> None:
    """Damaged files are written again from their checkpoints, and so is the run's result if it is missing."""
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


def _rewrite(experiment: Experiment, trial: TrialRecord, role: str) -> None:
    folder = experiment.run_folder
    checkpoint = trial.checkpoints.get("best" if role == "best" else "latest")
    if checkpoint is None or not (folder / checkpoint).is_file():
        raise InputError("its checkpoint has been deleted.")
    best_step = (trial.best or {}).get("step") or trial.steps
    file = experiment.for_trial(trial.params_at(best_step) if role == "best" else trial.params)
    with file.locating_errors():
        style = TrialSetup.load(file, World(torch.device("cpu")), folder / trial.id).build()
    Checkpointer(style).rewrite_weights(folder / trial.weights[role], folder / checkpoint)
