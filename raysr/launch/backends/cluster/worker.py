"""What a `TorchTrainer` worker does: take a job, run the trial, and stay for the next."""

import os
import pickle
import queue
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
import torch
from ray.train.torch import get_device

from raysr.config.user_code import define_in_main
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.backends.channel import TrialChannel
from raysr.launch.backends.cluster.jobs.environment import is_submitted
from raysr.launch.backends.cluster.messages import Job, Retire, worker_queue
from raysr.launch.backends.cluster.node_checks import what_this_node_lacks
from raysr.launch.backends.cluster.queues import DRIVER, MessageQueues
from raysr.launch.opening.fingerprints import check_same_modules
from raysr.records.reports import Ended, Failure, Notice
from raysr.sweep.events import Event, GroupReady, Heartbeat
from raysr.system import nccl
from raysr.system.allocator import keep_freed_memory
from raysr.system.gpus import why_no_gpu
from raysr.system.heartbeat import ThreadWatch
from raysr.system.notices import forwarding_logs
from raysr.training.device.precision import release_memory
from raysr.training.device.world import World
from raysr.training.origins import needed_paths
from raysr.training.past_rehearsals import PastRehearsals
from raysr.training.trial import describe_failure, run_trial


class _UnfitNode(InputError):
    """This node cannot see the run folder or the data."""


class _Outbox:
    """Sends in order from a thread of its own, so that a slow driver never holds up a step."""

    def __init__(self, queues: MessageQueues) -> None:
        self._queues = queues
        self.waiting: queue.Queue[Event] = queue.Queue()
        threading.Thread(target=self._send_forever, daemon=True).start()

    def _send_forever(self) -> None:
        while True:
            messages = [self.waiting.get()]
            messages += [self.waiting.get() for _ in range(self.waiting.qsize())]
            self._queues.put(DRIVER, *messages)
            for _ in messages:
                self.waiting.task_done()


class _JobChannel(TrialChannel):
    """The channel of one job, which also sends heartbeats."""

    def __init__(self, job: Job, group: int, outbox: _Outbox) -> None:
        super().__init__(group, outbox.waiting.put, waits_for_verdicts=job.waits_for_verdicts)
        self.job = job

    @contextmanager
    def sending_heartbeats(self, rank: int) -> Iterator[None]:
        watch, ended = ThreadWatch(), threading.Event()

        def send() -> None:
            while not ended.wait(self.job.heartbeat_seconds):
                self._post(Heartbeat(self._group, rank, watch.look()))

        threading.Thread(target=send, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


def _listen(
    queues: MessageQueues, group: int, rank: int, outbox: _Outbox, jobs: "queue.SimpleQueue[Any]"
) -> None:
    channel = None
    try:
        while True:
            for message in queues.take(worker_queue(group, rank)):
                if isinstance(message, Job):
                    channel = _JobChannel(message, group, outbox)
                    jobs.put(channel)
                elif isinstance(message, Retire):
                    return
                elif channel is not None:
                    channel.receive(message)
    finally:  # also when the driver is gone: save, and end
        if channel is not None:
            channel.receive("interrupt")
        jobs.put(None)


def serve(queues: MessageQueues, group: int) -> None:
    # Where Ray has counted a GPU that torch cannot use, each job is refused with the cause.
    no_gpu = why_no_gpu() if ray.get_gpu_ids() else None
    device = torch.device("cpu") if no_gpu else get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    else:
        keep_freed_memory()
    world = World(device)
    outbox = _Outbox(queues)
    jobs: queue.SimpleQueue[_JobChannel | None] = queue.SimpleQueue()
    listening = (queues, group, world.rank, outbox, jobs)
    threading.Thread(target=_listen, args=listening, daemon=True).start()
    nodes = frozenset(world.gather(ray.get_runtime_context().get_node_id()))
    if world.is_chief:
        queues.put(DRIVER, GroupReady(group, nodes))
    first, past, threads = True, PastRehearsals(), 0
    while (channel := jobs.get()) is not None:
        if channel.job.threads != threads:  # otherwise a number that the user's code has set stays
            torch.set_num_threads(threads := channel.job.threads)
        try:
            if no_gpu:
                problem = f"the GPU of the node {socket.gethostname()} cannot be used: {no_gpu}."
                raise _UnfitNode(f"{problem} Set this to 0 for the CPU.", "resources.gpus_per_worker")
            with channel.sending_heartbeats(world.rank):
                _run(channel, world, past, first=first)
        except Exception as error:
            # Other ranks may be stuck in a collective, and a CUDA error spoils the process.
            survives = world.size == 1 and world.device.type == "cpu"
            unfit = Failure(error.message, "node", error.key) if isinstance(error, _UnfitNode) else None
            channel.send(Ended("failed", unfit or describe_failure(error)), group_survives=survives)
            if not survives:
                outbox.waiting.join()
                raise
        first = False


def _run(channel: _JobChannel, world: World, past: PastRehearsals, *, first: bool) -> None:
    job = channel.job
    # Relative paths in the user's own code mean what they do locally, or the files that a job has brought.
    if job.source_folder.is_dir() and not is_submitted():
        os.chdir(job.source_folder)
    with forwarding_logs(lambda text: channel.send(Notice(text))), nccl.showing_log():
        define_in_main(pickle.loads(job.definitions))
        experiment, folder = Experiment(job.document, job.source_folder), job.run_folder / job.trial_id
        paths = {path: key for key, path in needed_paths(experiment.config)}
        if job.marker and (lack := what_this_node_lacks(job.run_folder, job.marker, paths)):
            raise _UnfitNode(*lack)
        if first:  # later edits do not reach this process, which has imported the code
            check_same_modules(experiment)
        status = run_trial(experiment, folder, world, channel, pickle.loads(job.options), past)
    release_memory(world.device)  # before the driver may give the GPU's other shares more to do
    world.any(False)  # the trial has ended only when every rank is through
    if world.is_chief:
        channel.send(Ended(status))
