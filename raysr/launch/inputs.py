"""Reading a run's data, starting weights and checkpoints on the driver, before anything is written."""

from typing import Any

import torch

from raysr.experiment.load import Experiment
from raysr.launch.opening.folder import Opening
from raysr.records.facts import scored_alike
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import Plan, representative_trials, scored_unlike
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.checkpoint.files import checkpoint_steps
from raysr.training.device.world import World
from raysr.training.interface.style import Style
from raysr.training.trial import TrialSetup


def build_style(experiment: Experiment, trial_id: str, params: dict[str, Any]) -> Style[Any]:
    trial = experiment.for_trial(params)
    with trial.locating_errors():
        return TrialSetup.load(trial, World(torch.device("cpu")), trial.run_folder / trial_id).build()


def check_inputs(experiment: Experiment, plan: Plan, resume_from: StoredPath | None) -> None:
    tune, first = experiment.config.tune, None
    for trial_id, params in representative_trials(plan).items():
        style = build_style(experiment, trial_id, params)
        first = style.all_facts if first is None else first
        if tune and tune.same_scoring and not scored_alike(first, style.all_facts, style.config.objectives()):
            raise experiment.locate(scored_unlike(trial_id, first, style.all_facts))
        if resume_from is not None:
            Checkpointer(style).start_from(resume_from)


def check_continuation(experiment: Experiment, opening: Opening, remaining: Plan) -> None:
    folder = experiment.run_folder
    begun = {trial: params for trial, params in remaining.items() if checkpoint_steps(folder / trial)}
    check_inputs(experiment, remaining, opening.resume_from if len(begun) < len(remaining) else None)
    for trial_id, params in representative_trials(begun).items() if opening.changed else ():
        Checkpointer(build_style(experiment, trial_id, params)).try_to_restore()
