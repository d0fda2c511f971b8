"""Checks that one worker makes for the driver, which may have neither the data nor a GPU."""

import logging
import math
import os
import pickle
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from raysr.config.reader import Document
from raysr.config.user_code import define_in_main
from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster.jobs.environment import is_submitted
from raysr.launch.backends.cluster.scouting import Scout
from raysr.launch.backends.cluster.session import Connection
from raysr.launch.backends.cluster.worker_pool import pickled_definitions
from raysr.launch.command import Command, Errand, T
from raysr.records.queued import shown_as_queued
from raysr.sweep.plan import Plan
from raysr.sweep.resources import Allocation
from raysr.sweep.schedulers import checked_plan
from raysr.sweep.watchdog import Watchdog
from raysr.system.allocator import return_freed_memory
from raysr.system.heartbeat import Activity, ThreadWatch
from raysr.system.notices import forwarding_logs
from raysr.training.device.precision import restoring_settings

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 5


def run_errand(connection: Connection, command: Command, errand: Errand[T], finished: Collection[str]) -> T:
    """On one worker, or in the driver for a run on this machine's CPU."""
    experiment, stop, workers = command.experiment, command.stop, {}
    resources = experiment.config.resources
    gpus = resources.gpus_per_worker
    on_cpu = gpus == 0 or (gpus is None and not resources.accelerator and not torch.cuda.is_available())
    # The driver must not use a GPU, since a process keeps some of its memory for good.
    # Several stages need Ray on a CPU too, which tells whether each one's workers fit.
    if connection.is_embedded and on_cpu and len(experiment.stages) == 1:
        with _ending_a_stall(resources.max_stall), restoring_settings():
            if connection.is_starting:  # that needs cores, and torch's threads all wait for the slowest
                torch.set_num_threads(max(1, torch.get_num_threads() // 2))
            outcome = errand(experiment, lambda _: torch.device("cpu"))
        return_freed_memory()  # or the driver would hold a step's activations for the whole run
        return outcome
    with (
        stop.catching_signals(patient=False),
        connection.ready(),
        stop.catching_signals(patient=False),  # starting Ray has replaced the handler of SIGTERM
    ):
        scout = Scout(
            experiment.name,
            resources.max_wait,
            stop,
            connection.is_embedded,
            checking=True,
            progress="checking",
            queued=partial(shown_as_queued, experiment.run_folder),
        )
        for name, stage in experiment.experiments.items():
            if name not in finished:
                with experiment.naming_stage(name), stage.locating_errors():
                    plan = checked_plan(stage, sweep=command.sweep)
                    workers[stage.name] = _worker_for(stage, plan, scout)
        devices = {name: torch.device("cuda:0" if each.gpus else "cpu") for name, each in workers.items()}
        largest = max(workers.values(), key=lambda worker: (worker.gpus, worker.cpus))
        with experiment.locating_errors():
            return _run_on(
                replace(largest, workers=1),
                scout,
                experiment,
                lambda whole: errand(whole, lambda stage: devices[stage.name]),
            )


class _Stalled(BaseException):
    """No `Exception`, so that neither a check nor the user's code takes it for a failure of its own."""


@contextmanager
def _ending_a_stall(max_stall: float) -> Iterator[None]:
    """Interrupts the block by a signal, which only the main thread can be sent."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_kill"):
        yield
        return
    watch, watched, ended, stalls = ThreadWatch(), threading.get_ident(), threading.Event(), list[str]()

    def look() -> None:
        watchdog, seconds = Watchdog(1, max_stall), min(max_stall / 4, _SECONDS_BETWEEN_LOOKS)
        while not ended.wait(seconds):
            watchdog.hear(0, watch.look())
            if stall := watchdog.wait(seconds):
                stalls.append(f"the check of the run {stall}")
                return signal.pthread_kill(watched, signal.SIGUSR2)

    def interrupt(*_: object) -> None:
        if stalls and not ended.is_set():
            raise _Stalled

    before, thread = signal.signal(signal.SIGUSR2, interrupt), threading.Thread(target=look, daemon=True)
    thread.start()
    try:
        yield
    except _Stalled:
        raise RunError(stalls[0]) from None
    finally:
        ended.set()
        thread.join()
        signal.signal(signal.SIGUSR2, before)


def _worker_for(stage: Experiment, plan: Plan, scout: Scout) -> Allocation:
    """What a worker of the first trial has."""
    capacity = scout.capacity(stage, plan, len(plan))
    return capacity.allocation(stage.for_trial(next(iter(plan.values()))).config.resources)


def _run_on(worker: Allocation, scout: Scout, experiment: Experiment, errand: Callable[[Any], T]) -> T:
    resources = experiment.config.resources
    job = (experiment.document, experiment.folder, pickled_definitions(experiment), errand, worker.cpus)
    with scout.holding(worker) as place:
        actor: Any = (
            ray.remote(_Runner)
            .options(
                num_cpus=worker.cpus,
                num_gpus=worker.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(place.placement_group),
                max_concurrency=2,
                max_restarts=resources.max_restarts,
                max_task_retries=resources.max_restarts,
            )
            .remote()
        )
        try:
            ready = actor.ready.remote()
            while not ray.wait([ready], timeout=_SECONDS_BETWEEN_LOOKS)[0]:
                scout.keep_claim(worker)
            outcome: T | Exception
            running = actor.run.remote(*job)
            notes, outcome = _watched(actor, running, resources.max_stall, lambda: scout.keep_claim(worker))
        except RayError as failure:
            raise RunError(f"the worker that checks the run failed: {failure}") from None
        finally:
            ray.kill(actor)
    for note in notes:
        log.warning("%s", note)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _watched(actor: Any, outcome: Any, max_stall: float, meanwhile: Callable[[], None]) -> Any:
    watchdog, seconds = Watchdog(1, max_stall), min(max_stall / 4, _SECONDS_BETWEEN_LOOKS)
    look = actor.look.remote()
    while not ray.wait([outcome], timeout=seconds)[0]:
        meanwhile()
        if ray.wait([look], timeout=0)[0]:
            watchdog.hear(0, ray.get(look))
            look = actor.look.remote()
        if stall := watchdog.wait(seconds):
            raise RunError(f"the worker that checks the run {stall}")
    return ray.get(outcome)


class _Runner:
    """An actor, so that starting can be told from working, and working from hanging."""

    _watch: ThreadWatch | None = None

    def look(self) -> Activity:
        return self._watch.look() if self._watch else Activity(moved=True, place="", waiting=False)

    def ready(self) -> None:
        return None

    def run(
        self, document: Document, folder: Path, definitions: bytes, errand: Callable[[Any], T], cpus: float
    ) -> tuple[list[str], T | Exception]:
        self._watch = ThreadWatch()
        if folder.is_dir() and not is_submitted():
            os.chdir(folder)
        define_in_main(pickle.loads(definitions))
        torch.set_num_threads(math.ceil(cpus))
        notes: list[str] = []
        try:
            with forwarding_logs(notes.append):
                return notes, errand(Experiment(document, folder))
        except (InputError, RunError, OSError) as error:
            return notes, error
