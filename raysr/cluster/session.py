"""Connecting to Ray: a given cluster, or a private one that talks to nothing but this machine."""

import logging
import os
import secrets
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import psutil
import ray
from ray._private import node, ray_constants, services, state, utils
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from raysr.errors import InputError, RunError
from raysr.redaction import redact
from raysr.sweep.resources import NodeGroup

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
    # No dashboard reads these, and each time Ray wakes, all of a CPU step's threads wait for it.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_core_worker_task_event_to_gcs": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "1000",
}
_OBJECT_STORE_BYTES = 200_000_000  # only small messages go through it
_UNLIMITED_NODES = 10_000


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _quiet() -> Iterator[None]:
    """Failures reach the user through the run's record, so Ray's own account of them is noise."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\.")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def is_embedded(address: str | None) -> bool:
    return address in (None, "local") and not ray.is_initialized()


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """A connection that the caller already has is used and left open."""
    with ExitStack() as stack:
        stack.enter_context(_environment({k: v for k, v in _ANY_CLUSTER.items() if k not in os.environ}))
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


@contextmanager
def _embedded() -> Iterator[None]:
    others = set(psutil.Process().children(recursive=True))
    tokens = AuthenticationTokenLoader.instance()
    # Without one Ray would leave a new token in the user's home folder.
    token = {} if tokens.has_token(ignore_auth_mode=True) else {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    tokens.reset_cache()
    with _environment(_EMBEDDED | token), mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        try:
            with _without_idle_processes(), _in_own_process_groups():
                ray.init(
                    address="local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    object_store_memory=_OBJECT_STORE_BYTES,
                )
            roots = _ray_processes(others)
        except BaseException:
            ray.shutdown()
            raise
        try:
            with _reaping(roots):
                yield
        finally:
            _shut_down(roots)
            tokens.reset_cache()


@contextmanager
def _without_idle_processes() -> Iterator[None]:
    """`ray.init` has no option for these.

    Even without a dashboard it starts the API server, whose only work is then to ask cloud metadata addresses
    where it runs and to report that reports are off. The autoscaler, the log forwarder and the agent's
    metrics only cost seconds.
    """
    idle = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
    minimal_agent = mock.patch.object(utils, "get_dashboard_dependency_error", return_value=ImportError())
    with mock.patch.multiple(node.Node, **idle), minimal_agent:
        yield


def _in_own_process_groups() -> AbstractContextManager[object]:
    """So that a SIGTERM to our whole group leaves the workers time to save. They still die with us."""
    if sys.platform != "linux":
        return nullcontext()
    return mock.patch.object(services, "ConsolePopen", partial(services.ConsolePopen, process_group=0))


@contextmanager
def _reaping(roots: list[psutil.Process]) -> Iterator[None]:
    """If we are killed, Ray's agents spend a minute trying to report it. This ends their groups at once."""
    if sys.platform != "linux":
        yield
        return
    groups = " ".join(f"-{root.pid}" for root in roots)
    # `read` returns when the pipe closes, which is when we die.
    with subprocess.Popen(
        ["sh", "-c", f"read _; kill -9 {groups}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _ray_processes(others: set[psutil.Process]) -> list[psutil.Process]:
    started = ray._private.worker._global_node.all_processes.values()  # type: ignore[attr-defined]
    pids = {info.process.pid for infos in started for info in infos}
    return [child for child in psutil.Process().children() if child.pid in pids and child not in others]


def _shut_down(roots: list[psutil.Process]) -> None:
    """`ray.shutdown` returns while workers and agents are still exiting."""
    family = list(roots)
    for root in roots:
        try:
            family += root.children(recursive=True)
        except psutil.NoSuchProcess:
            continue
    ray.shutdown()
    for process in family:
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue
    psutil.wait_procs(family, timeout=1)


def node_groups() -> list[NodeGroup]:
    """What the cluster can grow to if it has an autoscaler, else what it has."""
    config = state.state.get_cluster_config()
    if config is not None and config.node_group_configs:
        return [
            NodeGroup(
                group.resources.get("CPU", 0),
                group.resources.get("GPU", 0),
                group.max_count if group.max_count >= 0 else _UNLIMITED_NODES,
            )
            for group in config.node_group_configs
        ]
    resources = (entry["Resources"] for entry in ray.nodes() if entry["Alive"])
    return [NodeGroup(each.get("CPU", 0), each.get("GPU", 0)) for each in resources]
