"""Training in this process, without Ray."""

import logging
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import psutil
import torch

from raysr.config.sections import ResourcesConfig
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.backends.channel import TrialChannel
from raysr.launch.backends.in_turn import Stopper, run_in_turn
from raysr.launch.command import Command, Errand, T
from raysr.launch.driver import Driver
from raysr.records.reports import Ended
from raysr.sweep import events as ev
from raysr.sweep.resources import Allocation, Capacity, NodeGroup
from raysr.system.cores import usable_cores
from raysr.system.gpus import why_no_gpu
from raysr.training.device.precision import restoring_settings
from raysr.training.device.world import World
from raysr.training.past_rehearsals import PastRehearsals
from raysr.training.trial import describe_failure, run_trial
from raysr.views.wording import format_bytes

log = logging.getLogger(__name__)


class LocalBackend:
    """Trains one trial at a time in this process."""

    has_data = True

    def __init__(self) -> None:
        self._threads = torch.get_num_threads()

    @contextmanager
    def starting(self, command: Command) -> Iterator[None]:
        experiment, tune = command.experiment, command.experiment.config.tune
        space = tune.space if tune and command.sweep else {}
        sizes = [
            {key: each} for key in space if key.startswith("resources") for each in space[key].examples()
        ]
        with experiment.locating_errors():
            for size in sizes or [{}]:
                _check_fits(experiment.for_trial(size).config.resources)
        with restoring_settings():
            yield

    def run_errand(self, command: Command, errand: Errand[T], finished: Collection[str] = ()) -> T:
        with restoring_settings():
            return errand(command.experiment, self.take_device)

    def train(self, driver: Driver) -> None:
        worker = _Worker(driver, self)
        with driver.stop.catching_signals(patient=True):
            run_in_turn(
                driver,
                Capacity(1, lambda _: Allocation(1, 1, 0)),
                worker.perform,
                worker.work,
                _stopper(driver),
            )

    def take_device(self, trial: Experiment) -> torch.device:
        """It also gives torch the threads that the trial asks for."""
        resources = trial.config.resources
        _check_fits(resources)
        torch.set_num_threads(math.ceil(resources.cpus_per_worker or min(usable_cores(), self._threads)))
        use_gpu = resources.gpus_per_worker != 0 and torch.cuda.is_available()
        return torch.device("cuda", torch.cuda.current_device()) if use_gpu else torch.device("cpu")


class _Channel(TrialChannel):
    """No other thread watches for a signal or the end of the time budget, so the loop's poll does."""

    def __init__(self, driver: Driver, job: ev.RunTrial) -> None:
        super().__init__(job.group, driver.send, waits_for_verdicts=job.waits_for_verdicts)
        self._driver = driver

    def interrupted(self) -> bool:
        driver = self._driver
        return super().interrupted() or bool(driver.stop) or driver.clock() >= driver.sweep.budget.deadline


class _Worker:
    """This process as the sweep's only worker."""

    def __init__(self, driver: Driver, backend: LocalBackend) -> None:
        self._driver = driver
        self._backend = backend
        self._jobs: list[tuple[ev.RunTrial, _Channel]] = []
        self._channel: _Channel | None = None
        self._past = PastRehearsals()

    def perform(self, action: ev.Action) -> ev.Event | None:
        match action:
            case ev.StartGroup(group):
                return ev.GroupReady(group)
            case ev.RunTrial():
                self._channel = _Channel(self._driver, action)
                self._jobs.append((action, self._channel))
            case ev.SendVerdict(_, verdict) if self._channel:
                self._channel.receive(verdict)
        return None

    def work(self) -> None:
        while self._jobs:  # a trial comes again if it is restarted
            self._run(*self._jobs.pop())

    def _run(self, job: ev.RunTrial, channel: _Channel) -> None:
        driver = self._driver
        world = World(self._backend.take_device(job.experiment))
        try:
            options = driver.options_for(job)
            status = run_trial(job.experiment, driver.folder / job.trial, world, channel, options, self._past)
        except Exception as error:
            failure = describe_failure(error)
            if isinstance(error, torch.AcceleratorError) and world.device.type == "cuda":
                advice = "This process cannot use the GPU again. Run the same command to continue."
                failure = replace(failure, kind="error", message=f"{failure.message} {advice}")
                return driver.send(ev.Reported(job.group, Ended("failed", failure)), ev.Stop())
            return channel.send(Ended("failed", failure))
        channel.send(Ended(status))


def _check_fits(resources: ResourcesConfig) -> None:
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
    _check_node(resources)
    cores = usable_cores()
    if (resources.cpus_per_worker or 0) > cores:
        raise InputError(
            f"needs {resources.cpus_per_worker:g} CPUs, and {cores} are available. Ask for fewer.",
            key="resources.cpus_per_worker",
        )


def _check_node(resources: ResourcesConfig) -> None:
    """This machine is the only node, and has no labels."""
    gpu = torch.cuda.get_device_name() if resources.accelerator and torch.cuda.is_available() else "no GPU"
    total = psutil.virtual_memory().total
    if resources.accelerator and f"-{resources.accelerator}-" not in f"-{gpu.replace(' ', '-')}-":
        key, problem = "resources.accelerator", f"this machine has {gpu}"
    elif (resources.memory or 0) > total:
        key, problem = "resources.memory", f"this machine has {format_bytes(total)}"
    elif not NodeGroup(0, 0).has_labels(tuple(resources.labels.items())):
        key, problem = "resources.labels", "this machine has no labels"
    else:
        return
    raise InputError(f"--local uses no other node, and {problem}. To train here, add {key}=null.", key=key)


def _stopper(driver: Driver) -> Stopper | None:
    """`asha` and `median` are Tune's own schedulers here too. They need no running Ray."""
    sweep = driver.sweep
    if sweep.tune.scheduler.type not in ("asha", "median"):
        return None
    from raysr.launch.backends.cluster.early_stopping import EarlyStopper

    stopper = EarlyStopper(sweep.tune.scheduler, sweep.experiment.config.objectives())
    stopper.recall_ended(driver)
    return stopper
