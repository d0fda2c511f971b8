"""The worker groups of one command, as Ray Train runs them."""

import math
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from ray import cloudpickle

from raysr.config.user_code import definitions_in_main
from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster.draining import DrainWatch
from raysr.launch.backends.cluster.jobs import board
from raysr.launch.backends.cluster.messages import Job
from raysr.launch.backends.cluster.node_checks import marked, survey_nodes
from raysr.launch.backends.cluster.nodes import cluster_state, present_nodes
from raysr.launch.backends.cluster.placing import Placer
from raysr.launch.backends.cluster.queues import DRIVER, MessageQueues
from raysr.launch.backends.cluster.room import ClusterRoom, Request
from raysr.launch.backends.cluster.scouting import Scout
from raysr.launch.backends.cluster.worker_group import WorkerGroup
from raysr.launch.driver import Driver
from raysr.sweep import events as ev
from raysr.sweep.plan import representative_trials
from raysr.sweep.resources import Capacity
from raysr.sweep.sharing import Claim
from raysr.sweep.state import Sweep
from raysr.training.origins import needed_paths
from raysr.views.status import progress_of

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
        self._placer = Placer(self._start_workers, lambda error: driver.send(ev.Stop(error)))
        self._room = ClusterRoom()
        self._ready: set[int] = set()
        self._closing = self._closed = False
        self._lost: Exception | None = None

    def perform(self, action: ev.Action) -> ev.Event | None:
        match action:
            case ev.StartGroup(group, allocation):
                self._placer.ask(group, allocation)
            case ev.RetireGroup(group) | ev.KillGroup(group) if self._placer.withdraw(group):
                pass
            case ev.RetireGroup(group):
                self._groups[group].retire()
            case ev.KillGroup(group):
                self._groups[group].kill()
            case ev.RunTrial():
                self._groups[action.group].tell(self._job(action))
            case ev.SendVerdict(group, verdict):
                self._groups[group].tell(verdict)
            case ev.CheckRoom(worker):
                held = sum(each.allocation.workers for each in list(self._groups.values()))
                return ev.Room(self._room.count(worker, held))
            case ev.AskForNodes(allocations):
                self._room.ask_for(allocations)
            case ev.CheckPlacement():
                return ev.Placement(self._placer.shortage())
            case ev.PostClaim(claim):
                return self._post(claim)
        return None

    def _start_workers(self, group: int, place: Request) -> None:
        self.queues.put(DRIVER, ev.GroupPlaced(group))
        self._groups[group] = WorkerGroup(
            group, place.allocation, place.placement_group, self.queues, self._scratch
        )

    def _post(self, claim: Claim) -> ev.OtherClaims:
        record = self._driver.sweep.record
        board.post(record.name, progress_of(record), claim)
        others = board.others()
        return ev.OtherClaims(others, cluster_state().nodes if any(each.waiting for each in others) else ())

    def _job(self, order: ev.RunTrial) -> Job:
        return Job(
            document=order.experiment.document,
            source_folder=order.experiment.folder,
            definitions=self._definitions,
            run_folder=self._driver.folder,
            marker=self._marker,
            trial_id=order.trial,
            threads=self._threads(order),
            waits_for_verdicts=order.waits_for_verdicts,
            heartbeat_seconds=min(_HEARTBEAT_SECONDS, order.experiment.config.resources.max_stall / 5),
            options=cloudpickle.dumps(self._driver.options_for(order)),
        )

    def _threads(self, order: ev.RunTrial) -> int:
        """On an embedded Ray, a sweep's last trials share the cores that the others have left."""
        worker, asked = self._groups[order.group].allocation, order.experiment.config.resources
        is_fixed = self.capacity.shared or worker.gpus or asked.cpus_per_worker is not None
        if order.at_once is None or is_fixed or self._driver.sweep.experiment.config.resources.is_range:
            return math.ceil(worker.cpus)
        return int(max(worker.cpus, worker.cpus * self.capacity.trials // order.at_once))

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
                self._placer.close()
                for group in list(self._groups.values()):
                    group.abandon(0)
                    group.kill()
                self._room.ask_for(())
                if self.capacity.shared:
                    board.leave(self._driver.sweep.record.name, progress_of(self._driver.sweep.record))

    def check_connection(self) -> None:
        """For whoever waits for a trial: no report will come once Ray is gone."""
        if self._lost is not None:
            cause = " ".join(str(self._lost).split())[:300]
            raise RunError(f"lost the connection to Ray. Run the same command to continue. Ray says: {cause}")

    def _wait_for_exits(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        for number in self._ready & self._groups.keys():
            self._groups[number].abandon(max(0, deadline - time.monotonic()))

    def _receive(self) -> None:
        drains = DrainWatch()
        while not (self._closing and self._driver.sweep.idle):
            try:
                events = self.queues.take(DRIVER, _POLL_SECONDS)
                events += drains.look(events)
            except Exception as error:  # Ray itself is gone
                self._lost = error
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
    scout = Scout(
        sweep.record.name,
        sweep.experiment.config.resources.max_wait,
        driver.stop,
        embedded,
        progress=progress_of(sweep.record),
        queued=partial(_queued, driver),
    )
    capacity = scout.capacity(sweep.experiment, sweep.remaining, sweep.record.planned_trials)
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


@contextmanager
def _queued(driver: Driver) -> Iterator[None]:
    driver.send(ev.Queued(True))
    yield
    driver.send(ev.Queued(False))


def _check_nodes(sweep: Sweep, marker: bytes, capacity: Capacity) -> None:
    trials = [
        sweep.experiment.for_trial(params) for params in representative_trials(sweep.checked_ahead).values()
    ]
    if not trials:
        return
    paths = {path: key for trial in trials for key, path in needed_paths(trial.config)}
    worker = capacity.allocation(trials[0].config.resources)
    suitable = [name for name, node in present_nodes().items() if node.places(worker)]
    survey_nodes(sweep.experiment.run_folder, marker, paths, suitable)
