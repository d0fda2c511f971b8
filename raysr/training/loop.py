"""The training loop, which all styles share."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from raysr.data.seeding import seed_everything
from raysr.data.stream import BatchStream
from raysr.errors import InputError, under_key
from raysr.records.folder import checkpoint_name
from raysr.records.reports import Logged, Measured, Report, Status, Validated
from raysr.system.heartbeat import beat
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.device.polling import FlagPoll
from raysr.training.interface.callbacks import Callbacks
from raysr.training.interface.components import Interruption
from raysr.training.interface.pictures import as_picture
from raysr.training.interface.scores import as_scores, scoring
from raysr.training.interface.style import Style
from raysr.training.profiling import StepTracer
from raysr.training.progress import Progress
from raysr.training.telemetry.speed import Speedometer

Verdict = Literal["continue", "stop", "interrupt"]


class Channel(Protocol):
    """How a rank talks to the driver: it sends reports, and learns whether to go on."""

    def send(self, report: Report) -> None:
        """Never blocks. Called on the chief alone, from any thread."""

    def interrupted(self) -> bool:
        """Never blocks."""

    def verdict(self) -> Verdict:
        """Called on the chief after each validation but the last. May wait for a scheduler."""


def take_step(style: Style[Any], step: int, batches: Iterator[list[Any]]) -> None:
    components = style.components
    seed_everything(components.device, style.config.seed, "step", step, components.world.rank)
    if components.train.compile:  # CUDA graphs may now overwrite the last step's outputs, and only those
        torch.compiler.cudagraph_mark_step_begin()
    style.step(step, batches)
    components.update_averages(step)
    beat()


def draw(style: Style[Any], step: int) -> dict[str, Tensor]:
    """The style's pictures. For the chief alone."""
    with scoring(style):
        pictures = style.pictures(step)
    with under_key("style"):
        if not isinstance(pictures, Mapping):
            raise InputError(f"`pictures` must return a dict of images, not a {type(pictures).__name__}")
        return {name: as_picture(name, image) for name, image in pictures.items()}


class _CallbackFailed(Exception):
    """Raised on every rank at once, so that together they can save the trial before it fails."""


class Loop:
    """Trains one trial on one rank: it takes steps, and logs, validates, saves and stops when that is due."""

    def __init__(
        self,
        style: Style[Any],
        checkpointer: Checkpointer,
        progress: Progress,
        batches: BatchStream,
        channel: Channel,
        pause_at: int | None = None,
    ) -> None:
        self.pause_at = pause_at
        self.style = style
        self.components = style.components
        self.world = style.components.world
        self.train = style.config.train
        self.checkpointer = checkpointer
        self.progress = progress
        self.batches = batches
        self.channel = channel
        self.speed = Speedometer(batches, self.components.device)
        self.tracer = StepTracer(self.components, progress.step)
        self.callbacks = callbacks = checkpointer.callbacks
        """None but on the chief."""
        asked = (callbacks.hooks, callbacks.stopping) if callbacks else (set(), False)
        self._hooks, self._stopping = self.world.from_chief(asked)
        self._callback_error: Exception | None = None
        self._announced = progress.step
        self._poll = FlagPoll(self.world)

    def run(self) -> Status:
        try:
            with self.checkpointer.writer, closing(self.tracer):
                try:
                    return self._train()
                except _CallbackFailed:  # the networks are sound, so no step need be lost
                    if self.progress.step:
                        if self.callbacks is not None:
                            self.callbacks.read_sound_states()
                        self.checkpointer.save(self.progress, self.channel.send)
            if self._callback_error is not None:
                raise self._callback_error
        except Exception:
            if self.callbacks is not None:
                self.callbacks.end_in_failure(self.progress.step)
            raise
        return "failed"

    def _train(self) -> Status:
        progress = self.progress
        self._call("on_start")
        self._announce_checkpoint()
        # An interrupt may have saved this step before its validation, which is then done now.
        status = self._after_step() if progress.step else None
        while status is None:
            with self.tracer.tracing(progress.step + 1), self.speed.timing(steps=1):
                take_step(self.style, progress.step + 1, self.batches)
            progress.step += 1
            progress.samples = self.batches.position
            self._call("on_step")
            if self._due(self.train.log_every):
                self._log()
            status = self._after_step()
        self._save(final=True)
        self._call("on_end", status)
        if self.checkpointer.has_unsaved_history or "on_checkpoint" in self._hooks:
            self._save()
        return status

    def _due(self, interval: int) -> bool:
        step = self.progress.step
        return step % interval == 0 or step == self.train.total_steps or self._stopping

    def _after_step(self) -> Status | None:
        """Do what is due after a step. Gives the trial's final status, or None to go on."""
        train, progress, stopping = self.train, self.progress, self._stopping
        keeping = train.keep_every and progress.step % train.keep_every == 0
        scored = progress.last is not None and progress.last.step == progress.step
        pausing = self.pause_at is not None and progress.step >= self.pause_at
        to_score = self._due(train.validation_interval) or pausing
        validating = to_score and not scored and self.style.config.set_names()
        drawing = self._due(train.pictures_every or train.validation_interval)
        saving = self._due(train.checkpoint_every or train.validation_interval)
        saving |= progress.step == self.checkpointer.constant_until
        if keeping or validating or drawing or saving:
            self.checkpointer.writer.catch_up()  # so that slow storage cannot pile up copies of the state
        self.checkpointer.writer.raise_if_failed()
        if keeping:
            self.checkpointer.keep_weights(progress)
        try:
            improved = self._validate() if validating else False
        except Interruption:
            return "interrupted"
        if drawing:
            self._draw()
        if improved or saving:
            self._save()
        if progress.step == train.total_steps:
            return "finished"
        if self._stopping and not stopping:  # a callback has only just asked, which makes everything due
            return self._after_step()
        verdict = "stop" if stopping or progress.has_stalled(train.patience) else "continue"
        if validating and verdict == "continue":
            verdict = self.world.from_chief(self.channel.verdict() if self.world.is_chief else "continue")
        if verdict == "stop":
            self._log()
            self._draw()
            return "stopped"
        if pausing:
            return "interrupted"
        flags = (verdict == "interrupt" or self.channel.interrupted(), self.checkpointer.overdue)
        interrupted, overdue = self._poll.any_of_each(*flags, now=bool(validating or saving))
        if overdue and not interrupted:
            self.checkpointer.writer.catch_up()
            self._save()
            if self._stopping:
                return self._after_step()
        return "interrupted" if interrupted else None

    def _save(self, *, final: bool = False) -> None:
        self._call("state_dict")
        if "on_checkpoint" in self._hooks and self.progress.step != self._announced:
            self.progress.unannounced = True
        self.checkpointer.save(self.progress, self.channel.send)
        if final and self._hooks:
            self.checkpointer.writer.finish()
        self._announce_checkpoint()

    def _announce_checkpoint(self) -> None:
        """A checkpoint has the callbacks' state from before this hook, so after a kill it runs again."""
        step, writer = self.progress.step, self.checkpointer.writer
        if not self.progress.unannounced:
            return
        self.progress.unannounced = False
        writer.catch_up()
        if self.world.from_chief(writer.idle):  # else the storage is away, and training goes on
            self._announced = step
            self._call("on_checkpoint", str(self.components.folder / checkpoint_name(step)))

    def _call(self, hook: str, *arguments: Any) -> None:
        """The chief runs the callbacks, and every rank learns what came of it."""
        if hook not in self._hooks:
            return
        step, reports = self.progress.step, []
        if self.callbacks is not None:
            try:
                self.callbacks.call(hook, step, *arguments)
            except Exception as error:
                self._callback_error = error
            reports = self._callback_reports(self.callbacks, averaged=hook == "on_step")
        outcome = (reports, bool(self.callbacks and self.callbacks.stopping), bool(self._callback_error))
        reports, self._stopping, failed = self.world.from_chief(outcome)
        for report in reports:
            self.checkpointer.add_to_history(report)
        if failed:
            raise _CallbackFailed

    def _callback_reports(self, callbacks: Callbacks, *, averaged: bool) -> list[Measured]:
        """Sends what was logged. Values that are `averaged` wait for the next log, as the losses do."""
        step, (values, pictures) = self.progress.step, callbacks.take_records()
        reports: list[Measured] = []
        if averaged:
            for key, value in values:
                self.components.meter.add(key, value)
        elif values:
            reports.append(logged := Logged(step, {key: float(value) for key, value in values}))
            self.channel.send(logged)
        if pictures:
            self.checkpointer.writer.catch_up()
            reports.append(self.checkpointer.write_pictures(step, pictures, self.channel.send))
        return reports

    def _report(self, report: Measured) -> None:
        self.checkpointer.add_to_history(report)
        if self.world.is_chief:
            self.channel.send(report)

    def _log(self) -> None:
        step = self.progress.step
        if not self.speed.steps:
            return
        with self.speed.timing(steps=0):  # waits for the device, which is training time
            values = self.components.meter.take()
        values |= {f"lr/{name}": rate for name, rate in self.components.rates(step).items()}
        values |= self.speed.read() | {"train/skipped_updates": self.components.skipped_updates()}
        self._report(Logged(step, values))
        for updater in self.components.updaters.values():
            updater.raise_if_diverged(self.train.max_skipped, final=step == self.train.total_steps)

    def _validate(self) -> bool:
        config, step = self.style.config, self.progress.step
        self.components.share_buffers()
        with scoring(self.style):
            given = self.style.evaluate(step, brief=False)
        # The chief's, so that rounding cannot make ranks differ on when to save or stop.
        scores = self.world.from_chief(as_scores(self.style, "evaluate", given, config.objectives()))
        self._report(validated := Validated(step, scores))
        regular = self._due(self.train.validation_interval)  # else it is only for a scheduler
        if step < config.judged_from() or not regular:
            improved = False
            self.progress.record_uncounted(validated)
        else:
            improved = self.progress.record(validated, config.directions(), config.deciding_score())
        if scores and regular:
            self._call("on_validation", scores)
        return improved

    def _draw(self) -> None:
        step = self.progress.step
        if self.progress.pictured == step:
            return
        self.progress.pictured = step
        pictured = None
        if self.world.is_chief:
            pictured = self.checkpointer.write_pictures(step, draw(self.style, step), self.channel.send)
        pictured = self.world.from_chief(pictured)
        if pictured is not None and pictured.files:
            self.checkpointer.add_to_history(pictured)
