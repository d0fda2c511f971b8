"""Where a trial is tried before its run begins. The driver may have neither the data nor a GPU."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch

from raysr.experiment.load import Experiment
from raysr.training.device.precision import restoring_settings

T = TypeVar("T")

DeviceFor = Callable[[Experiment], torch.device]
"""The device that a stage, or a file without stages, trains on."""
Errand = Callable[[Experiment, DeviceFor], T]


class Site(Protocol):
    """A place with the data and the devices that training will have."""

    @property
    def has_data(self) -> bool:
        """Whether the driver's own process can read the data too."""

    def run(
        self, experiment: Experiment, errand: Errand[T], subject: str, finished: Collection[str] = ()
    ) -> T:
        """Calls the errand there, so it must be picklable. An error names the `subject` that it checks.

        The `finished` stages need no device.
        """


@dataclass(frozen=True)
class ThisProcess:
    """The site of a run that trains in the driver's process."""

    device_for: DeviceFor = lambda experiment: torch.device("cpu")
    has_data = True

    def run(
        self, experiment: Experiment, errand: Errand[T], subject: str, finished: Collection[str] = ()
    ) -> T:
        with restoring_settings():
            return errand(experiment, self.device_for)
