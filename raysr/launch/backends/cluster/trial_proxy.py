"""A trial as Tune sees it. The training happens in a worker group, and this only passes results on.

Tune would start an actor for each trial, which holds 120 MB on the driver's node. Here they are objects in
the driver, and `TrialProxies` takes the place of the manager through which Tune reaches its actors.
"""

import queue
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.exceptions import RayTaskError

from raysr.errors import RunError

TRIAL_KEY = "raysr_trial"

Result = dict[str, Any] | str
"""A trial's scores, or the message of its failure."""


class TrialProxy(tune.Trainable):
    """Adds Tune's usual fields, such as `training_iteration`, to the results that it is given."""

    result: dict[str, Any]

    def step(self) -> dict[str, Any]:
        return self.result

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Workers write checkpoints straight to the run folder."""

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Workers read them from there."""


@dataclass(frozen=True)
class _Call:
    """Tune's call of `train`, while it waits for the trial's next result."""

    proxy: TrialProxy
    on_result: Callable[[TrialProxy, dict[str, Any]], None]
    on_error: Callable[[TrialProxy, Exception], None]
    began: float


class TrialProxies:
    """The methods of Ray's `RayActorManager` that Tune calls. Any thread may call `deliver`.

    `advance` lets the trial of that name begin, or go on to its next result. Tune hears of things only
    inside `next`, one at a time.
    """

    num_pending_actors = 0

    def __init__(self, advance: Callable[[str], None]) -> None:
        self.handles: dict[TrialProxy, tuple[Any, None]] = {}
        """For each live proxy, what Tune takes for its actor, and its resources."""
        self._advance = advance
        self._due: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._on_stop: dict[TrialProxy, Callable[[TrialProxy], None]] = {}
        self._results: defaultdict[str, deque[Result]] = defaultdict(deque)
        self._calls: dict[str, _Call] = {}

    def deliver(self, trial: str, *results: Result) -> None:
        self._due.put(partial(self._answer, trial, *results))

    def _answer(self, trial: str, *results: Result) -> None:
        self._results[trial].extend(results)
        if trial in self._calls and self._results[trial]:
            call, result = self._calls.pop(trial), self._results[trial].popleft()
            if isinstance(result, str):
                error = RayTaskError("train", f"RunError: {result}", RunError(result))
                call.on_error(call.proxy, error.as_instanceof_cause())
            else:
                call.proxy.result = {"time_this_iter_s": time.monotonic() - call.began} | result
                call.on_result(call.proxy, call.proxy.train())

    def _tell_later(self, proxy: TrialProxy, callback: Callable[..., None], *arguments: Any) -> None:
        """Unless Tune has removed the proxy by then."""
        self._due.put(lambda: callback(proxy, *arguments) if proxy in self.handles else None)

    def next(self, timeout: float | None = None) -> bool:
        try:
            due = self._due.get(timeout=timeout)
        except queue.Empty:
            return False
        due()
        return True

    def add_actor(self, *, kwargs: dict[str, Any], on_start: Any, on_stop: Any, **unused: Any) -> TrialProxy:
        proxy = TrialProxy(**kwargs)
        # A trial that fails before its first result shows these fields, and its config among them.
        handle = SimpleNamespace(
            get_auto_filled_metrics=SimpleNamespace(remote=proxy.get_auto_filled_metrics)
        )
        self.handles[proxy], self._on_stop[proxy] = (handle, None), on_stop
        self._tell_later(proxy, on_start)
        return proxy

    def schedule_actor_task(
        self,
        tracked_actor: TrialProxy,
        method_name: str,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        on_result: Any = None,
        on_error: Any = None,
        **unused: Any,
    ) -> None:
        if method_name in ("train", "train_buffered"):
            trial = tracked_actor.config[TRIAL_KEY]
            self._calls[trial] = _Call(tracked_actor, on_result, on_error, time.monotonic())
            self._advance(trial)
            if self._results[trial]:
                self.deliver(trial)
        else:
            answer = getattr(tracked_actor, method_name)(*args, **kwargs or {})
            if on_result is not None:
                self._tell_later(tracked_actor, on_result, answer)

    def clear_actor_task_futures(self, tracked_actor: TrialProxy) -> None:
        self._calls.pop(tracked_actor.config[TRIAL_KEY], None)

    def remove_actor(self, tracked_actor: TrialProxy, **unused: Any) -> bool:
        """False means that there is no actor to wait for."""
        self.clear_actor_task_futures(tracked_actor)
        del self.handles[tracked_actor]
        self._due.put(partial(self._forget, tracked_actor))
        return False

    def _forget(self, proxy: TrialProxy) -> None:
        """After the results that were on their way, which must not reach a later proxy of the same trial."""
        self._results.pop(proxy.config[TRIAL_KEY], None)
        self._on_stop.pop(proxy)(proxy)

    @property
    def num_live_actors(self) -> int:
        return len(self.handles)

    num_total_actors = num_actor_tasks = num_live_actors

    def get_live_actors_resources(self) -> dict[str, float]:
        return {}

    def cleanup(self) -> None:
        """The proxies hold nothing."""
