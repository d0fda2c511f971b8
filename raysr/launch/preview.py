"""The first training samples of an experiment as one picture. Builds no network."""

import logging
from contextlib import closing

from torch import Tensor

from raysr.data.custom import as_given
from raysr.data.naming import files_of
from raysr.data.stream import BatchStream
from raysr.errors import InputError, suggest
from raysr.experiment.load import Experiment
from raysr.models.load import default_device
from raysr.training.device.world import World
from raysr.training.setup import TrialSetup

log = logging.getLogger(__name__)


def choose_stage(experiment: Experiment, name: str | None) -> Experiment:
    if name is None:
        name = next(iter(experiment.stages))
        if len(experiment.stages) > 1:
            log.info("These are the samples of the stage '%s'. --stage chooses another.", name)
    if name not in experiment.stages:
        raise InputError(f"there is no stage '{name}'. {suggest(name, filter(None, experiment.stages))}")
    return experiment.experiments[name]


def preview_samples(experiment: Experiment, count: int) -> tuple[Tensor, list[str]]:
    """The sheet, and each sample's file where the data knows it."""
    device = default_device()
    with experiment.locating_errors():
        setup = TrialSetup.load(experiment, World(device), experiment.run_folder)
        to_float = experiment.config.train.to_float
        with closing(BatchStream(setup.data, batch_size=count, device=device, to_float=to_float)) as batches:
            (batch,) = next(batches)
        sheet = experiment.style.preview(setup.experiment.config, as_given(setup.data), batch)
        return sheet, files_of(as_given(setup.data), batch)
