"""The first training samples of an experiment as one picture. Builds no network."""

from contextlib import closing

from torch import Tensor

from raysr.data.stream import BatchStream
from raysr.experiment import Experiment
from raysr.inference.load import default_device
from raysr.runs.trial import TrialSetup
from raysr.training.world import World


def preview_samples(experiment: Experiment, count: int) -> Tensor:
    device = default_device()
    with experiment.locating_errors():
        setup = TrialSetup.load(experiment, World(device), experiment.run_folder)
        with closing(BatchStream(setup.data, batch_size=count, device=device)) as batches:
            (batch,) = next(batches)
        return experiment.style.preview(setup.experiment.config, setup.data, batch)
