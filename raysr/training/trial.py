"""One trial on one rank, from the experiment to its final status. Needs neither Ray nor MLflow."""

import dataclasses
import hashlib
import logging
import traceback
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from raysr.config.gates import busiest_steps, gates_in
from raysr.config.user_code import is_reference
from raysr.data.images.problems import reporting_together
from raysr.data.plain import as_given, as_source, open_stream
from raysr.data.source import BatchSource
from raysr.data.stream import BatchStream, check_batch_fits
from raysr.errors import InputError, RunError, TransientError, under_key
from raysr.experiment.load import Experiment
from raysr.launch.opening.fingerprints import (
    ChangedInputs,
    CodeFingerprint,
    DataFingerprint,
    compare_or_record,
)
from raysr.networks.tiling import is_out_of_memory
from raysr.records.reports import Failure, Started, Status, Validated
from raysr.records.started import write_started
from raysr.redaction import redact
from raysr.storage.paths import StoredPath
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.device.auto_precision import LEAST_WORK_FOR_BF16, kept_precision, layer_work
from raysr.training.device.compiling import uncompiled
from raysr.training.device.memory_format import fixed_format, timed_format
from raysr.training.device.precision import configure_device, is_native, release_memory
from raysr.training.device.randomness import seed_everything
from raysr.training.device.timing import seconds_a_step, timed_loaders
from raysr.training.device.world import World
from raysr.training.interface.callbacks import Callback, Callbacks
from raysr.training.interface.components import Components, Interruption
from raysr.training.interface.scores import as_scores
from raysr.training.interface.style import Style, computes_with_own_code
from raysr.training.loop import Channel, Loop, draw, scoring, take_step
from raysr.training.probing import note_first_calls
from raysr.training.style_checks import check_attributes, rehearse_own
from raysr.weights.probe import Call

log = logging.getLogger(__name__)

_STEP_ADVICE = " Raise `train.accumulate`, or lower the batch or the patch."
_OTHER_ADVICE = " This was outside a training step: use a smaller network or smaller images, or free memory."


@dataclass
class TrialSetup:
    """A trial's data, loaded, and its experiment with epochs converted to steps."""

    experiment: Experiment
    data: BatchSource
    steps_per_epoch: float
    world: World
    folder: StoredPath
    memory_format: str
    timed_loaders: int = 0
    """What `train.loaders: auto` stands for. On a GPU, `rehearse` finds it."""
    precision: str | None = None
    """What `settle_precision` has made of `auto`."""
    first_calls: dict[str, Call] | None = None
    """How `rehearse` has seen each network called."""

    @classmethod
    def load(cls, experiment: Experiment, world: World, folder: StoredPath) -> "TrialSetup":
        experiment.check_variables()
        config, style = experiment.config, experiment.style
        seed_everything(world.device, config.seed, "data")
        check_batch_fits(config.train.batch_size // config.resources.workers)
        try:
            with _reporting_all_sets(experiment):
                given = style.training_data(config)
        except MemoryError:
            raise InputError("does not fit in this machine's memory. Lower the sizes here.", "data") from None
        with under_key("style"):
            data = as_source(given, config.seed)
        steps_per_epoch = len(data) / (config.train.batch_size * style.batches_per_step(config))
        memory_format = fixed_format(config, world.device.type) or "channels_last"
        return cls(experiment.in_steps(steps_per_epoch), data, steps_per_epoch, world, folder, memory_format)

    def build(self, channel: Channel | None = None) -> Style[Any]:
        config = self.experiment.config
        release_memory(self.world.device)  # that of the rehearsal
        components = Components(
            config.train,
            world=self.world,
            folder=self.folder,
            steps_per_epoch=self.steps_per_epoch,
            memory_format=self.memory_format,
            precision=self.precision,
            interrupted=channel.interrupted if channel else lambda: False,
        )
        seed_everything(self.world.device, config.seed, "build")
        with _reporting_all_sets(self.experiment):
            style = self.experiment.style(config, components, as_given(self.data))
        check_attributes(style)
        style.add_metrics()
        return style

    def fingerprint(self, style: Style[Any]) -> DataFingerprint:
        names = style.all_facts.get("validation_sets", ())
        validation = {name: style.validation_data(style.config, name) for name in names}
        return DataFingerprint.of(self.data, validation, _training_digest(self.data), style.all_facts)

    def stream(self, position: int, loaders: int | None) -> BatchStream:
        train, world = self.experiment.config.train, self.world
        return open_stream(
            self.data,
            batch_size=train.batch_size,
            accumulate=train.accumulate,
            rank=world.rank,
            world_size=world.size,
            position=position,
            device=world.device,
            loaders=self.timed_loaders if loaders is None else loaders,
            to_float=train.to_float,
        )

    def seconds_in(self, memory_format: str) -> float:
        """For the busiest step, on parts that are then thrown away."""
        config = self.experiment.config
        style = dataclasses.replace(self, memory_format=memory_format).build()
        step = busiest_steps([gate for _, gate in gates_in(config)], config.train.total_steps)[-1]
        with closing(self.stream(position=0, loaders=0)) as batches:
            return seconds_a_step(style, step, batches)

    def settle_precision(self, *, began_in_fp32: bool = False) -> None:
        """Every rank must call this. `began_in_fp32` speaks of the whole run, and binds a CPU."""
        config, world = self.experiment.config, self.world
        if config.train.precision != "auto":
            return
        self.precision = kept_precision(self.folder, world)
        if self.precision or world.device.type != "cpu" or began_in_fp32 or computes_with_own_code(config):
            return
        if world.any(not is_native("bf16", world.device)):
            return
        style = dataclasses.replace(self, precision="bf16").build()
        step = busiest_steps([gate for _, gate in gates_in(config)], config.train.total_steps)[-1]
        with closing(self.stream(position=0, loaders=0)) as batches, uncompiled(config.train.compile):
            work = layer_work(style.components.networks.values(), lambda: take_step(style, step, batches))
        # Of the whole batch, so that the number of workers does not matter.
        if world.from_chief(work) * world.size * config.train.accumulate >= LEAST_WORK_FOR_BF16:
            self.precision = "bf16"

    def rehearse(self) -> None:
        """On parts that are then thrown away, try what would otherwise first happen hours in."""
        config = self.experiment.config
        total = config.train.total_steps
        gates = dict(gates_in(config))
        for key, gate in gates.items():
            if gate.first_step > total:
                log.warning(
                    "%s begins at step %d, after the run's last step, %d", key, gate.first_step, total
                )
        style = self.build()
        self.first_calls = note_first_calls(style.components)
        with closing(self.stream(position=0, loaders=0)) as batches:
            rehearse = rehearse_own if is_reference(config.style) else _rehearse_built_in
            steps = busiest_steps(list(gates.values()), total)
            rehearse(style, steps, batches)
            if config.train.loaders is None and self.world.device.type == "cuda":
                self.timed_loaders = timed_loaders(style, steps[0], self.data, batches)
        if self.world.is_chief:
            draw(style, 0)
        Checkpointer(style).rehearse()


def _rehearse_built_in(style: Style[Any], steps: Sequence[int], batches: BatchStream) -> None:
    for step in steps:
        take_step(style, step, batches)
    if style.config.set_names():
        with scoring(style):
            style.evaluate(0, brief=True)


def _reporting_all_sets(experiment: Experiment) -> AbstractContextManager[None]:
    config, open_set = experiment.config, experiment.style.validation_data
    sets = {f"data.val.{name}": partial(open_set, config, name) for name in config.set_names()}
    return reporting_together(sets, experiment.locate)


def run_trial(
    experiment: Experiment,
    folder: StoredPath,
    world: World,
    channel: Channel,
    resume_from: StoredPath | None = None,
    round_after: int | None = None,
    callbacks: Mapping[str, Callback] | None = None,
    began_in_fp32: bool = False,
) -> Status:
    """With `round_after`, the trial is interrupted at the end of the round that follows that step.

    `callbacks` run after those of the file.
    """
    configure_device(world.device, experiment.config.train.deterministic)
    setup = TrialSetup.load(experiment, world, folder)
    setup.settle_precision(began_in_fp32=began_in_fp32)
    if fixed_format(experiment.config, world.device.type) is None:
        setup.memory_format = timed_format(folder, world, setup.seconds_in)
    setup.rehearse()
    style = setup.build(channel)
    changes = compare_or_record(experiment, setup.fingerprint(style)) if world.is_chief else []
    if changes := world.from_chief(changes):
        raise ChangedInputs(experiment.run_folder, changes)
    checkpointer = Checkpointer(
        style, Callbacks(style, callbacks) if world.is_chief else None, setup.first_calls
    )
    code_edited = world.is_chief and CodeFingerprint.read(experiment.run_folder).edited
    progress = checkpointer.restore(resume_from, code_edited=code_edited)
    initial = None
    try:
        with scoring(style):
            baseline = as_scores(style, "baseline", style.baseline())
        if not progress.step and style.config.starts_from_weights and style.config.set_names():
            with scoring(style):
                initial = Validated(0, as_scores(style, "evaluate", style.starting_scores(baseline)))
    except Interruption:
        return "interrupted"
    train, device = style.config.train, world.device
    if world.is_chief:
        started = Started(
            step=progress.step,
            steps=train.total_steps,
            steps_per_epoch=setup.steps_per_epoch,
            parameters=parameter_counts(style),
            device=torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
            precision=style.components.precision,
            memory_format=setup.memory_format,
            workers=world.size,
            baseline=baseline,
            facts=style.all_facts,
            training_data=_training_digest(setup.data),
            auto_ship=style.auto_ship(),
        )
        write_started(folder, started)
        channel.send(started)
    if world.any(channel.interrupted()):  # the driver may already have ended a trial that had not started
        return "interrupted"
    if initial is not None:  # it is only shown, and cannot become the best
        progress.initial = initial
        checkpointer.add_to_history(initial)
        if world.is_chief:
            channel.send(initial)
    ends = () if round_after is None else (end for end in style.config.round_ends() if end > round_after)
    with closing(setup.stream(progress.samples, train.loaders)) as batches:
        return Loop(style, checkpointer, progress, batches, channel, min(ends, default=None)).run()


def _training_digest(data: BatchSource) -> str | None:
    digests = getattr(data, "digests", None)
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16] if digests else None


def parameter_counts(style: Style[Any]) -> dict[str, int]:
    return {name: sum(p.numel() for p in net.parameters()) for name, net in style.components.networks.items()}


def describe_failure(error: Exception) -> Failure:
    trace = redact("".join(traceback.format_exception(error)))
    if isinstance(error, ChangedInputs):
        return Failure(redact(error.message), "node")
    if isinstance(error, InputError):
        return Failure(redact(error.message), "input", error.key, trace)
    message = str(error) if isinstance(error, RunError) else f"{type(error).__name__}: {error}"
    message = " ".join([message, *getattr(error, "__notes__", ())])
    if is_out_of_memory(error) and not isinstance(error, RunError):
        in_step = any(
            frame.f_code is take_step.__code__ for frame, _ in traceback.walk_tb(error.__traceback__)
        )
        message += _STEP_ADVICE if in_step else _OTHER_ADVICE
    if isinstance(error, TransientError | torch.AcceleratorError):
        return Failure(redact(message), "transient", None, trace)
    # gloo reports a dead peer as a plain RuntimeError that names its own source file.
    peer_gone = isinstance(error, torch.distributed.DistError) or "/gloo/" in message
    return Failure(redact(message), "lost" if peer_gone else "error", None, trace)
