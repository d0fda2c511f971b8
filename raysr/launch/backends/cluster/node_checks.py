"""Checking that the nodes of a cluster can read a run's folder and its data.

This module is imported by small helper processes, so it must not import torch.
"""

import socket
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import ray
from ray.exceptions import NodeDiedError, RayError, TaskUnschedulableError, WorkerCrashedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysr.errors import InputError, RunError
from raysr.storage.paths import StoredPath

_MARKER = ".marker"
_ANSWER_SECONDS = 120


@contextmanager
def marked(folder: StoredPath) -> Iterator[bytes]:
    """Put a file with random content into the folder. A node that reads the same content shares it."""
    marker = uuid.uuid4().hex.encode()
    (folder / _MARKER).write(marker)
    try:
        yield marker
    finally:
        with suppress(RunError, OSError):  # failing storage is reported by the saves that matter
            (folder / _MARKER).delete()


def survey_nodes(folder: StoredPath, marker: bytes, paths: Mapping[str, str], nodes: Iterable[str]) -> None:
    """Raise what `what_this_node_lacks` finds on any of the nodes with these ids."""
    check = ray.remote(num_cpus=0, max_retries=0)(what_this_node_lacks)
    asked = [
        check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
            folder, marker, paths
        )
        for node in nodes
    ]
    # A node that is lost or slow, or joins later, is checked by the workers that start on it.
    answered, _ = ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_SECONDS) if asked else ([], [])
    for answer in answered:
        try:
            problem = ray.get(answer)
        except (TaskUnschedulableError, NodeDiedError, WorkerCrashedError):
            continue
        except RayError as error:
            raise RunError(f"a node cannot run raysr. Is it installed there? {error}") from None
        if problem is not None:
            raise InputError(*problem)


def what_this_node_lacks(
    folder: StoredPath, marker: bytes, paths: Mapping[str, str]
) -> tuple[str, str] | None:
    """A message and the key at fault, if this node cannot see `folder` or a path. `paths` gives each key."""
    node = f"the node {socket.gethostname()} ({ray.util.get_node_ip_address()})"
    try:
        is_shared = (folder / _MARKER).read() == marker
    except OSError:
        is_shared = False
    except RunError as error:
        return f"{node} {error}", "output"
    if not is_shared:
        problem = f"does not see the files that the head writes to {folder}, so its checkpoints would be lost"
        return f"{node} {problem}. Use output=s3://bucket/runs, or a disk that all nodes share.", "output"
    for path, key in paths.items():
        if not Path(path).exists():
            advice = "Put it on every node or on a shared disk, or name it as s3://bucket/prefix."
            return f"{node} has no {path}. {advice}", key
    return None
