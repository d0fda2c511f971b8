"""What a sweep will cost in steps, time and disk, from a few timed steps and a save of each kind of trial."""

import dataclasses
import itertools
import math
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from raysr.config.domains import signature
from raysr.config.gates import gates_in
from raysr.data.stream import BatchStream
from raysr.experiment.load import Experiment
from raysr.records.reports import Report
from raysr.records.result import without_seed
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import Params, Plan, kinds_and_counts
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.interface.components import Interruption
from raysr.training.interface.style import Style, StyleConfig
from raysr.training.loop import Verdict, draw, scoring, take_step
from raysr.training.progress import Progress
from raysr.training.trial import TrialSetup

clock = time.perf_counter

_TRIALS_READ = 256
_KINDS_TIMED, _PHASES_TIMED, _STEPS_TIMED = 16, 4, 8
_STEPS_LOOKED_AT = 1000
# Limits in seconds: for the steps of one phase, for a validation, and for all of the timing.
_PHASE_SECONDS, VALIDATION_SECONDS, _ALL_SECONDS = 0.5, 5, 60


@dataclass(frozen=True)
class _Cost:
    """What was measured of one kind of trial. Sizes are in bytes."""

    samples_per_epoch: float
    step_seconds: float
    validation_seconds: float
    """With its pictures and its save. NaN if it took too long to wait for."""
    checkpoint: float
    weights: float
    pictures: float
    outputs: float


@dataclass
class Estimate:
    """Sums over the trials that have yet to run. Sizes are in bytes."""

    steps: float = 0
    """If none is stopped early. The times and sizes are for that case too."""
    steps_with_stops: float = 0
    step_seconds: float = 0
    validations: float = 0
    validation_seconds: float = 0
    """NaN if a validation took too long to wait for."""
    checkpoints: float = 0
    other_files: float = 0
    in_mlflow: float = 0


def estimate_sweep(
    sweep: Experiment, plan: Plan, steps_taken: Mapping[str, int], load: Callable[[Experiment], TrialSetup]
) -> Estimate:
    """Of a large sweep, a random sample stands for all. A kind that is not timed costs the mean."""
    sample = random.Random(0).sample(list(plan), min(len(plan), _TRIALS_READ))
    trials = {name: sweep.for_trial(plan[name]) for name in sample}
    kinds = {name: signature(kinds_and_counts(without_seed(plan[name]))) for name in sample}
    costs: dict[str, _Cost] = {}
    began = clock()
    for name, trial in trials.items():
        if (
            kinds[name] not in costs
            and len(costs) < _KINDS_TIMED
            and (not costs or clock() < began + _ALL_SECONDS)
        ):
            validating = not any(math.isnan(cost.validation_seconds) for cost in costs.values())
            with trial.locating_errors(), _naming(name, plan[name]):
                costs[kinds[name]] = _measure(load(trial), validating=validating)
    timed = [dataclasses.astuple(costs[kind]) for kind in kinds.values() if kind in costs]
    mean = _Cost(*map(statistics.fmean, zip(*timed, strict=True)))
    each = []
    for name, trial in trials.items():
        cost = costs.get(kinds[name], mean)
        config = trial.in_steps(cost.samples_per_epoch / trial.config.train.batch_size).config
        each.append(dataclasses.astuple(_of_trial(config, cost, steps_taken.get(name, 0), len(plan))))
    return Estimate(*(statistics.fmean(column) * len(plan) for column in zip(*each, strict=True)))


@contextmanager
def _naming(trial: str, params: Params) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"That is trial {trial}, with {params}.")
        raise


def _of_trial(config: StyleConfig, cost: _Cost, taken: int, rivals: int) -> Estimate:
    train, total = config.train, config.train.total_steps

    def times(interval: int | None) -> int:
        """How often something is still due that also happens at the last step."""
        interval = interval or train.validation_interval
        return max(math.ceil(total / interval) - taken // interval, 0)

    steps, validations = max(total - taken, 0), times(None)
    pictures = times(train.pictures_every) * cost.pictures
    kept = total // train.keep_every - taken // train.keep_every if train.keep_every else 0
    # A trial keeps its last two checkpoints and its best, and MLflow the last and the best.
    checkpoints = min(3, max(times(train.checkpoint_every), validations))
    return Estimate(
        steps=steps,
        steps_with_stops=_steps_with_stops(config, taken, rivals),
        step_seconds=steps * cost.step_seconds,
        validations=validations,
        validation_seconds=validations * cost.validation_seconds,
        checkpoints=checkpoints * cost.checkpoint,
        other_files=(2 + kept) * cost.weights + pictures + validations * cost.outputs,
        in_mlflow=2 * (cost.checkpoint + cost.weights) + pictures,
    )


def _steps_with_stops(config: StyleConfig, taken: int, rivals: int) -> float:
    """A trial's mean length under successive halving, which `asha` comes near."""
    assert config.tune is not None
    scheduler, going = config.tune.scheduler, rivals
    ends = list(config.round_ends()) if scheduler.type in ("asha", "halving") else []
    steps = 0.0
    for start, end in itertools.pairwise([0, *ends, config.train.total_steps]):
        steps += max(end - max(start, taken), 0) * going / rivals
        going = math.ceil(going / scheduler.reduction) if end > taken else going
    return steps


class _Deadline:
    """A channel to nobody, which interrupts a validation that takes too long."""

    at = math.inf

    def send(self, report: Report) -> None:
        return None

    def interrupted(self) -> bool:
        return clock() > self.at

    def verdict(self) -> Verdict:
        return "continue"


def _measure(setup: TrialSetup, *, validating: bool) -> _Cost:
    with tempfile.TemporaryDirectory(prefix="raysr-") as scratch:
        folder, deadline = Path(scratch), _Deadline()
        setup = dataclasses.replace(setup, folder=StoredPath(scratch))
        setup.settle_precision()
        style = setup.build(deadline)
        with closing(setup.stream(position=0, loaders=0)) as batches:
            phases = _phases(style.config)
            seconds = [_step_seconds(style, step, batches) for step in phases]
        validation = _validation_seconds(style, deadline) if validating else math.nan
        began, checkpointer = clock(), Checkpointer(style)
        with checkpointer.writer:
            checkpointer.write_pictures(1, draw(style, 1), deadline.send)
            checkpointer.save(Progress(step=1), deadline.send)
            validation += clock() - began
        sizes = [
            sum(file.stat().st_size for file in folder.glob(pattern))
            for pattern in ("checkpoints/*", "*.safetensors", "pictures/**/*.png", "validation/**/*.*")
        ]
    samples = setup.steps_per_epoch * style.config.train.batch_size
    return _Cost(samples, statistics.fmean(seconds, phases.values()), validation, *sizes)


def _phases(config: StyleConfig) -> dict[int, int]:
    """The first step of each common set of active losses and optimizers, and its weight among the steps."""
    gates, total = [gate for _, gate in gates_in(config)], config.train.total_steps
    firsts: dict[tuple[bool, ...], int] = {}
    steps = sorted(random.Random(0).sample(range(1, total + 1), min(total, _STEPS_LOOKED_AT)))
    counts = Counter(firsts.setdefault(tuple(gate.is_open(step) for gate in gates), step) for step in steps)
    return dict(sorted(counts.most_common(_PHASES_TIMED)))


def _step_seconds(style: Style[Any], step: int, batches: BatchStream) -> float:
    """The median, without the first, which sets things up."""
    device, seconds = style.components.device, list[float]()
    while len(seconds) < 2 or (len(seconds) <= _STEPS_TIMED and sum(seconds[1:]) < _PHASE_SECONDS):
        began, waited = clock(), batches.waited
        take_step(style, step, batches)
        torch.get_device_module(device).synchronize(device)
        # Beside a GPU, other processes load the data meanwhile.
        seconds.append(clock() - began - (batches.waited - waited) * (device.type == "cuda"))
    return statistics.median(seconds[1:])


def _validation_seconds(style: Style[Any], deadline: _Deadline) -> float:
    try:
        with scoring(style):
            deadline.at = clock() + VALIDATION_SECONDS
            style.baseline()  # it fills the caches that every validation then has
            began = clock()
            deadline.at = began + VALIDATION_SECONDS
            style.evaluate(1, brief=False)
        return clock() - began
    except Interruption:
        return math.nan
    finally:
        deadline.at = math.inf
