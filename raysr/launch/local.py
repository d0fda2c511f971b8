"""One trial in this process, without Ray."""

import math

import torch

from raysr.errors import InputError
from raysr.launch.run import RunOptions, recording
from raysr.process.cores import usable_cores
from raysr.process.signals import StopRequest
from raysr.runs.record import RunRecord
from raysr.runs.recorder import Recorder
from raysr.runs.trial import describe_failure, run_trial
from raysr.training.loop import Verdict
from raysr.training.reports import Ended, Report
from raysr.training.world import World


class _DirectChannel:
    def __init__(self, recorder: Recorder, trial_id: str, stop: StopRequest) -> None:
        self._recorder = recorder
        self._trial_id = trial_id
        self._stop = stop

    def send(self, report: Report) -> None:
        self._recorder.report(self._trial_id, report)

    def interrupted(self) -> bool:
        return bool(self._stop)

    def verdict(self) -> Verdict:
        return "continue"


def _choose_device(launch: RunOptions) -> torch.device:
    resources = launch.experiment.config.resources
    if resources.workers > 1:
        raise InputError(
            "--local is one process. Add resources.workers=1, or leave out --local.", key="resources.workers"
        )
    if resources.gpus_per_worker and not torch.cuda.is_available():
        raise InputError("needs a GPU, but this machine has none", key="resources.gpus_per_worker")
    cores = usable_cores()
    if (resources.cpus_per_worker or 0) > cores:
        raise InputError(
            f"needs {resources.cpus_per_worker:g} CPUs, and {cores} are available. Ask for fewer.",
            key="resources.cpus_per_worker",
        )
    torch.set_num_threads(math.ceil(resources.cpus_per_worker or min(cores, torch.get_num_threads())))
    use_gpu = resources.gpus_per_worker != 0 and torch.cuda.is_available()
    return torch.device("cuda", torch.cuda.current_device()) if use_gpu else torch.device("cpu")


def run_here(launch: RunOptions) -> RunRecord:
    experiment = launch.experiment
    with experiment.locating_errors():
        world = World(_choose_device(launch))
    with recording(launch, data_is_here=True) as recorder, launch.stop.catching_signals(patient=True):
        for trial_id, params in recorder.remaining.items():
            if launch.stop:
                break
            trial = experiment.for_trial(params)
            recorder.begin_trial(trial_id, trial.values)
            channel = _DirectChannel(recorder, trial_id, launch.stop)
            try:
                ended = Ended(
                    run_trial(trial, recorder.folder / trial_id, world, channel, recorder.resume_from)
                )
            except Exception as error:
                ended = Ended("failed", describe_failure(error))
            recorder.report(trial_id, ended)
    return recorder.record
