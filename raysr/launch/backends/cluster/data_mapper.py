"""Mapping over a cluster with Ray Data: a pool of actors, one for each GPU or else for each CPU."""

import logging
import math
import pickle
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import ray
import ray.data
from ray.exceptions import RayError

from raysr.errors import InputError, RunError
from raysr.launch.backends.cluster.data_worker import DataWorker, described_work
from raysr.launch.backends.cluster.session import Connection
from raysr.redaction import redact
from raysr.system.mapping import Item, Mapper, Result, Work

log = logging.getLogger(__name__)

_MOST_BLOCKS = 2048  # each costs the driver about a millisecond, and is what a lost worker repeats
_FEW_BLOCKS = 64
_RETRIES = 8  # of one block. Without a limit, a file that crashes its process would be tried for ever


class DataMapper(Mapper):
    def __init__(self, address: str) -> None:
        if not address.strip():
            raise InputError("--address is empty. Give a head's host:port or `auto`, or leave it out.")
        self._connection = Connection(address)

    def close(self) -> None:
        self._connection.close()

    def completed(
        self, work: Work[Item, Result], items: Sequence[Item]
    ) -> Generator[tuple[int, Result], None, None]:
        if not items:
            return
        done = 0
        with described_work(work) as description, self._connected():
            try:
                dataset = _dataset(ray.put(description), items, gpu=work.uses_gpu and _has_gpus())
                batches = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
                with closing(iter(batches)) as blocks:  # type: ignore[type-var]
                    for block in blocks:
                        for row in block.to_pylist():
                            for outcome in pickle.loads(row["outcomes"]):
                                yield outcome.unpack()
                                done += 1
            except RayError as error:
                raise RunError(
                    redact(f"the cluster's workers failed after {done:,} of {len(items):,} items: {error}")
                ) from None

    @contextmanager
    def _connected(self) -> Iterator[None]:
        self._connection.begin()
        with self._connection.ready(), ExitStack() as undo:
            logger = logging.getLogger("ray.data")  # it has a level of its own
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
            yield


def _has_gpus() -> bool:
    return bool(ray.cluster_resources().get("GPU"))


def _dataset(description: "ray.ObjectRef[Any]", items: Sequence[Any], *, gpu: bool) -> ray.data.Dataset:
    """Each row is a block of items, and becomes their outcomes.

    The driver owns the rows and the description, so they outlive any other node.
    """
    size = math.ceil(len(items) / _MOST_BLOCKS)
    rows = [
        {"start": start, "items": ray.cloudpickle.dumps(items[start : start + size])}
        for start in range(0, len(items), size)
    ]
    free = ray.available_resources()
    places = int(min(free.get("CPU", 0), free.get("GPU", 0) if gpu else math.inf))
    if not places:
        log.warning(f"Waiting for a node with a free {'GPU' if gpu else 'CPU'}.")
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
        initial_size=min(max(places, 1), len(rows)),
        max_tasks_in_flight_per_actor=in_flight,
    )
    return dataset.map(
        DataWorker,  # type: ignore[arg-type]
        fn_constructor_args=[[description]],  # in a list, so that Ray leaves it to the worker to fetch
        compute=pool,
        num_cpus=1,
        num_gpus=int(gpu),
        max_task_retries=_RETRIES,
    )
