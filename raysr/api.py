"""The Python interface beyond `load`."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from raysr.config.user_code import references_in
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.backends.local import LocalBackend
from raysr.launch.command import Backend
from raysr.launch.run import run as run_on
from raysr.models.load import stored_path
from raysr.result import Result
from raysr.system.importing import without_collecting
from raysr.training.interface.callbacks import Callback, named_callbacks
from raysr.training.options import RunOptions

if TYPE_CHECKING:
    from ray.tune import Callback as TuneCallback
    from ray.tune.schedulers import TrialScheduler
    from ray.tune.search import Searcher

    from raysr.launch.backends.cluster.experiment_tuner import ExperimentTuner


def choose_backend(*, local: bool, address: str | None) -> Backend:
    if local:
        return LocalBackend()
    with without_collecting():
        from raysr.launch.backends.cluster.backend import RayBackend

    return RayBackend(address)


def run(
    experiment: Experiment,
    *,
    sweep: bool | None = None,
    local: bool = False,
    address: str | None = None,
    accept_changes: bool = False,
    resume_from: str | os.PathLike[str] | None = None,
    callbacks: Sequence[Callback] | Mapping[str, Callback] = (),
) -> Result:
    """Do what `raysr tune` does. `sweep=False` is `raysr train`.

    `local=True` stays in this process, and is `raysr train --local` unless `sweep=True` is given too.
    Failed and interrupted runs return too: look at `status`. `callbacks` run after the file's; on Ray,
    each trial gets copies of them.
    """
    if local and address:
        raise InputError("local=True runs without Ray, so it cannot be given an `address`. Leave out one.")
    taken = (name for each in experiment.each_stage for name in each.config.callbacks)
    options = RunOptions(
        sweep=not local if sweep is None else sweep,
        accept_changes=accept_changes,
        resume_from=stored_path(resume_from) if resume_from else None,
        callbacks=named_callbacks(callbacks, taken),
    )
    outcome = run_on(experiment, choose_backend(local=local, address=address), options)
    return Result(outcome, trusted=references_in(experiment.document.values))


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
    from raysr.launch.backends.cluster.experiment_tuner import ExperimentTuner
    from raysr.launch.backends.cluster.ray_search import with_space
    from raysr.launch.backends.cluster.tuner import RayParts

    if experiment.has_stages:
        raise InputError(
            f"a Tuner is one sweep, and {experiment.name} has stages. Use raysr.run, or leave them out "
            "with experiment.with_overrides({'stages': None})."
        )
    if param_space is not None:
        experiment = with_space(experiment, param_space)
    parts = RayParts(param_space or {}, search_alg, scheduler, callbacks)
    return ExperimentTuner(experiment, RunOptions(accept_changes=accept_changes), parts, address)
