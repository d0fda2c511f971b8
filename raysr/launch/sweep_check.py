"""What `raysr check` says of a sweep: the trials and steps that it has left, and their time and disk."""

import logging
import math
import shutil
from collections.abc import Callable, Iterator

import torch

from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.estimate import VALIDATION_SECONDS, Estimate, estimate_sweep
from raysr.launch.opening.folder import open_record
from raysr.sweep.plan import Plan
from raysr.sweep.state import Sweep
from raysr.tracking.store import sqlite_file, tracking_uri
from raysr.training.trial import TrialSetup
from raysr.views.wording import format_bytes, format_seconds

log = logging.getLogger(__name__)


def describe_sweep(
    experiment: Experiment, plan: Plan, load: Callable[[Experiment], TrialSetup], device: torch.device
) -> Iterator[str]:
    """`plan` is that of an empty folder. `load` gives a trial's setup on the device."""
    tune, taken, note = experiment.config.tune, dict[str, int](), ""
    assert tune is not None
    count = len(plan)
    if continued := _continued(experiment, plan):
        sweep, accepting = continued
        count, plan = sweep.record.planned_trials, sweep.remaining
        taken = {trial.id: trial.steps for trial in sweep.record.trials}
        note = f"; {len(plan)} left to run" + ", with --accept-changes" * accepting
    repeats = f" ({count // tune.seeds} settings x {tune.seeds} seeds)" if tune.seeds > 1 else ""
    yield f"sweep: {count} trials{repeats}, judged by {' and '.join(experiment.config.objectives())}{note}"
    if plan:
        estimate = estimate_sweep(experiment, plan, taken, load)
        yield _steps(estimate, tune)
        yield _time(estimate, tune, device)
        yield _disk(estimate, experiment, len(plan))


def _continued(experiment: Experiment, plan: Plan) -> tuple[Sweep, bool] | None:
    """The sweep as `raysr tune` would take it up, and whether that needs --accept-changes."""
    for accepting in (False, True) if (experiment.run_folder / "result.json").is_file() else ():
        try:
            opening = open_record(experiment, "sweep", plan, accept_changes=accepting, resume_from=None)
        except InputError as error:
            if accepting:
                log.warning("`raysr tune` would be refused: %s", error)
        else:
            return Sweep(experiment, opening.record, opening.plan), accepting
    return None


def _steps(estimate: Estimate, tune: TuneConfig) -> str:
    line = f"steps: at most {estimate.steps:,.0f}"
    if round(estimate.steps_with_stops) < round(estimate.steps):
        line += f", and about {estimate.steps_with_stops:,.0f} with the early stops of {tune.scheduler.type}"
    return line + (f"; tune.step_budget is {tune.step_budget:,}" if tune.step_budget else "")


def _time(estimate: Estimate, tune: TuneConfig, device: torch.device) -> str:
    cores = f"{torch.get_num_threads()} CPU thread(s)"
    where = f"one {torch.cuda.get_device_name(device)}" if device.type == "cuda" else cores
    timed = not math.isnan(estimate.validation_seconds)
    seconds = estimate.step_seconds + (estimate.validation_seconds if timed else 0)
    line = f"time: about {format_seconds(seconds)} on {where}"
    if round(estimate.steps_with_stops) < round(estimate.steps):
        line += (
            f", or {format_seconds(seconds * estimate.steps_with_stops / estimate.steps)} with early stops"
        )
    if not timed:
        line += f", without up to {estimate.validations:,.0f} validations of over {VALIDATION_SECONDS} s each"
    return line + (f"; tune.time_budget is {format_seconds(tune.time_budget)}" if tune.time_budget else "")


def _disk(estimate: Estimate, experiment: Experiment, trials: int) -> str:
    config, size = experiment.config, estimate.checkpoints + estimate.other_files
    assert config.tune is not None
    line = f"disk: about {format_bytes(size)}"
    if (kept := config.tune.keep_checkpoints) is not None and kept < trials:
        final = estimate.other_files + estimate.checkpoints * kept / trials
        line += f", and {format_bytes(final)} once it has finished"
    if uri := tracking_uri(config):
        line += f"; {format_bytes(estimate.in_mlflow)} more in MLflow"
        size += estimate.in_mlflow if sqlite_file(uri) else 0
    if (folder := experiment.run_folder.local) is not None:
        free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
        if size > free:
            needs = f"the sweep can need {format_bytes(size)}, but {format_bytes(free)} are free"
            log.warning("%s in %s. Make room, or choose another `output`.", needs, config.output)
    return line
