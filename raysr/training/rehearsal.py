"""Trying, on a style that is then thrown away, all that a trial would otherwise first meet hours in."""

import copy
import itertools
import logging
import math
import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from raysr.config.fields import sections_in
from raysr.config.gates import gates_in
from raysr.config.parts import Part
from raysr.errors import InputError
from raysr.storage.paths import StoredPath
from raysr.training.auto.memory_format import fixed_format, read_format_seconds
from raysr.training.auto.precision import LEAST_WORK_FOR_BF16, kept_precision, layer_work
from raysr.training.auto.timing import seconds_a_step, timed_loaders
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.device.compiling import uncompiled
from raysr.training.device.precision import is_native
from raysr.training.interface.callbacks import Callbacks
from raysr.training.interface.components import Interruption
from raysr.training.interface.scores import as_scores, scoring
from raysr.training.interface.style import Style
from raysr.training.interface.style_config import computes_with_own_code
from raysr.training.loop import draw, take_step
from raysr.training.options import TrialOptions
from raysr.training.probing import note_first_calls
from raysr.training.progress import Progress
from raysr.training.setup import Choices, TrialSetup
from raysr.training.state import snapshot
from raysr.training.style_checks import check_loading, check_saved_module, check_scores, check_training

log = logging.getLogger(__name__)

clock = time.perf_counter

VALIDATION_SECONDS = 5
"""How long a rehearsal waits for a whole validation."""
# On several ranks, a branch on a random number shows only at some steps.
_STEPS_ALONE, _STEPS_TOGETHER = 2, 8


@dataclass(frozen=True)
class Rehearsal:
    """The style that was tried, and what was measured of it."""

    style: Style[Any]
    choices: Choices
    samples: int
    """In its training data."""
    step_seconds: float
    """Of a step by which every loss and optimizer has begun."""
    validation_seconds: float = math.nan
    """With its pictures and its save. NaN unless a rehearsal in full has waited for its end."""


def rehearse(setup: TrialSetup, options: TrialOptions, scratch: StoredPath | None = None) -> Rehearsal:
    """Takes a few steps, scores briefly and encodes a save. It fills in `setup.choices`.

    With a `scratch` folder it rehearses in full, for a trial that will not start at once: it also builds
    the callbacks, scores the baseline, validates, and saves there. Every rank must call this.
    """
    config, choices = setup.experiment.config, setup.choices
    first = _STEPS_TOGETHER if setup.world.size > 1 else _STEPS_ALONE
    taken = sorted({*setup.busiest_steps(), *range(1, min(first, config.train.total_steps) + 1)})
    _warn_about_late_gates(setup)
    choices.precision = _choose_precision(setup, options)
    format_seconds = _time_other_format(setup, taken[-1])
    deadline = _Deadline()
    style = replace(setup, folder=scratch or setup.folder).build(deadline.has_passed)
    choices.first_calls = note_first_calls(style.components)
    with closing(setup.stream(position=0, loaders=0)) as batches:
        check_training(style, taken, batches, under_way=options.under_way)
        if format_seconds:
            seconds = {choices.memory_format: seconds_a_step(style, taken[-1], batches)} | format_seconds
            choices.format_seconds = seconds = setup.world.from_chief(seconds)
            choices.memory_format = min(seconds, key=seconds.__getitem__)
        if config.train.loaders is None and setup.world.device.type == "cuda":
            choices.loaders = timed_loaders(style, taken[-1], setup.data, batches)
    check_scores(style)
    check_saved_module(style)
    checkpointer = Checkpointer(style, first_calls=choices.first_calls)
    checkpointer.rehearse()
    if setup.world.is_chief:
        check_loading(style, under_way=options.under_way)
        draw(style, 0)
    try:
        # The latest step, since what a style does once in a period and then remembers is no lost state.
        step_seconds, repeats = _repeat_step(setup, style, taken[-1])
    except Exception as error:
        # A trial that is about to start can still run unbroken. Other ranks, though, would wait for this one.
        if scratch or setup.world.size > 1:
            raise
        log.warning("A step failed after a checkpoint was loaded, so this run may not continue: %r", error)
        step_seconds, repeats = math.nan, True
    if setup.world.any(not repeats):
        _report_unsaved_state(style, under_way=options.under_way)
    if scratch is None:
        return Rehearsal(style, choices, len(setup.data), step_seconds)
    Callbacks(style)
    validation_seconds = _validation_seconds(style, deadline)
    began = clock()
    with checkpointer.writer:
        checkpointer.write_pictures(1, draw(style, 1), lambda _: None)
        checkpointer.save(Progress(), lambda _: None)
    return Rehearsal(style, choices, len(setup.data), step_seconds, validation_seconds + clock() - began)


def _warn_about_late_gates(setup: TrialSetup) -> None:
    total = setup.experiment.config.train.total_steps
    for key, gate in gates_in(setup.experiment.config):
        if gate.first_step > total:
            log.warning("%s begins at step %d, after the run's last step, %d", key, gate.first_step, total)


def _build_with(setup: TrialSetup, **choices: Any) -> Style[Any]:
    return replace(setup, choices=replace(setup.choices, **choices)).build()


def _choose_precision(setup: TrialSetup, options: TrialOptions) -> str | None:
    """What `train.precision: auto` means for this trial. None leaves that to the device."""
    config, world = setup.experiment.config, setup.world
    if config.train.precision != "auto":
        return None
    if kept := kept_precision(setup.folder, world):
        return kept
    if world.device.type != "cpu":
        return None
    if options.cpu_precision or computes_with_own_code(config):
        return options.cpu_precision
    if world.any(not is_native("bf16", world.device)):
        return None
    style, step = _build_with(setup, precision="bf16"), setup.busiest_steps()[-1]
    with closing(setup.stream(position=0, loaders=0)) as batches, uncompiled(config.train.compile):
        work = layer_work(style.components.networks.values(), lambda: take_step(style, step, batches))
    # Of the whole batch, so that the number of workers does not matter.
    whole = world.from_chief(work) * world.size * config.train.accumulate
    return "bf16" if whole >= LEAST_WORK_FOR_BF16 else None


def _time_other_format(setup: TrialSetup, step: int) -> dict[str, float] | None:
    """Where the memory format is still open, a step's time in the one that the rehearsal does not use."""
    world = setup.world
    if fixed_format(setup.experiment.config, world.device.type):
        return None
    if stored := world.from_chief(read_format_seconds(setup.folder) if world.is_chief else None):
        setup.choices.memory_format = min(stored, key=stored.__getitem__)
        return None
    style = _build_with(setup, memory_format="contiguous")
    with closing(setup.stream(position=0, loaders=0)) as batches:
        return {"contiguous": seconds_a_step(style, step, batches)}


def _repeat_step(setup: TrialSetup, style: Style[Any], step: int) -> tuple[float, bool]:
    """Takes one step twice from the same saved state. Gives its time, and whether it came out the same."""
    components, device, outcomes, seconds = style.components, setup.world.device, [], []
    components.meter.take()
    saved = snapshot((components.state_dict(), style.state_dict()))
    with closing(setup.stream(position=0, loaders=0)) as stream:
        for batches in itertools.tee(stream):
            parts, own = snapshot(saved)  # a loaded optimizer can keep the very tensors that it was given
            components.load_state_dict(parts)
            style.load_state_dict(own)
            began, waited = clock(), stream.waited
            take_step(style, step, map(copy.deepcopy, batches))
            torch.get_device_module(device).synchronize(device)
            seconds.append(clock() - began - (stream.waited - waited))
            outcomes.append(_outcome(style))
        loading = 0 if device.type == "cuda" else stream.waited  # beside a GPU, other processes load
    (first, second), tolerance = outcomes, 1e-6 if _repeats_exactly(style) else 1e-2
    alike = first.shape == second.shape and first.allclose(second, tolerance, tolerance / 10, equal_nan=True)
    return min(seconds) + loading, alike


def _repeats_exactly(style: Style[Any]) -> bool:
    return style.components.device.type == "cpu" or style.config.train.deterministic is True


def _report_unsaved_state(style: Style[Any], *, under_way: bool) -> None:
    message = (
        f"a step of {type(style).__name__} gives another result when it is taken again from a checkpoint, "
        "so a continued run would differ from an unbroken one. Keep all that a step changes, such as a "
        "counter or a random generator, in a module's buffers or in the style's `state_dict`."
    )
    # A network, loss or optimizer that the file imports is allowed to keep such state.
    parts = (part for _, part in sections_in(style.config) if isinstance(part, Part) and part.is_user_code)
    imported = any(part.catalog.kind not in ("dataset", "callback", "metric") for part in parts)
    if _repeats_exactly(style) and not under_way and not imported:
        raise InputError(message, key="style")
    log.warning("%s", message)


def _outcome(style: Style[Any]) -> Tensor:
    """The losses since the last call, and the mean size of each trained weight."""
    components = style.components
    losses = [value for key, value in sorted(components.meter.take().items()) if key.startswith("loss/")]
    weights = (each for network in components.networks.values() for each in network.parameters())
    trained = (each.detach() for each in weights if each.requires_grad and not is_lazy(each))
    return torch.tensor(losses + [each.abs().mean().item() for each in trained])


class _Deadline:
    """Interrupts a validation that takes too long."""

    at = math.inf

    def has_passed(self) -> bool:
        return clock() > self.at


def _validation_seconds(style: Style[Any], deadline: _Deadline) -> float:
    config = style.config
    try:
        # Some validators first call their added metrics in the baseline, which must then run to its end.
        deadline.at = math.inf if config.metrics else clock() + VALIDATION_SECONDS
        with scoring(style):
            as_scores(style, "baseline", style.baseline())
        began = clock()
        deadline.at = began + VALIDATION_SECONDS
        if config.set_names():
            with scoring(style):
                as_scores(style, "evaluate", style.evaluate(1, brief=False), config.objectives())
        return clock() - began
    except Interruption:
        return math.nan
    finally:
        deadline.at = math.inf
