"""Finding out, by trying, whether nodes can see a run's folder and its data.

This module is imported by small helper processes, so it must not import torch.
"""

import socket
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysr.errors import InputError, RunError
from raysr.storage.paths import StoredPath
from raysr.sweep.resources import Allocation

_MARKER = ".marker"
_PATH_KEYS = ("hr", "lr", "images", "bursts", "list", "weights")
_ANSWER_SECONDS = 120


@contextmanager
def marked(folder: StoredPath) -> Iterator[bytes]:
    """What a node must read in the folder's marker file, for it to be the driver's folder."""
    marker = uuid.uuid4().hex.encode()
    (folder / _MARKER).write(marker)
    try:
        yield marker
    finally:
        with suppress(RunError, OSError):  # failing storage is reported by the saves that matter
            (folder / _MARKER).delete()


def _check_marker(folder: StoredPath, marker: bytes) -> None:
    try:
        if (folder / _MARKER).read() == marker:
            return
    except OSError:
        pass  # said below
    except RunError as error:
        raise InputError(f"the node {_this_node()} {error}", key="output") from None
    raise InputError(
        f"the node {_this_node()} does not see the files that the head writes to {folder}, so its "
        "checkpoints would be lost. Use output=s3://bucket/runs, or a disk that all nodes share.",
        key="output",
    )


def paths_in(values: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The key and path of each local file or folder that a resolved experiment reads."""
    if isinstance(values, dict):
        for name, value in values.items():
            if name != "tune":
                yield from paths_in(value, f"{key}.{name}".lstrip("."))
    elif isinstance(values, list):
        for value in values:
            yield from paths_in(value, key)
    elif isinstance(values, str) and values.startswith("/") and key.rpartition(".")[2] in _PATH_KEYS:
        yield key, values


def survey_nodes(folder: StoredPath, marker: bytes, paths: Mapping[str, str], worker: Allocation) -> None:
    """On each node that could hold a worker. `paths` gives the key of each path."""
    look = ray.remote(num_cpus=0, max_retries=0)(what_this_node_lacks)
    asked = [
        look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            folder, marker, paths
        )
        for node in ray.nodes()
        if node["Alive"]
        and node["Resources"].get("CPU", 0) >= worker.cpus
        and node["Resources"].get("GPU", 0) >= worker.gpus
    ]
    # A node that is lost or slow, or joins later, is checked by the workers that start on it.
    answered, _ = ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_SECONDS) if asked else ([], [])
    for answer in answered:
        try:
            problem = ray.get(answer)
        except (
            ray.exceptions.TaskUnschedulableError,
            ray.exceptions.NodeDiedError,
            ray.exceptions.WorkerCrashedError,
        ):
            continue
        except ray.exceptions.RayError as error:
            raise RunError(f"a node cannot run raysr. Is it installed there? {error}") from None
        if problem is not None:
            raise InputError(*problem)


def what_this_node_lacks(
    folder: StoredPath, marker: bytes, paths: Mapping[str, str]
) -> tuple[str, str | None] | None:
    """A message, and the key at fault."""
    try:
        _check_marker(folder, marker)
    except InputError as error:
        return error.message, error.key
    for path, key in paths.items():
        if not Path(path).exists():
            advice = "Put it on every node or on a shared disk, or name it as s3://bucket/prefix."
            return f"the node {_this_node()} has no {path}. {advice}", key
    return None


def _this_node() -> str:
    return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
