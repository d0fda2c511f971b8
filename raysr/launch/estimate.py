"""What a sweep will cost in steps, time and disk: its rehearsals' measurements, multiplied."""

import logging
import math
import random
import shutil
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass

import torch

from raysr.config.domains import signature
from raysr.config.sections import TrainConfig
from raysr.experiment.load import Experiment
from raysr.records.folder import TrialFolder
from raysr.records.repeats import without_seed
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import Params, kinds_and_counts
from raysr.sweep.promotion import usual_ends
from raysr.sweep.state import Sweep
from raysr.tracking.store import sqlite_file, tracking_uri
from raysr.training.device.precision import device_name
from raysr.training.rehearsal import VALIDATION_SECONDS, Rehearsal
from raysr.views.wording import format_bytes, format_seconds

log = logging.getLogger(__name__)

_TRIALS_READ = 256


@dataclass(frozen=True)
class Cost:
    """What a rehearsal in full has measured. Sizes are in bytes."""

    samples_per_epoch: float
    step_seconds: float
    validation_seconds: float
    checkpoint: float
    weights: float
    per_validation: float
    """The outputs that a validation saves."""
    pictures: float

    @classmethod
    def of(cls, rehearsal: Rehearsal) -> "Cost":
        components = rehearsal.style.components
        trial = TrialFolder(components.folder)
        saved = (trial.checkpoints, trial.weights("last"), trial.validation_outputs(1), trial.pictures)
        samples = components.steps_per_epoch * components.train.batch_size
        return cls(samples, rehearsal.step_seconds, rehearsal.validation_seconds, *map(_size, saved))


def _size(path: StoredPath) -> int:
    assert path.local is not None
    return sum(file.stat().st_size for file in (path.local, *path.local.rglob("*")) if file.is_file())


def kind_of(params: Params) -> str:
    """Equal for trials that differ only in their seed and in fractions, and so cost the same."""
    return signature(kinds_and_counts(without_seed(params)))


def describe_cost(sweep: Sweep, costs: Mapping[str, Cost], device: torch.device) -> Iterator[str]:
    """For the remaining trials, less the early stops that are known ahead. `costs` are by `kind_of`."""
    tune, totals = sweep.tune, _totals(sweep, costs)
    budget = f"; tune.step_budget is {tune.step_budget:,}" if tune.step_budget else ""
    yield f"steps: {'about' if _knows_stops(sweep) else 'at most'} {totals['steps']:,.0f}{budget}"

    seconds, untimed = totals["step seconds"], ""
    if math.isnan(totals["validation seconds"]):
        untimed = (
            f", without up to {totals['validations']:,.0f} validations of over {VALIDATION_SECONDS} s each"
        )
    else:
        seconds += totals["validation seconds"]
    where = (
        f"one {device_name(device)}" if device.type == "cuda" else f"{torch.get_num_threads()} CPU thread(s)"
    )
    is_known = tune.scheduler.type == "none" or _knows_stops(sweep)
    stops = "" if is_known else f", less the early stops of {tune.scheduler.type}"
    budget = f"; tune.time_budget is {format_seconds(tune.time_budget)}" if tune.time_budget else ""
    yield f"time: about {format_seconds(seconds)} on {where}{stops}{untimed}{budget}"
    yield _disk(sweep, totals)


def _knows_stops(sweep: Sweep) -> bool:
    """`promotion` lets a fixed number of trials go on, whatever they score."""
    return sweep.tune.scheduler.type == "promotion" and not sweep.trials


def _totals(sweep: Sweep, costs: Mapping[str, Cost]) -> dict[str, float]:
    """Sums over the remaining trials. Of a large sweep, only a random sample is read."""
    plan, sums = sweep.remaining, Counter[str]()
    sample = random.Random(0).sample(list(plan), min(len(plan), _TRIALS_READ))
    mean = Cost(*map(statistics.fmean, zip(*map(astuple, costs.values()), strict=True)))
    for name in sample:
        cost = costs.get(kind_of(plan[name]), mean)
        trial = sweep.experiment.for_trial(plan[name])
        config = trial.in_steps(cost.samples_per_epoch / trial.config.train.batch_size).config
        rungs = list(config.round_ends()) if _knows_stops(sweep) else []
        taken = sweep.trials[name].steps if name in sweep.trials else 0
        for end, count in usual_ends(len(plan), rungs, config.train.total_steps).items():
            amounts = _of_trial(config.train, max(end - taken, 0), cost)
            sums.update({key: amount * (count / len(plan)) for key, amount in amounts.items()})
    return {key: value * len(plan) / len(sample) for key, value in sums.items()}


def _of_trial(train: TrainConfig, steps: int, cost: Cost) -> dict[str, float]:
    validations = math.ceil(steps / train.validation_interval)
    pictures = math.ceil(steps / (train.pictures_every or train.validation_interval)) * cost.pictures
    kept = steps // train.keep_every if train.keep_every else 0
    saves = max(validations, steps // (train.checkpoint_every or train.validation_interval))
    return {
        "steps": steps,
        "step seconds": steps * cost.step_seconds,
        "validations": validations,
        "validation seconds": validations * cost.validation_seconds,
        # A trial keeps its last two checkpoints and its best, and MLflow the last and the best.
        "checkpoints": min(3, saves) * cost.checkpoint,
        "other files": (2 + kept) * cost.weights + pictures + validations * cost.per_validation,
        "in MLflow": 2 * (cost.checkpoint + cost.weights) + pictures,
    }


def _disk(sweep: Sweep, totals: dict[str, float]) -> str:
    size, trials = totals["checkpoints"] + totals["other files"], len(sweep.remaining)
    line = f"disk: about {format_bytes(size)}"
    if (kept := sweep.tune.keep_checkpoints) is not None and kept < trials:
        final = totals["other files"] + totals["checkpoints"] * kept / trials
        line += f", and {format_bytes(final)} once it has finished"
    if uri := tracking_uri(sweep.experiment.config):
        line += f"; {format_bytes(totals['in MLflow'])} more in MLflow"
        size += totals["in MLflow"] if sqlite_file(uri) else 0
    _warn_about_room(sweep.experiment, size)
    return line


def _warn_about_room(experiment: Experiment, size: float) -> None:
    if (folder := experiment.run_folder.local) is not None:
        free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
        if size > free:
            needs = f"the sweep can need {format_bytes(size)}, but {format_bytes(free)} are free"
            log.warning("%s in %s. Make room, or choose another `output`.", needs, experiment.config.output)
