"""Checks that one worker makes for the driver, which may have neither the data nor a GPU."""

import logging
import math
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import ray
import torch
from ray.exceptions import RayError

from raysr.config.reader import Document
from raysr.config.user_code import define_in_main
from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment, from_document
from raysr.launch.backends.cluster import session
from raysr.launch.backends.cluster.jobs.environment import is_submitted
from raysr.launch.backends.cluster.room import usable_nodes
from raysr.launch.backends.cluster.worker_pool import pickled_definitions
from raysr.sweep.plan import Plan
from raysr.sweep.resources import Allocation, capacity_for
from raysr.system.notices import forwarding_logs
from raysr.system.signals import StopRequest

log = logging.getLogger(__name__)

T = TypeVar("T")


@contextmanager
def connected(address: str | None, stop: StopRequest) -> Iterator[None]:
    """Connect to Ray for a check, which a signal ends at once."""
    with (
        stop.catching_signals(patient=False),
        session.connected(address),
        stop.catching_signals(patient=False),  # starting Ray has replaced the handler of SIGTERM
    ):
        yield


def worker_for(experiment: Experiment, plan: Plan, *, embedded: bool) -> Allocation:
    """What a worker of the first trial has. It also refuses a run whose workers could never fit."""
    with experiment.locating_errors():
        capacity = capacity_for(experiment, plan, len(plan), usable_nodes(experiment, embedded=embedded))
        return capacity.allocation(experiment.for_trial(next(iter(plan.values()))).config.resources)


def run_errand(experiment: Experiment, errand: Callable[[Any], T], worker: Allocation, subject: str) -> T:
    """Call `errand` with the experiment on a worker of this size. `subject` is what it checks."""
    resources = experiment.config.resources
    job = (experiment.document, experiment.folder, pickled_definitions(experiment), errand, worker.cpus)
    asked = {"num_cpus": worker.cpus, "num_gpus": worker.gpus}
    asked |= {"max_restarts": resources.max_restarts, "max_task_retries": resources.max_restarts}
    actor: Any = ray.remote(_Runner).options(**asked).remote()
    try:
        if not ray.wait([actor.ready.remote()], timeout=resources.max_wait)[0]:
            raise RunError(
                f"no node had {worker.cpus:g} CPUs and {worker.gpus:g} GPUs free within "
                f"`resources.max_wait`, to check {subject} on. Raise that, or run the command again."
            )
        outcome: T | Exception
        notes, outcome = ray.get(actor.run.remote(*job))
    except RayError as failure:
        raise RunError(f"the worker that checks {subject} failed: {failure}") from None
    finally:
        ray.kill(actor)
    for note in notes:
        log.warning("%s", note)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class _Runner:
    """An actor, so that waiting for a node can be told from working."""

    def ready(self) -> None:
        return None

    def run(
        self, document: Document, folder: Path, definitions: bytes, errand: Callable[[Any], T], cpus: float
    ) -> tuple[list[str], T | Exception]:
        if folder.is_dir() and not is_submitted():
            os.chdir(folder)
        define_in_main(pickle.loads(definitions))
        torch.set_num_threads(math.ceil(cpus))
        notes: list[str] = []
        try:
            with forwarding_logs(notes.append):
                return notes, errand(from_document(document, folder))
        except (InputError, RunError, OSError) as error:
            return notes, error
