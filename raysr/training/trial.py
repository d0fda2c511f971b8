"""One trial on one rank, from the experiment to its final status. Needs neither Ray nor MLflow."""

import traceback
from contextlib import closing
from typing import Any

import torch

from raysr.errors import InputError, RunError, TransientError
from raysr.networks.tiling import is_out_of_memory
from raysr.records.folder import TrialFolder
from raysr.records.reports import Failure, Notice, Started, Status, Validated
from raysr.records.started import write_started
from raysr.redaction import redact
from raysr.storage.paths import StoredPath, near
from raysr.storage.patience import QUICK
from raysr.system.nccl import nccl_error
from raysr.training.auto.memory_format import write_format_seconds
from raysr.training.checkpoint.checkpointer import Checkpointer, describe_save
from raysr.training.checkpoint.restorer import Restorer
from raysr.training.device.precision import configured_device, device_name
from raysr.training.device.world import World
from raysr.training.fingerprints import ChangedInputs, DataFingerprint, compare_or_record, training_digest
from raysr.training.interface.callbacks import Callbacks
from raysr.training.interface.components import Interruption
from raysr.training.interface.scores import as_scores, scoring
from raysr.training.interface.style import Style
from raysr.training.loop import Channel, Loop, take_step
from raysr.training.options import TrialOptions
from raysr.training.origins import RESUME_KEY, file_digest, starting_digests, worker_hardware
from raysr.training.past_rehearsals import PastRehearsals
from raysr.training.progress import Progress
from raysr.training.rate_request import rate_request
from raysr.training.setup import TrialExperiment, TrialSetup

_STEP_ADVICE = " Raise `train.accumulate`, or lower the batch or the patch."
_OTHER_ADVICE = " This was outside a training step: use a smaller network or smaller images, or free memory."


def run_trial(
    experiment: TrialExperiment,
    folder: StoredPath,
    world: World,
    channel: Channel,
    options: TrialOptions,
    past: PastRehearsals | None = None,
) -> Status:
    """Every rank must call this. It rehearses first, unless the command or the `past` has done that here."""
    with configured_device(world.device, experiment.config.train.deterministic):
        setup = TrialSetup.load(experiment, world, folder)
        if world.size == 1 and options.rehearsed and options.rehearsed.machine == setup.choices.machine:
            setup.choices = options.rehearsed
        else:
            setup.choices = (past or PastRehearsals()).choices_for(setup, options)
        style = setup.build(channel.interrupted)
        changes = (
            compare_or_record(experiment, DataFingerprint.of(style, setup.data)) if world.is_chief else []
        )
        if changes := world.from_chief(changes):
            raise ChangedInputs(experiment.run_folder, changes)
        return _train(setup, style, channel, options)


def _train(setup: TrialSetup, style: Style[Any], channel: Channel, options: TrialOptions) -> Status:
    world, choices, train = setup.world, setup.choices, style.config.train
    callbacks = Callbacks(style, options.run.callbacks) if world.is_chief else None
    starting_weights = _starting_weights(setup, style, options) if world.is_chief else {}
    rates = rate_request(setup.experiment, style, options)
    checkpointer = Checkpointer(style, callbacks, choices.first_calls)
    restorer = Restorer(checkpointer, rates)
    progress = restorer.restore(options.run.resume_from, code_edited=options.code_edited)
    if starting_weights and restorer.constant_start:
        starting_weights[RESUME_KEY] = file_digest(restorer.constant_start)
    initial = None
    try:
        with scoring(style):
            baseline = as_scores(style, "baseline", style.baseline())
        if not progress.step and style.config.starts_from_weights and style.config.set_names():
            with scoring(style):
                initial = Validated(0, as_scores(style, "evaluate", style.starting_scores(baseline)))
    except Interruption:
        return "interrupted"
    if world.is_chief:
        started = Started(
            step=progress.step,
            steps=train.total_steps,
            steps_per_epoch=setup.steps_per_epoch,
            parameters=parameter_counts(style),
            device=device_name(world.device),
            precision=style.components.precision,
            memory_format=choices.memory_format,
            workers=world.size,
            baseline=baseline,
            facts=style.all_facts,
            training_data=training_digest(setup.data),
            auto_ship=style.auto_ship(),
            trained_on=style.seen_images.trained_sets,
            hardware=worker_hardware(world.device),
            starting_weights=starting_weights,
            rewinds=restorer.rewind.count if restorer.rewind else 0,
            forked_at=progress.forked_at,
        )
        if choices.format_seconds:
            write_format_seconds(setup.folder, choices.format_seconds)
        write_started(setup.folder, started)
        channel.send(started)
        _report_continuing(style, restorer, progress, channel, options)
    if world.any(channel.interrupted()):  # the driver may already have ended a trial that had not started
        return "interrupted"
    if initial is not None:  # it is only shown, and cannot become the best
        progress.initial = initial
        checkpointer.add_to_history(initial)
        if world.is_chief:
            channel.send(initial)
    pause_at = style.config.pause_after(options.round_after, progress.forked_at)
    with closing(setup.stream(progress.samples, train.loaders)) as batches:
        return Loop(style, checkpointer, progress, batches, channel, pause_at).run()


def _starting_weights(setup: TrialSetup, style: Style[Any], options: TrialOptions) -> dict[str, str]:
    """A trial that goes on from its own checkpoint has no more use for the files that it began with."""
    if TrialFolder(setup.folder).checkpoint_steps():
        return {}
    return starting_digests(style.config, style.components.networks, options.run.resume_from)


def _report_continuing(
    style: Style[Any], restorer: Restorer, progress: Progress, channel: Channel, options: TrialOptions
) -> None:
    """The rates of the steps to come. A sweep's trials pause often, so they tell only of a change."""
    components, rewind = style.components, restorer.rewind
    in_sweep = options.run.sweep and style.config.tune is not None
    name = f"{components.folder.name}: " if in_sweep else ""
    if rewind is not None and rewind.step == progress.step:
        cooled = near(TrialFolder(components.folder).cooled(rewind.reached, rewind.count))
        went_back = f"Back at step {rewind.step}, before the cool-down. The cooled weights are in {cooled}."
        channel.send(Notice(name + went_back))
        channel.send(describe_save(components.folder, progress, components.skipped_updates(), QUICK))
    if progress.step:
        for sentence in restorer.describe_rates(progress.step, only_changed=in_sweep):
            channel.send(Notice(name + sentence))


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
    if nccl := nccl_error(message):
        return Failure(redact(nccl.text), "error" if nccl.permanent else "transient", None, trace)
    if isinstance(error, TransientError | torch.AcceleratorError):
        return Failure(redact(message), "transient", None, trace)
    # gloo reports a dead peer as a plain RuntimeError that names its own source file.
    peer_gone = isinstance(error, torch.distributed.DistError) or "/gloo/" in message
    return Failure(redact(message), "lost" if peer_gone else "error", None, trace)
