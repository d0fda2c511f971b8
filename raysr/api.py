"""The Python interface beyond `load`."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from raysr.config.user_code import references_in
from raysr.errors import InputError
from raysr.experiment.load import Experiment, StagedExperiment
from raysr.launch.run import RunOptions
from raysr.models.load import stored_path
from raysr.records.result import RunRecord
from raysr.records.stages import StagedRun
from raysr.result import Result
from raysr.system.importing import without_collecting
from raysr.training.interface.callbacks import Callback, named_callbacks
from raysr.views.report.study import Study

if TYPE_CHECKING:
    from ray.tune import Callback as TuneCallback
    from ray.tune.schedulers import TrialScheduler
    from ray.tune.search import Searcher

    from raysr.launch.backends.cluster.tuner import ExperimentTuner


def execute(options: RunOptions, *, local: bool) -> RunRecord | StagedRun:
    staged = options.experiment if isinstance(options.experiment, StagedExperiment) else None
    if local:
        from raysr.launch.backends.local import LocalRunner, run_here
        from raysr.launch.stages import run_stages

        return run_stages(options, staged, LocalRunner()) if staged else run_here(options)
    if staged:
        with without_collecting():
            from raysr.launch.backends.cluster.stages import run_stages_on_ray

        return run_stages_on_ray(options, staged)
    from raysr.launch.backends.cluster.running import run_on_ray

    return run_on_ray(options)


def run(
    experiment: Experiment,
    *,
    sweep: bool = True,
    local: bool = False,
    address: str | None = None,
    accept_changes: bool = False,
    resume_from: str | os.PathLike[str] | None = None,
    callbacks: Sequence[Callback] | Mapping[str, Callback] = (),
) -> Result:
    """Do what `raysr tune` does. `sweep=False` is `raysr train`, and `local=True` is `raysr train --local`.

    Failed and interrupted runs return too: look at `status`. `callbacks` run after the file's; on Ray,
    each trial gets copies of them.
    """
    if local and address:
        raise InputError("local=True runs without Ray, so it cannot be given an `address`. Leave out one.")
    checkpoint = stored_path(resume_from) if resume_from else None
    options = RunOptions(experiment, sweep and not local, address, accept_changes, checkpoint)
    taken = (name for each in experiment.each_stage for name in each.config.callbacks)
    options.callbacks = named_callbacks(callbacks, taken)
    outcome = execute(options, local=local)
    found = outcome if isinstance(outcome, StagedRun) else Study(experiment.run_folder, outcome)
    return Result(found, trusted=references_in(experiment.document.values))


def build_tuner(
    experiment: Experiment,
    *,
    param_space: Mapping[str, Any] | None = None,
    search_alg: "Searcher | None" = None,
    scheduler: "TrialScheduler | None" = None,
    callbacks: Sequence["TuneCallback"] = (),
    address: str | None = None,
    accept_changes: bool = False,
) -> "ExperimentTuner":
    """A `ray.tune.Tuner` for the sweep. Its `fit()` keeps the run folder and MLflow as the command does.

    `param_space`, `search_alg` and `scheduler` are Ray Tune's own, and replace the file's.
    """
    from raysr.launch.backends.cluster.ray_search import with_space
    from raysr.launch.backends.cluster.tuner import ExperimentTuner, RayParts

    if isinstance(experiment, StagedExperiment):
        raise InputError(
            f"a Tuner is one sweep, and {experiment.name} has stages. Use raysr.run, or leave them out "
            "with experiment.with_overrides({'stages': None})."
        )
    if param_space is not None:
        experiment = with_space(experiment, param_space)
    options = RunOptions(experiment, address=address, accept_changes=accept_changes)
    return ExperimentTuner(options, RayParts(param_space or {}, search_alg, scheduler, callbacks))
