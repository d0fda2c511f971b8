"""A trial's data, and all else that its style is built from."""

import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from raysr.config.gates import busiest_steps, gates_in
from raysr.config.reader import Document
from raysr.data.custom import as_given, as_source
from raysr.data.images.problems import reporting_together
from raysr.data.seeding import seed_everything
from raysr.data.source import BatchSource
from raysr.data.stream import BatchStream, check_batch_fits
from raysr.errors import InputError, under_key
from raysr.storage.paths import StoredPath
from raysr.training.auto.memory_format import fixed_format
from raysr.training.device.precision import device_name, release_memory
from raysr.training.device.world import World
from raysr.training.interface.components import Components
from raysr.training.interface.style import Style
from raysr.training.interface.style_config import StyleConfig
from raysr.training.style_checks import check_attributes
from raysr.weights.probe import Call
from raysr.weights.reference import with_starts_of


class TrialExperiment(Protocol):
    """What training needs of a `raysr.Experiment` whose swept keys have one trial's values."""

    config: StyleConfig
    style: type[Style[Any]]
    document: Document

    @property
    def values(self) -> dict[str, Any]: ...

    @property
    def run_folder(self) -> StoredPath: ...

    def check_variables(self) -> None: ...

    def in_steps(self, steps_per_epoch: float) -> "TrialExperiment": ...

    def locate(self, error: InputError) -> InputError: ...


@dataclass
class Choices:
    """What a rehearsal finds out for the trial that follows it, such as what each `auto` means."""

    machine: tuple[str, str, int]
    """The host, the kind of device and the number of ranks that they hold for."""
    memory_format: str
    format_seconds: dict[str, float] | None = None
    """A step's time in each memory format, if these were timed."""
    precision: str | None = None
    loaders: int = 0
    first_calls: dict[str, Call] = field(default_factory=dict)
    """How each network is called."""


@dataclass
class TrialSetup:
    """A trial's data, loaded, and its experiment with epochs converted to steps."""

    experiment: TrialExperiment
    data: BatchSource
    steps_per_epoch: float
    world: World
    folder: StoredPath
    choices: Choices

    @classmethod
    def load(cls, experiment: TrialExperiment, world: World, folder: StoredPath) -> "TrialSetup":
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
        machine = (socket.gethostname(), device_name(world.device), world.size)
        choices = Choices(machine, fixed_format(config, world.device.type) or "channels_last")
        return cls(experiment.in_steps(steps_per_epoch), data, steps_per_epoch, world, folder, choices)

    def build(self, interrupted: Callable[[], bool] = lambda: False) -> Style[Any]:
        config = self.experiment.config
        release_memory(self.world.device)  # that of the rehearsal
        components = Components(
            config.train,
            world=self.world,
            folder=self.folder,
            steps_per_epoch=self.steps_per_epoch,
            memory_format=self.choices.memory_format,
            precision=self.choices.precision,
            interrupted=interrupted,
        )
        seed_everything(self.world.device, config.seed, "build")
        with _reporting_all_sets(self.experiment), with_starts_of(self.experiment.run_folder):
            style = self.experiment.style(config, components, as_given(self.data))
        check_attributes(style)
        style.add_metrics()
        return style

    def stream(self, position: int, loaders: int | None) -> BatchStream:
        train, world = self.experiment.config.train, self.world
        return BatchStream(
            self.data,
            batch_size=train.batch_size,
            accumulate=train.accumulate,
            rank=world.rank,
            world_size=world.size,
            position=position,
            device=world.device,
            loaders=self.choices.loaders if loaders is None else loaders,
            to_float=train.to_float,
        )

    def busiest_steps(self) -> Sequence[int]:
        config = self.experiment.config
        return busiest_steps([gate for _, gate in gates_in(config)], config.train.total_steps)


def _reporting_all_sets(experiment: TrialExperiment) -> AbstractContextManager[None]:
    config, open_set = experiment.config, experiment.style.validation_data
    sets = {f"data.val.{name}": partial(open_set, config, name) for name in config.set_names()}
    return reporting_together(sets, experiment.locate)
