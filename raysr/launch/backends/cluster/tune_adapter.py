"""The sweep as Ray Tune sees it: a searcher that hands out its trials, and a callback that reports back."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from raysr.launch.backends.cluster.early_stopping import REPLAYED, EarlyStopper
from raysr.launch.backends.cluster.trial_proxy import TRIAL_KEY, TrialProxies
from raysr.launch.driver import Driver
from raysr.records.trial import TrialRecord
from raysr.sweep import events as ev

_ASKING_SECONDS = 0.1


class TuneSearcher(Searcher):
    """Hands Tune the sweep's trials, and no more at once than fit, since Tune cannot see the workers.

    The ended trials in `replays` come first, with their stored results, so that Tune's grid is complete.
    """

    def __init__(
        self, driver: Driver, proxies: TrialProxies, limit: int, replays: Sequence[TrialRecord]
    ) -> None:
        super().__init__()
        self._driver = driver
        self._proxies = proxies
        self._limit = limit
        self._replays = deque(replays)
        self._offers: deque[ev.AddTrial | ev.NoMoreTrials] = deque()
        self._live: set[str] = set()

    def perform(self, action: ev.AddTrial | ev.NoMoreTrials | ev.SendResult) -> None:
        if isinstance(action, ev.SendResult):
            self._proxies.deliver(action.trial, action.result)
        else:
            self._offers.append(action)

    def set_search_properties(self, metric: str | None, mode: str | None, config: Any, **spec: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        if len(self._live) >= self._limit:
            return None
        if self._replays:
            self._replay(self._replays.popleft())
        else:
            self._driver.send(ev.TrialWanted())
        while not self._offers and not self._live:  # Tune would sleep for a second, also after the answer
            time.sleep(_ASKING_SECONDS)
            self._driver.send(ev.TrialWanted())
        if not self._offers:
            return None
        if isinstance(offer := self._offers.popleft(), ev.NoMoreTrials):
            return Searcher.FINISHED
        self._live.add(trial_id)
        return {**offer.params, TRIAL_KEY: offer.trial}

    def _replay(self, trial: TrialRecord) -> None:
        stored = list(self._driver.stored_results(trial)) or [{self._driver.sweep.record.metric: math.nan}]
        results = [result | {REPLAYED: True, "done": result is stored[-1]} for result in stored]
        self._proxies.deliver(trial.id, *([trial.error] if trial.error else results))
        self._offers.append(ev.AddTrial(trial.id, trial.params))

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._live.discard(trial_id)

    def save(self, checkpoint_path: str) -> None:
        """The run folder is the sweep's state, so Tune's snapshots are never read."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class TuneCallback(tune.Callback):
    """Shows the scheduler earlier commands' scores, and tells the sweep when Tune is done with a trial."""

    def __init__(self, driver: Driver, stopper: EarlyStopper, check_connection: Callable[[], None]) -> None:
        self._driver = driver
        self._stopper = stopper
        self._check_connection = check_connection

    def setup(self, *args: Any, **info: Any) -> None:
        self._stopper.recall_ended(self._driver)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._check_connection()  # Tune has no actor whose death would tell it

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        sweep, name = self._driver.sweep, trial.config[TRIAL_KEY]
        record = sweep.trials.get(name) if name in sweep.remaining else None
        if record and (step := self._stopper.recall(trial, self._driver.stored_results(record))):
            self._driver.send(ev.StoppedEarlier(name, step))

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._driver.send(ev.Release(trial.config[TRIAL_KEY]))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._driver.send(ev.Release(trial.config[TRIAL_KEY], crashed=True))

    def __getstate__(self) -> dict[str, Any]:
        return {}
