"""Connecting to Ray: to a running cluster, or to an embedded one that talks only to this machine."""

import logging
import os
import secrets
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import ray

from raysr.errors import InputError, RunError
from raysr.launch.backends.cluster import ray_internals
from raysr.redaction import redact
from raysr.system.sessions import kill_sessions
from raysr.system.variables import interface_variables, temporary_variables

_ANY_CLUSTER = {
    "RAY_TRAIN_ENABLE_CONTROLLER_STRUCTURED_LOGGING": "0",  # it would take over the driver's logging
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the old reporter is the one that can be silent
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial can end before its first score
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
}
_EMBEDDED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes 127.0.0.1 the node's address
    # No dashboard reads these reports, and each one interrupts the threads of a training step on the CPU.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_core_worker_task_event_to_gcs": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "1000",
    "RAY_object_manager_timer_freq_ms": "1000",
    "RAY_local_fs_monitor_interval_ms": "1000",
    "RAY_io_context_monitor_probe_interval_ms": "10000",
    "RAY_kill_idle_workers_interval_ms": "2000",
    # Or Ray would end the processes that it has started ahead, a moment before the workers need them.
    "RAY_idle_worker_killing_time_threshold_ms": "15000",
}
_OBJECT_STORE_BYTES = 200_000_000  # only small messages go through it


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Ray's own logs and warnings. Failures reach the user through the run's record."""
    with ExitStack() as undo, warnings.catch_warnings(), ray_internals.without_infeasible_warning():
        warnings.filterwarnings("ignore", module=r"ray\.")
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


class Connection:
    """A connection to the cluster at `address`, or to a Ray here. One that exists is used and left open."""

    def __init__(self, address: str | None) -> None:
        self.is_embedded = address in (None, "local") and not ray.is_initialized()
        self._address = address
        self._stack = ExitStack()
        self._wait: Callable[[], object] | None = None
        self._starting: Future[None] | None = None

    def begin(self) -> None:
        """An embedded Ray starts in the background. Until `ready`, nothing may call Ray."""
        if self._wait is not None:
            return
        defaults = {name: value for name, value in _ANY_CLUSTER.items() if name not in os.environ}
        self._stack.enter_context(temporary_variables(defaults))
        self._starting = self._stack.enter_context(_embedded()) if self.is_embedded else None
        self._wait = self._starting.result if self._starting else self._join

    @property
    def is_starting(self) -> bool:
        return self._starting is not None and not self._starting.done()

    def _join(self) -> None:
        if not ray.is_initialized():
            _join(str(self._address))
            self._stack.callback(ray.shutdown)

    @contextmanager
    def ready(self) -> Iterator[None]:
        """The connection ends with the block, unless it was begun before."""
        with ExitStack() as undo:
            if self._wait is None:
                undo.callback(self.close)
                self.begin()
            assert self._wait is not None
            self._wait()
            with _quiet():
                yield

    def close(self) -> None:
        """It can be begun again afterwards."""
        self._wait = None
        self._stack.close()


def connected(address: str | None) -> AbstractContextManager[None]:
    return Connection(address).ready()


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
def _embedded() -> Iterator[Future[None]]:
    """Gives Ray's start, which goes on in a thread."""
    # Without a token Ray would leave a new one in the user's home folder.
    token = {"RAY_AUTH_TOKEN": find_token() or secrets.token_hex(32)}
    with (
        temporary_variables(_EMBEDDED | interface_variables("127.0.0.1") | token),
        ray_internals.embedded_patches() as sessions,
        ThreadPoolExecutor(1) as thread,
    ):

        def start() -> None:
            ray.init(
                address="local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                object_store_memory=_OBJECT_STORE_BYTES,
                resources={"TPU": 0},  # Ray asks a metadata address about any TPU that it finds
            )

        starting = thread.submit(start)
        try:
            yield starting
        finally:
            try:
                starting.exception()  # half started, it could not be shut down
                ray.shutdown()  # it returns while workers and agents are still exiting
            finally:
                kill_sessions(sessions)
