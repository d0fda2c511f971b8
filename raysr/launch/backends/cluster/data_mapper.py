"""Mapping over a cluster with Ray Data: a pool of actors, one for each GPU or else for each CPU."""

import logging
import math
import pickle
import sys
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, redirect_stdout
from typing import Any

import ray
import ray.data
from ray.exceptions import RayError

from raysr.errors import InputError, RunError
from raysr.launch.backends.cluster.data_worker import Attempts, DataWorker, described_work
from raysr.launch.backends.cluster.jobs import board
from raysr.launch.backends.cluster.queues import this_node
from raysr.launch.backends.cluster.scouting import Scout
from raysr.launch.backends.cluster.session import Connection
from raysr.redaction import redact
from raysr.sweep.resources import Allocation
from raysr.system.mapping import Item, Mapper, Outcome, Result, Work

# A block costs the driver some milliseconds and its worker a wait, and is what a lost worker repeats.
_BLOCKS, _BLOCKS_FOR_A_WORKER, _MOST_ITEMS_IN_A_BLOCK = 256, 32, 128
_FEW_BLOCKS = 64


class DataMapper(Mapper):
    """It joins the cluster when its first work comes, and leaves as it is closed."""

    def __init__(self, address: str) -> None:
        if not address.strip():
            raise InputError("--address is empty. Give a head's host:port or `auto`, or leave it out.")
        self._address = address
        self._connection = ExitStack()
        self._scout: Scout | None = None
        self._gpus: dict[bool, int] = {}
        """Of each worker, by whether its work can use one."""

    def close(self) -> None:
        self._connection.close()

    def completed(
        self, work: Work[Item, Result], items: Sequence[Item]
    ) -> Generator[tuple[int, Result], None, None]:
        if not items:
            return
        with described_work(work) as description:
            if work.uses_gpu not in self._gpus:
                self._gpus[work.uses_gpu] = self._find_first_node(work.uses_gpu)
            try:
                with closing(_outcomes(ray.put(description), items, self._gpus[work.uses_gpu])) as outcomes:
                    yield from map(Outcome.unpack, outcomes)
            except RayError as error:
                raise RunError(redact(f"the cluster's workers failed: {error}")) from None

    def _find_first_node(self, uses_gpu: bool) -> int:
        """Gives a worker's GPUs. Ray Data would wait too, but without a word, and for ever on a refusal."""
        scout = self._scout = self._scout or self._connect()
        gpus = int(uses_gpu and scout.offers_gpus())
        with scout.holding(Allocation(workers=1, cpus=1, gpus=gpus)):
            return gpus

    def _connect(self) -> Scout:
        stack, connection = self._connection, Connection(self._address)
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints of a lost node, which would spoil JSON
        stack.enter_context(connection.ready())
        logger = logging.getLogger("ray.data")  # it has a level of its own
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        scout = Scout("Ray Data", embedded=connection.is_embedded, progress="", lacking="the work needs room")
        stack.callback(board.leave, scout.name, scout.progress)
        return scout


def _outcomes(description: Any, items: Sequence[Any], gpus: int) -> Generator[Outcome, None, None]:
    # The driver owns the rows, the description and this actor, so they outlive any other node.
    attempts: Any = ray.remote(Attempts).options(num_cpus=0, label_selector=this_node()).remote()
    try:
        # In a list, so that Ray leaves it to the worker to fetch the description.
        dataset = _dataset(items, gpus, [[description], attempts])
        blocks: Any = iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
        with closing(blocks):
            for block in blocks:
                for row in block.to_pylist():
                    yield from pickle.loads(row["outcomes"])
    finally:
        ray.kill(attempts)


def _dataset(items: Sequence[Any], gpus: int, arguments: list[Any]) -> ray.data.Dataset:
    """Each row is a block of items, and a `DataWorker` with these arguments turns it into their outcomes."""
    present = ray.cluster_resources()
    workers = max(int(min(present.get("CPU", 0), present.get("GPU", 0) if gpus else math.inf)), 1)
    size = min(math.ceil(len(items) / max(_BLOCKS, _BLOCKS_FOR_A_WORKER * workers)), _MOST_ITEMS_IN_A_BLOCK)
    rows = [
        {"start": start, "items": ray.cloudpickle.dumps(items[start : start + size])}
        for start in range(0, len(items), size)
    ]
    # A second block keeps a worker busy between two, but few large ones, such as videos, must not queue.
    in_flight = 1 if len(rows) <= _FEW_BLOCKS else 2
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # one video, or the wait for a node, can take hours
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 0.875 * in_flight
    pool = ray.data.ActorPoolStrategy(
        min_size=1,
        max_size=len(rows),
        initial_size=min(workers, len(rows)),
        max_tasks_in_flight_per_actor=in_flight,
    )
    worker: Any = DataWorker
    return dataset.map(worker, fn_constructor_args=arguments, compute=pool, num_cpus=1, num_gpus=gpus)
