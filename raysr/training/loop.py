"""The training loop, which all styles share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, Literal, Protocol

import torch

from raysr.data.stream import BatchStream
from raysr.process.heartbeat import beat
from raysr.training.checkpoint.checkpointer import Checkpointer
from raysr.training.components import Interruption
from raysr.training.profiling import StepTracer
from raysr.training.progress import Progress
from raysr.training.randomness import seed_everything, seeded
from raysr.training.reports import Logged, Measured, Report, Status, Validated
from raysr.training.speed import Speedometer
from raysr.training.style import Style

Verdict = Literal["continue", "stop", "interrupt"]


class Channel(Protocol):
    """How a rank talks to the driver: it sends reports, and learns whether to go on."""

    def send(self, report: Report) -> None:
        """Never blocks. Called on the chief alone, from any thread."""

    def interrupted(self) -> bool:
        """Never blocks."""

    def verdict(self) -> Verdict:
        """Called on the chief after each validation but the last. May wait for a scheduler."""


@contextmanager
def scoring(style: Style[Any]) -> Iterator[None]:
    components = style.components
    with components.evaluating(), seeded(components.device, style.config.seed, "evaluation"):
        yield


def take_step(style: Style[Any], step: int, batches: BatchStream) -> None:
    components = style.components
    seed_everything(components.device, style.config.seed, "step", step, components.world.rank)
    if components.train.compile:  # CUDA graphs may now overwrite the last step's outputs, and only those
        torch.compiler.cudagraph_mark_step_begin()
    style.step(step, batches)
    components.update_averages()
    beat()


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

    def run(self) -> Status:
        progress = self.progress
        with self.checkpointer.writer, closing(self.tracer):
            # An interrupt may have saved this step before its validation, which is then done now.
            status = self._after_step() if progress.step else None
            while status is None:
                with self.tracer.tracing(progress.step + 1), self.speed.timing(steps=1):
                    take_step(self.style, progress.step + 1, self.batches)
                progress.step += 1
                progress.samples = self.batches.position
                if self._due(self.train.log_every):
                    self._log()
                status = self._after_step()
            self.checkpointer.save(progress, self.channel.send)
        return status

    def _due(self, interval: int) -> bool:
        return self.progress.step % interval == 0 or self.progress.step == self.train.total_steps

    def _after_step(self) -> Status | None:
        """Do what is due after a step. Gives the trial's final status, or None to go on."""
        train, progress = self.train, self.progress
        keeping = train.keep_every and progress.step % train.keep_every == 0
        scored = progress.last is not None and progress.last.step == progress.step
        validating = self._due(train.validation_interval) and not scored and self.style.config.set_names()
        drawing = self._due(train.pictures_every or train.validation_interval)
        saving = self._due(train.checkpoint_every or train.validation_interval)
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
            self.checkpointer.save(progress, self.channel.send)
        if progress.step == train.total_steps:
            return "finished"
        verdict = "stop" if progress.has_stalled(train.patience) else "continue"
        if validating and verdict == "continue":
            verdict = self.world.from_chief(self.channel.verdict() if self.world.is_chief else "continue")
        if verdict == "stop":
            self._log()
            self._draw()
            return "stopped"
        if self.pause_at is not None and progress.step >= self.pause_at:
            return "interrupted"
        interrupted = verdict == "interrupt" or self.channel.interrupted()
        interrupted, overdue = self.world.any_of_each(interrupted, self.checkpointer.overdue)
        if overdue and not interrupted:
            self.checkpointer.writer.catch_up()
            self.checkpointer.save(progress, self.channel.send)
        return "interrupted" if interrupted else None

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
            validated = Validated(step, self.style.evaluate(step))
        self._report(validated)
        return self.progress.record(validated, config.directions(), config.deciding_score())

    def _draw(self) -> None:
        step = self.progress.step
        if self.progress.pictured == step:
            return
        self.progress.pictured = step
        pictured = None
        if self.world.is_chief:
            with scoring(self.style):
                pictured = self.checkpointer.write_pictures(step, self.channel.send)
        pictured = self.world.from_chief(pictured)
        if pictured is not None and pictured.files:
            self.checkpointer.add_to_history(pictured)
