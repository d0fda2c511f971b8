"""The worker groups of one command, as Ray Train runs them."""

import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import ray
from ray import cloudpickle

from raysr.config.parts import paths_in
from raysr.config.user_code import definitions_in_main
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster.messages import Job
from raysr.launch.backends.cluster.node_checks import marked, survey_nodes
from raysr.launch.backends.cluster.queues import DRIVER, MessageQueues
from raysr.launch.backends.cluster.room import ClusterRoom, usable_nodes
from raysr.launch.backends.cluster.worker_group import WorkerGroup
from raysr.launch.driver import Driver
from raysr.sweep import events as ev
from raysr.sweep.plan import representative_trials
from raysr.sweep.resources import Capacity, capacity_for, places
from raysr.sweep.state import Sweep

_POLL_SECONDS = 0.5  # to notice a signal. Each poll takes a core from training for a moment
_EXIT_SECONDS = 3
_HEARTBEAT_SECONDS = 10


def pickled_definitions(experiment: Experiment) -> bytes:
    definitions = definitions_in_main(experiment.document.values)
    return pickled(definitions, names=definitions)


def pickled(value: object, names: Iterable[str]) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InputError(
            f"{', '.join(names)} cannot be sent to the workers ({error}). "
            "Let it use no open file or connection of this process, or move it into a module."
        ) from None


class WorkerPool:
    """Carries out the sweep's actions on worker groups, and brings their messages to the driver."""

    def __init__(
        self, driver: Driver, queues: MessageQueues, capacity: Capacity, scratch: str, marker: bytes | None
    ) -> None:
        self._driver = driver
        self.queues = queues
        self.capacity = capacity
        self._scratch = scratch
        self._marker = marker
        self._definitions = pickled_definitions(driver.sweep.experiment)
        pickled(driver.options, names=driver.options.run.callbacks)  # refused before any worker starts
        self._groups: dict[int, WorkerGroup] = {}
        self._room = ClusterRoom()
        self._ready: set[int] = set()
        self._closing = self._closed = False

    def perform(self, action: ev.Action) -> ev.Event | None:
        match action:
            case ev.StartGroup(group, allocation):
                placed = ray.util.placement_group([allocation.bundle] * allocation.workers)
                self._groups[group] = WorkerGroup(group, allocation, placed, self.queues, self._scratch)
            case ev.RetireGroup(group):
                self._groups[group].retire()
            case ev.KillGroup(group):
                self._groups[group].kill()
            case ev.RunTrial():
                self._groups[action.group].tell(self._job(action))
            case ev.SendVerdict(group, verdict):
                self._groups[group].tell(verdict)
            case ev.CheckRoom(worker):
                return ev.Room(self._room.count(worker))
            case ev.AskForNodes(allocation):
                self._room.ask_for(allocation)
            case ev.CheckPlacement():
                states = {group["state"] for group in ray.util.placement_group_table().values()}
                return ev.Placement(waiting_for_nodes=bool(states & {"PENDING", "RESCHEDULING"}))
        return None

    def _job(self, order: ev.RunTrial) -> Job:
        return Job(
            document=order.experiment.document,
            source_folder=order.experiment.folder,
            definitions=self._definitions,
            run_folder=self._driver.folder,
            marker=self._marker,
            trial_id=order.trial,
            waits_for_verdicts=order.waits_for_verdicts,
            heartbeat_seconds=min(_HEARTBEAT_SECONDS, order.experiment.config.resources.max_stall / 5),
            options=cloudpickle.dumps(self._driver.options_for(order)),
        )

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Receive in a thread. When the block ends the trials get to save, unless it is interrupted."""
        thread = threading.Thread(target=self._receive, daemon=True)
        thread.start()
        patient = True
        try:
            yield
        except BaseException as error:
            patient = not isinstance(error, KeyboardInterrupt)
            self._driver.send(ev.Stop())
            raise
        finally:
            self._closing = True
            try:
                if patient:
                    thread.join()
                    self._wait_for_exits()
            finally:
                self._closed = True
                for group in list(self._groups.values()):
                    group.abandon(0)
                    group.kill()
                self._room.withdraw()

    def _wait_for_exits(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        for number in self._ready & self._groups.keys():
            self._groups[number].abandon(max(0, deadline - time.monotonic()))

    def _receive(self) -> None:
        while not (self._closing and self._driver.sweep.idle):
            try:
                events = self.queues.take(DRIVER, _POLL_SECONDS)
            except Exception as error:  # Ray itself is gone, which Tune notices too
                return self._driver.send(ev.Stop(None if self._closed else error))
            self._driver.send(*events, ev.Tick())
            self._ready.update(event.group for event in events if isinstance(event, ev.GroupReady))
            for event in events:
                if isinstance(event, ev.GroupEnded):
                    self._groups.pop(event.group, None)


@contextmanager
def open_pool(driver: Driver, *, embedded: bool) -> Iterator[WorkerPool]:
    """A pool that is serving, on nodes that have been checked. Meanwhile a signal lets the trials save."""
    sweep = driver.sweep
    capacity = _capacity(sweep, embedded=embedded)
    with (
        tempfile.TemporaryDirectory(prefix="raysr-", ignore_cleanup_errors=True) as scratch,
        marked(driver.folder) as marker,
        closing(MessageQueues.start()) as queues,
    ):
        if not sweep.exhausted and not embedded:
            _check_nodes(sweep, marker, capacity)
        pool = WorkerPool(driver, queues, capacity, scratch, None if embedded else marker)
        with driver.stop.catching_signals(patient=True), pool.serving():
            yield pool


def _capacity(sweep: Sweep, *, embedded: bool) -> Capacity:
    resources = sweep.experiment.config.resources
    nodes = usable_nodes(sweep.experiment, embedded=embedded)
    capacity = capacity_for(sweep.experiment, sweep.remaining, sweep.record.planned_trials, nodes)
    if not resources.is_range:
        return capacity
    worker = capacity.allocation(resources)
    return replace(
        capacity, room=ClusterRoom().count(worker), most_room=places(nodes, worker.cpus, worker.gpus)
    )


def _check_nodes(sweep: Sweep, marker: bytes, capacity: Capacity) -> None:
    trials = [
        sweep.experiment.for_trial(params) for params in representative_trials(sweep.remaining).values()
    ]
    paths = {path: key for trial in trials for key, path in paths_in(trial.config)}
    survey_nodes(sweep.experiment.run_folder, marker, paths, capacity.allocation(trials[0].config.resources))
