"""Rehearsing one trial in full, in this process alone, for a trial that will not start at once."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.launch.preflight import trial_options
from raysr.records.result import RunRecord
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import Params
from raysr.training.device.precision import configured_device
from raysr.training.device.world import World
from raysr.training.options import RunOptions
from raysr.training.rehearsal import Rehearsal, rehearse
from raysr.training.setup import TrialSetup
from raysr.training.trial import describe_failure


def rehearse_in_full(
    experiment: Experiment, name: str, params: Params, device: torch.device, scratch: StoredPath
) -> Rehearsal:
    """One trial, in this process alone. It saves in its own folder under `scratch`."""
    trial, folder = experiment.for_trial(params), experiment.run_folder
    config, options = trial.config, trial_options(RunRecord.find(folder), folder, RunOptions())
    with (
        _explaining(name, params),
        trial.locating_errors(),
        configured_device(device, config.train.deterministic),
    ):
        setup = TrialSetup.load(trial, World(device, alone=True), folder / name)
        # One process does the work of all the workers, so its micro-batches must be as small as theirs.
        shares = config.train.accumulate * config.resources.workers
        alone = trial.for_trial({"resources.workers": 1, "train.accumulate": shares})
        setup.experiment = alone.in_steps(setup.steps_per_epoch)
        return rehearse(setup, options, scratch / name)


@contextmanager
def _explaining(trial: str, params: Params) -> Iterator[None]:
    which = f"\nThat is trial {trial}, with {redact_values(params)}." if params else ""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}{which}") from error
    except Exception as error:
        failure = describe_failure(error)
        raise RunError(f"the trial step failed: {failure.message}{which}\n\n{failure.traceback}") from error
