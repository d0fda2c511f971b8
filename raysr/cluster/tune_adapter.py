"""What runs on Tune's thread: handing it trials, and telling the supervisor what it decided."""

import math
from collections import deque
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from raysr.cluster.early_stopping import REPLAYED, EarlyStopper
from raysr.cluster.messages import Overdue, Release, result_queue
from raysr.cluster.queues import SUPERVISOR, MessageQueues
from raysr.cluster.supervisor import Supervisor
from raysr.cluster.trial_proxy import QUEUES_KEY, TRIAL_KEY
from raysr.runs.record import TrialRecord
from raysr.runs.recorder import Recorder
from raysr.sweep.search import Search


class TuneSearcher(Searcher):
    """No more trials at once than fit, since Tune cannot see the workers' needs."""

    def __init__(
        self,
        recorder: Recorder,
        search: Search,
        supervisor: Supervisor,
        queues: MessageQueues,
        judge: EarlyStopper,
        concurrency: int,
        *,
        replay: bool,
    ) -> None:
        super().__init__()
        self._recorder = recorder
        self._search = search
        self._supervisor = supervisor
        self._queues = queues
        self._judge = judge
        self._concurrency = concurrency
        ended = [trial for trial in recorder.record.trials if trial.id not in recorder.remaining]
        self._replays = deque(ended if replay else ())
        self._handed: dict[str, str] = {}
        """Our trial's id by Tune's."""

    def set_search_properties(self, metric: str | None, mode: str | None, config: Any, **spec: Any) -> bool:
        self._metric, self._mode = metric, mode
        return True

    def suggest(self, trial_id: str) -> Any:
        if len(self._handed) >= self._concurrency:
            return None
        if self._replays:
            ended = self._replays.popleft()
            self._replay(ended)
            ours, params = ended.id, ended.params
        elif self._supervisor.stopping or self._search.exhausted:
            return Searcher.FINISHED
        elif (taken := self._search.take()) is None:
            return None
        else:
            ours, params = taken, self._recorder.remaining[taken]
        self._handed[trial_id] = ours
        return {**params, TRIAL_KEY: ours, QUEUES_KEY: self._queues.name}

    def _replay(self, trial: TrialRecord) -> None:
        stored = list(self._judge.stored_results(trial)) or [{self._recorder.record.metric: math.nan}]
        results = [result | {REPLAYED: True, "done": result is stored[-1]} for result in stored]
        self._queues.put(result_queue(trial.id), *([trial.error] if trial.error else results))

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._search.proposer.observe(self._handed[trial_id], result)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if trial_id in self._handed:
            self._search.complete(self._handed.pop(trial_id), None if error else result)

    def save(self, checkpoint_path: str) -> None:
        """The run folder is the sweep's state; Tune's snapshots are never read."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class Hooks(tune.Callback):
    def __init__(self, queues: MessageQueues, judge: EarlyStopper, recorder: Recorder) -> None:
        self._queues = queues
        self._judge = judge
        self._recorder = recorder

    def setup(self, *args: Any, **info: Any) -> None:
        self._judge.recall_ended()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        ours = trial.config[TRIAL_KEY]
        if ours in self._recorder.remaining and self._judge.recall(ours, trial):
            self._queues.put(SUPERVISOR, Overdue(ours))

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._queues.put(SUPERVISOR, Release(trial.config[TRIAL_KEY]))

    on_trial_error = on_trial_complete

    def __getstate__(self) -> dict[str, Any]:
        return {}
