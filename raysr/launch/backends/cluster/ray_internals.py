"""Every private name of Ray's that raysr uses. Where one only saves time, raysr goes on without it.

This file is imported while Ray starts, so it imports Ray's larger modules, and torch, only on demand.
"""

import asyncio
import json
import pkgutil
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError, RayActorError
from ray.util.placement_group import PlacementGroup

from raysr.errors import InputError
from raysr.system.sessions import killed_with_us

SUPPORTED_VERSIONS = ("2.59", "2.60", "2.61")
CLUSTER_METADATA_ROUTE = "/api/v0/cluster_metadata"
LOG_FILE_ROUTE = "/api/v0/logs/file"
_SHARED = "raysr"
_FAILURE_SECONDS = 120  # Ray lists a failed launch for a day. One that matters is tried again at once


def is_supported(version: str) -> bool:
    return ".".join(version.split(".")[:2]) in SUPPORTED_VERSIONS


def _find(name: str) -> Any:
    """None if this Ray lacks it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


def _do_nothing(*arguments: Any, **options: Any) -> None:
    return None


# Replacements that keep an embedded Ray on this machine. `ray.init` has no options for them.
_FOR_PRIVACY = {
    # The API server starts even without a dashboard, and asks cloud metadata addresses where it runs.
    "ray._private.node.Node.start_api_server": _do_nothing,
    # Ray reads this from the environment as it is imported. False makes 127.0.0.1 the node's address.
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,
}
# The autoscaler, the log forwarder and the agent's metrics have no work here, and take seconds to start.
_FOR_SPEED = {
    "ray._private.node.Node.start_monitor": _do_nothing,
    "ray._private.node.Node.start_log_monitor": _do_nothing,
    "ray._private.utils.get_dashboard_dependency_error": ImportError,
}


@contextmanager
def embedded_patches() -> Iterator[list[int]]:
    """Prepare Ray to run inside this command. The list receives the Unix sessions of its processes."""
    if not is_supported(ray.__version__) or any(_find(name) is None for name in _FOR_PRIVACY):
        raise InputError(
            f"raysr cannot keep Ray {ray.__version__} from listening on the network and asking cloud "
            f'metadata addresses. Run `pip install "ray=={SUPPORTED_VERSIONS[-1]}.*"`, or use --local, '
            "or start Ray yourself and name it with --address."
        )
    sessions: list[int] = []

    def start(*arguments: Any, preexec_fn: object = None, **options: Any) -> subprocess.Popen[Any]:
        # Ray's `preexec_fn` blocks SIGINT and ties the child to us. Both are done here: a fork that runs
        # Python frees the other threads' locals, and PyAV's then wait for threads that the fork lacks.
        with ExitStack() as unblock:
            if sys.platform != "win32":  # the child inherits this thread's mask
                before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
                unblock.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            # In a session of its own, so that a signal to our process group leaves the workers time to save.
            process = subprocess.Popen(*arguments, **options, start_new_session=True)
        sessions.append(process.pid)
        undo.enter_context(killed_with_us([process.pid]))
        return process

    starting = {"ray._private.services.ConsolePopen": start}
    with ExitStack() as undo:
        for name, replacement in (_FOR_PRIVACY | _FOR_SPEED | starting).items():
            if (original := _find(name)) is not None:
                owner, _, attribute = name.rpartition(".")
                setattr(_find(owner), attribute, replacement)
                undo.callback(setattr, _find(owner), attribute, original)
        if loader := _find("ray._raylet.AuthenticationTokenLoader"):  # it keeps the first token that it read
            loader.instance().reset_cache()
            undo.callback(loader.instance().reset_cache)
        yield sessions


def _with_globals(function: Any, **names: Any) -> Any:
    """A copy that sees these names in its module. Other users of Ray in this process keep the original."""
    return FunctionType(function.__code__, function.__globals__ | names, argdefs=function.__defaults__)


def _worker_group_class(placement_group: PlacementGroup) -> Any:
    """Ray Train's workers in that placement group, without the actor that serves `ray.train.report`."""
    from ray.train.v2._internal.execution.worker_group import WorkerGroup
    from ray.train.v2._internal.execution.worker_group.placement_group_handle import (
        DefaultPlacementGroupHandle,
    )

    no_actor = SimpleNamespace(options=lambda **_: SimpleNamespace(remote=_do_nothing))
    start = _with_globals(WorkerGroup._start_impl, SynchronizationActor=no_actor)
    # Workers are given a handle on the controller, for `ray.train.get_all_reported_checkpoints` alone.
    outside_an_actor = SimpleNamespace(
        get=ray.get, get_runtime_context=lambda: SimpleNamespace(current_actor=None)
    )
    set_contexts = _with_globals(WorkerGroup._init_train_context_on_workers, ray=outside_an_actor)

    def get_while_placed(futures: list[Any]) -> Any:
        """Actors that are asked for just after their placement group's removal would be awaited for ever."""
        while True:
            with suppress(GetTimeoutError):
                return ray.get(futures, timeout=1)
            if ray.util.placement_group_table(placement_group)["state"] == "REMOVED":
                raise RayActorError  # at which Ray Train kills them

    watchful = SimpleNamespace(get=get_while_placed, remote=ray.remote, kill=ray.kill)

    class Workers(WorkerGroup):
        _create_workers = _with_globals(WorkerGroup._create_workers, ray=watchful)

        def _create_placement_group(self, *arguments: Any) -> Any:
            return DefaultPlacementGroupHandle(placement_group)

        def _start_impl(self, worker_group_state_builder: Any) -> None:
            self.builder = worker_group_state_builder
            start(self, self.builder)

        def _init_train_context_on_workers(self, workers: list[Any], *arguments: Any, **options: Any) -> None:
            self.builder.with_sync_actor(workers[0].actor)  # the shutdown needs a handle to kill
            set_contexts(self, workers, *arguments, **options)

        @staticmethod
        def _get_worker_runtime_env(custom_runtime_env: Any) -> Any:
            # Ray Train's variables are for the controller. With any, Ray's idle processes cannot be used.
            return custom_runtime_env

    return Workers


def torch_trainer(
    placement_group: PlacementGroup, before_poll: Callable[[list[Any]], None], *arguments: Any, **options: Any
) -> Any:
    """A `TorchTrainer` whose only processes are its workers: its controller runs in the thread of `fit`.

    `before_poll` is given the workers' actors, and returns when the controller is to look at them again.
    """
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.execution.controller import TrainController

    class Controller(TrainController):
        worker_group_cls = _worker_group_class(placement_group)

        async def _poll_workers(self) -> Any:
            workers: Any = self.get_worker_group()
            before_poll([worker.actor for worker in workers.get_workers()])
            return workers.poll_status(timeout=1)

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            idle = ("DatasetsCallback", "PlacementGroupCleanerCallback")  # they start three processes
            callbacks = super()._create_default_callbacks()  # type: ignore[misc]
            return [callback for callback in callbacks if type(callback).__name__ not in idle]

        def _initialize_and_run_controller(self, **settings: Any) -> Any:
            # This policy would wait seconds for an actor that shares the cluster with Ray Data.
            # The workers' placement group is request enough for an autoscaler.
            policy = settings["scaling_policy"]
            policy.after_controller_start = policy._maybe_send_resource_request = _do_nothing
            controller = Controller(**settings)
            asyncio.run(controller.run())
            return controller.get_result()

    return Trainer(*arguments, **options)


def replace_actor_manager(tune_controller: Any, manager: Any) -> None:
    """Have Tune start, call and stop its trials through this. `tune_controller` is what a scheduler gets."""
    manager._live_actors_to_ray_actors_resources = manager.handles
    tune_controller._tune_controller._actor_manager = manager


def _cluster_status() -> Any:
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(timeout_s=60))


def has_autoscaler() -> bool:
    """Whether nodes can be started. Ray runs its autoscaler on any cluster, and on most it only reports."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.experimental.internal_kv import _internal_kv_get

    # Only version 1 writes this. Where it starts nothing, it calls the type of each node `node_<id>`.
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
    if report and report["active_nodes"]:
        return not all(re.fullmatch(r"node_[0-9a-f]+", kind) for kind in report["active_nodes"])
    # Version 2 starts nothing until it knows the head's own instance.
    return any(node.instance_id for node in _cluster_status().cluster_resource_state.node_states)


class AutoscalerReport(NamedTuple):
    """`ray status` as data. Version 1 of the autoscaler fills in only the nodes."""

    nodes: list[Any]
    """Those that take work. Each has `total_resources`, `available_resources` and `labels`."""
    starting: bool
    launch_error: str | None
    refusals: dict[str, str]
    """Why it can start no nodes for a placement group, in its own words, by the group's id."""


def autoscaler_report() -> AutoscalerReport:
    from ray.autoscaler.v2.event_logger import AutoscalerEventLogger
    from ray.core.generated.autoscaler_pb2 import NodeStatus  # type: ignore[attr-defined]

    status, texts = _cluster_status(), list[str]()
    state, refused = status.autoscaling_state, status.autoscaling_state.infeasible_gang_resource_requests
    listener: Any = SimpleNamespace(warning=texts.append)
    AutoscalerEventLogger(listener).log_cluster_scheduling_update({}, infeasible_gang_requests=refused)
    up = (NodeStatus.RUNNING, NodeStatus.IDLE)
    failed = max(state.failed_instance_requests, key=lambda each: each.failed_ts, default=None)
    return AutoscalerReport(
        nodes=[node for node in status.cluster_resource_state.node_states if node.status in up],
        starting=bool(state.pending_instance_requests or state.pending_instances),
        launch_error=failed.reason if failed and time.time() - failed.failed_ts < _FAILURE_SECONDS else None,
        refusals={
            request.details.partition(":")[0]: re.sub(r" \(detail=.*?\)", "", text)
            for request, text in zip(refused, texts, strict=True)
        },
    )


@contextmanager
def without_infeasible_warning() -> Iterator[None]:
    """Ray prints it to every job once any asks for more than the cluster can grow to, as a sweep does."""
    from ray._private.ray_logging import stdout_deduplicator

    before = stdout_deduplicator.skip_re  # RAY_DEDUP_LOGS_SKIP_REGEX, which is read as Ray is imported
    stdout_deduplicator.skip_re = before or re.compile("^There are tasks with infeasible resource requests")
    try:
        yield
    finally:
        stdout_deduplicator.skip_re = before


def put_shared(key: str, value: bytes) -> None:
    """Into the head's key-value store, which every job can read and which needs no process of its own."""
    from ray.experimental.internal_kv import _internal_kv_put

    _internal_kv_put(key, value, namespace=_SHARED)


def all_shared() -> dict[str, bytes]:
    from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_list

    found = {
        key.decode(): _internal_kv_get(key, namespace=_SHARED)
        for key in _internal_kv_list("", namespace=_SHARED)
    }
    return {key: value for key, value in found.items() if value}


def delete_shared(key: str) -> None:
    from ray.experimental.internal_kv import _internal_kv_del

    _internal_kv_del(key, namespace=_SHARED)


def logs_folder() -> str:
    """This node's. The dashboard serves any file in it, and nothing else that a job can change."""
    from ray._private.worker import global_worker

    return str(global_worker.node.get_logs_dir_path())


def draining_nodes() -> set[str]:
    """The ids of the nodes that Ray has announced it will take away. Ray Train's own notice is a barrier."""
    from ray._private.state import state

    return set(state.get_draining_nodes())


def forget_stop(median_rule: Any, trial: Any) -> None:
    """Let a `MedianStoppingRule` go on judging a trial that it has told to stop."""
    median_rule._stopped_trials.discard(trial)


def analysis_of(grid: Any) -> Any:
    """The `ExperimentAnalysis` that a `ResultGrid` was made from, and from which another can be made."""
    return grid._experiment_analysis


def job_client(address: str, headers: dict[str, str], timeout: tuple[float, float]) -> Any:
    """A `JobSubmissionClient` whose requests have a time limit, and these headers alone."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            return super()._do_request(*arguments, timeout=timeout, **options)

    # Without this header Ray 2.61 would demand a token, even for a cluster that has none.
    client = Client(address, headers={"Authorization": ""} | headers)
    client._headers = headers
    return client


def with_setup_hook(runtime_env: dict[str, Any], function: str) -> Any:
    """Have a job's processes call this first. The public option misses the actor that starts its command."""
    from ray._private.runtime_env.setup_hook import export_setup_func_module

    return export_setup_func_module(runtime_env, function)
