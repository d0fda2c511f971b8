"""Training in this process, without Ray."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace

import torch

from raysr.config.sections import ResourcesConfig
from raysr.config.stages import StageFile
from raysr.errors import InputError
from raysr.experiment.load import Experiment, StagedExperiment
from raysr.launch.driver import Driver
from raysr.launch.run import RunOptions, open_driver
from raysr.launch.stage_check import rehearse_stages
from raysr.records.reports import Ended, Report
from raysr.records.result import RunRecord
from raysr.sweep import events as ev
from raysr.sweep.resources import Allocation, Capacity
from raysr.system.cores import usable_cores
from raysr.system.gpus import why_no_gpu
from raysr.system.signals import StopRequest
from raysr.training.device.world import World
from raysr.training.loop import Verdict
from raysr.training.trial import describe_failure, run_trial

log = logging.getLogger(__name__)


class _LocalEngine:
    """Plays both Tune and the one worker for the sweep, and is the training loop's channel."""

    def __init__(self, driver: Driver, world: World, stop: StopRequest) -> None:
        self._driver = driver
        self._world = world
        self._stop = stop
        self._job: ev.RunTrial | None = None
        self._interrupted = False

    def run(self) -> None:
        driver = self._driver
        driver.engine = self._perform
        driver.send(ev.Start(Capacity(1, lambda _: Allocation(1, 1, 0)), early_stopping=False))
        while self._job is not None or not driver.sweep.exhausted:
            job, self._job = self._job, None
            if job is None:
                driver.send(ev.TrialWanted())
                continue
            self._group, folder = job.group, driver.folder / job.trial
            try:
                status = run_trial(
                    job.experiment,
                    folder,
                    self._world,
                    self,
                    driver.resume_from,
                    job.round_after,
                    driver.callbacks,
                    driver.sweep.record.began_in_fp32,
                )
                ended = Ended(status)
            except Exception as error:
                failure = describe_failure(error)
                if isinstance(error, torch.AcceleratorError) and self._world.device.type == "cuda":
                    advice = "This process cannot use the GPU again. Run the same command to continue."
                    failure = replace(failure, kind="error", message=f"{failure.message} {advice}")
                ended = Ended("failed", failure)
            self.send(ended)

    def _perform(self, action: ev.Action) -> ev.Event | None:
        match action:
            case ev.StartGroup(group):
                return ev.GroupReady(group)
            case ev.AddTrial(trial):
                return ev.Advance(trial)
            case ev.SendResult(trial, result) if isinstance(result, str) or result.get("done"):
                return ev.Release(trial)
            case ev.RunTrial():
                self._job = action
            case ev.SendVerdict(_, "interrupt"):
                self._interrupted = True
        return None

    def send(self, report: Report) -> None:
        self._driver.send(ev.Reported(self._group, report))

    def interrupted(self) -> bool:
        return self._interrupted or bool(self._stop)

    def verdict(self) -> Verdict:
        return "continue"


def _choose_device(resources: ResourcesConfig) -> torch.device:
    if resources.workers > 1:
        raise InputError(
            "--local is one process. Add resources.workers=1, or leave out --local.", key="resources.workers"
        )
    if resources.is_range:
        log.warning("--local is one process, so the trial stays at the low end of `resources.workers`")
    if resources.gpus_per_worker and (cause := why_no_gpu()):
        raise InputError(
            f"needs a GPU, but {cause}. Set this to 0 for the CPU.", key="resources.gpus_per_worker"
        )
    cores = usable_cores()
    if (resources.cpus_per_worker or 0) > cores:
        raise InputError(
            f"needs {resources.cpus_per_worker:g} CPUs, and {cores} are available. Ask for fewer.",
            key="resources.cpus_per_worker",
        )
    torch.set_num_threads(math.ceil(resources.cpus_per_worker or min(cores, torch.get_num_threads())))
    use_gpu = resources.gpus_per_worker != 0 and torch.cuda.is_available()
    return torch.device("cuda", torch.cuda.current_device()) if use_gpu else torch.device("cpu")


def run_here(options: RunOptions) -> RunRecord:
    with options.experiment.locating_errors():
        world = World(_choose_device(options.experiment.config.resources))
    with open_driver(options, data_is_here=True) as driver, options.stop.catching_signals(patient=True):
        _LocalEngine(driver, world, options.stop).run()
    return driver.sweep.record


class LocalRunner:
    """Trains stages in this process. Each finds the threads that the process had at first."""

    def __init__(self) -> None:
        self._threads = torch.get_num_threads()

    def rehearse(self, experiment: StagedExperiment, settled: Mapping[str, StageFile]) -> None:
        rehearse_stages(experiment, settled, self._device_for, sweep=False)

    def _device_for(self, stage: Experiment) -> torch.device:
        torch.set_num_threads(self._threads)
        return _choose_device(stage.config.resources)

    def run(self, options: RunOptions) -> RunRecord:
        torch.set_num_threads(self._threads)
        return run_here(options)
