"""Connecting to Ray: to a running cluster, or to an embedded one that talks only to this machine."""

import logging
import os
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray

from raysr.cluster import ray_internals
from raysr.errors import InputError, RunError
from raysr.process.sessions import kill_sessions, killed_with_us
from raysr.process.variables import temporary_variables
from raysr.redaction import redact

_ANY_CLUSTER = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the old reporter is the one that can be silent
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial can end before its first score
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
}
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_EMBEDDED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes 127.0.0.1 the node's address
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    # No dashboard reads these reports, and each one interrupts the threads of a training step on the CPU.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_core_worker_task_event_to_gcs": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "1000",
}
_OBJECT_STORE_BYTES = 200_000_000  # only small messages go through it


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Ray's own logs and warnings. Failures reach the user through the run's record."""
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"ray\.")
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def is_embedded(address: str | None) -> bool:
    return address in (None, "local") and not ray.is_initialized()


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join the cluster at `address`, or start Ray here. A connection that exists is used and left open."""
    with ExitStack() as stack:
        defaults = {name: value for name, value in _ANY_CLUSTER.items() if name not in os.environ}
        stack.enter_context(temporary_variables(defaults))
        if is_embedded(address):
            stack.enter_context(_embedded())
        elif not ray.is_initialized():
            _join(str(address))
            stack.callback(ray.shutdown)
        stack.enter_context(_quiet())
        yield


def _join(address: str) -> None:
    if "://" in address:
        raise InputError(
            redact(f"--address takes a head's host:port, such as 10.0.0.5:6379, or `auto`; not {address}")
            + ". To use a head's dashboard, run `raysr submit`."
        )
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise RunError(redact(f"cannot join the Ray cluster at {address}: {error}")) from error


def find_token() -> str:
    """The user's token for Ray, from the places where Ray looks. Empty if there is none."""
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
    return (os.environ.get("RAY_AUTH_TOKEN") or (file.read_text() if file.is_file() else "")).strip()


@contextmanager
def _embedded() -> Iterator[None]:
    # Without a token Ray would leave a new one in the user's home folder.
    token = {"RAY_AUTH_TOKEN": find_token() or secrets.token_hex(32)}
    with temporary_variables(_EMBEDDED | token), ray_internals.embedded_patches() as sessions:
        try:
            ray.init(
                address="local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                object_store_memory=_OBJECT_STORE_BYTES,
                resources={"TPU": 0},  # Ray asks a metadata address about any TPU that it finds
            )
            with killed_with_us(sessions):
                yield
        finally:
            ray.shutdown()  # it returns while workers and agents are still exiting
            kill_sessions(sessions)
