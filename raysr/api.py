"""The Python interface beyond `load`."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from raysr.config.user_code import references_in
from raysr.experiment import Experiment
from raysr.inference.load import stored_path
from raysr.launch.run import RunOptions
from raysr.process.importing import without_collecting
from raysr.redaction import redact
from raysr.reporting.study import Study
from raysr.result import Result
from raysr.runs.record import RunRecord

if TYPE_CHECKING:
    from ray.tune import Callback
    from ray.tune.schedulers import TrialScheduler
    from ray.tune.search import Searcher

    from raysr.cluster.tuner import ExperimentTuner

log = logging.getLogger(__name__)


def execute(options: RunOptions, *, local: bool) -> RunRecord:
    if local:
        from raysr.launch.local import run_here

        return run_here(options)
    with without_collecting():
        from raysr.cluster.tuner import ExperimentTuner

    return ExperimentTuner(options).run()


def run(
    experiment: Experiment,
    *,
    sweep: bool = True,
    local: bool = False,
    address: str | None = None,
    accept_changes: bool = False,
    resume_from: str | os.PathLike[str] | None = None,
) -> Result:
    """Do what `raysr tune` does. `sweep=False` is `raysr train`, and `local=True` is `raysr train --local`.

    Failed and interrupted runs return too: look at `status`.
    """
    if local and address:
        log.warning("local=True runs without Ray, so the address %s is not used", redact(address))
    checkpoint = stored_path(resume_from) if resume_from else None
    options = RunOptions(experiment, sweep and not local, address, accept_changes, checkpoint)
    study = Study(experiment.run_folder, execute(options, local=local))
    return Result(study, trusted=references_in(experiment.document.values))


def build_tuner(
    experiment: Experiment,
    *,
    param_space: Mapping[str, Any] | None = None,
    search_alg: "Searcher | None" = None,
    scheduler: "TrialScheduler | None" = None,
    callbacks: Sequence["Callback"] = (),
    address: str | None = None,
    accept_changes: bool = False,
) -> "ExperimentTuner":
    """A `ray.tune.Tuner` for the sweep. Its `fit()` keeps the run folder and MLflow as the command does.

    `param_space`, `search_alg` and `scheduler` are Ray Tune's own, and replace the file's.
    """
    from raysr.cluster.ray_search import with_space
    from raysr.cluster.tuner import ExperimentTuner, RayParts

    if param_space is not None:
        experiment = with_space(experiment, param_space)
    options = RunOptions(experiment, address=address, accept_changes=accept_changes)
    return ExperimentTuner(options, RayParts(param_space or {}, search_alg, scheduler, callbacks))
