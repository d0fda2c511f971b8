"""The state machine that makes every decision of a run. A single run is a sweep of one trial."""

import bisect
import itertools
import logging
import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Any, Literal

from raysr.config.search import SchedulerConfig, TuneConfig
from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.records.reports import LIVE, Ended, Failure, Logged, Notice, Report, Saved, Started, Validated
from raysr.records.requests import Request
from raysr.records.result import RunRecord
from raysr.records.trial import Inheritance, TrialRecord
from raysr.redaction import redact
from raysr.sweep import events as ev
from raysr.sweep import schedulers, steering
from raysr.sweep.bayes import BayesProposer
from raysr.sweep.budget import Budget, hold_at_limit
from raysr.sweep.comparability import Comparability
from raysr.sweep.plan import Params, Plan, own_value, repeats_in, trial_index
from raysr.sweep.pool import Pool
from raysr.sweep.promotion import Ladder
from raysr.sweep.resizing import Resizer, TrialSize, largest_fitting, worker_counts
from raysr.sweep.resources import Allocation
from raysr.sweep.score_model import ScoreModel
from raysr.sweep.search import NoMoreProposals, Proposer
from raysr.sweep.watchdog import Watchdog

log = logging.getLogger(__name__)

_WORKER_DIED = "a worker died; its node may be gone, or the system may have killed it for lack of memory"
# A longer gap between ticks means that the driver itself was held up, and so could not hear its workers.
_LONGEST_TICK_SECONDS = 5


@dataclass
class _Trial:
    """A trial from when it is handed to the dispatcher until it has ended and been released."""

    id: str
    experiment: Experiment
    phase: Literal["offered", "begun", "ended"] = "offered"
    group: int | None = None
    results: schedulers.TrialResults | None = None
    """Set once its present workers have started to train."""
    result: dict[str, Any] | None = None
    unanswered: int = 0
    """Results to which the dispatcher has not replied yet."""
    released: Literal["stop", "interrupt"] | None = None
    restarts: int = 0
    saved_step: int = -1
    forked_at: int = 0
    lent_at: float = 0
    """When it was last given workers."""
    started_from: int = 0
    """The step at which those began."""
    resizing: bool = False
    """Its workers have been told to save, so that it can go on with others, or another number of them."""
    drained: bool = False
    """A node of its workers is being taken away, so losing them is no fault of the trial's."""
    unfit: Failure | None = None
    """Why it fails as soon as its workers have let go of it."""


class Sweep:
    """Takes events and gives actions. It reads no clock, starts no thread and touches no file.

    All that must outlive the command is in `record`. The rest is rebuilt from that when a run continues.
    """

    def __init__(self, experiment: Experiment, record: RunRecord, plan: Plan) -> None:
        self.experiment = experiment
        self.record = record
        tune = experiment.config.tune if record.kind == "sweep" else None
        self.tune = tune or TuneConfig(scheduler=SchedulerConfig(type="none"))
        self.error: Exception | None = None
        """What has stopped the whole run, if anything."""
        self.trials = {trial.id: trial for trial in record.trials}
        record.interrupt_trials()
        self.budget = Budget(record, self.tune)
        model = ScoreModel(record, self.tune, {key: own_value(experiment, key) for key in self.tune.space})
        self._ladder = Ladder(record, self.tune, model)
        # A changed space may have excluded the winner, and left nothing else to run.
        self._ladder.promote()
        self._first = next(iter(plan))
        done = {trial.id for trial in record.trials if trial.done or trial.stopped_by_user}
        planned = {} if record.ended_by else plan | {trial.id: trial.params for trial in record.included}
        self.remaining: Plan = {trial: params for trial, params in planned.items() if trial not in done}
        """What this command has to run."""
        self.proposer = Proposer()
        self._resizer: Resizer  # made at the start, when the capacity is known
        if self.remaining:
            record.status = "running"
            if self.tune.search == "optuna":
                from raysr.sweep.optuna_search import OptunaProposer

                self.proposer = OptunaProposer(record, self.tune, experiment.config.seed)
            elif self.tune.search == "bayes":
                self.proposer = BayesProposer(record, self.tune, experiment.config.seed, model, plan)
        self._repeats = repeats_in(planned, self.trials) if self.tune.seeds > 1 else {}
        self._comparability = Comparability(experiment, record, self.tune, plan[self._first])
        self._queue = deque(sorted(filter(self._may_run, self.remaining), key=self._place_in_queue))
        self._active: dict[str, _Trial] = {}
        self._waiting: dict[str, _Trial] = {}
        """The active trials that have no workers yet, or no longer."""
        self._running: dict[int, _Trial] = {}
        """The others, by their group."""
        self._queued: set[str] = set()
        """Those of the waiting trials for which no workers are even starting."""
        self._watchdogs: dict[int, Watchdog] = {}
        self._paused: list[TrialRecord] = []
        """The trials that have reached the end of a round."""
        self._takeovers: dict[str, Inheritance] = {}
        self._actions: list[ev.Action] = []
        self._emit = self._actions.append
        self._pool = Pool(experiment.config.resources, self._emit)
        self._stopping = self._over = self._lacks_first_node = False
        self._takes_requests = False
        """From when there can be workers, until the dispatcher asks for no more trials."""
        self._now = self._watched_at = 0.0

    @property
    def idle(self) -> bool:
        """No worker is left."""
        return not self._pool and not self._waiting

    @property
    def exhausted(self) -> bool:
        """No further trial will be handed out."""
        may_return = self.tune.scheduler.pauses and (self._active or self._paused or self._ladder.waiting)
        return self._stopping or not (self._queue or may_return)

    @property
    def dispatched(self) -> set[str]:
        """The trials that the dispatcher has been handed and has not released."""
        return {trial.id for trial in self._active.values() if not trial.released}

    @property
    def checked_ahead(self) -> Plan:
        """The remaining trials whose faults refuse the command. A new added one fails alone on its worker."""
        unproven = {name for name in self.remaining if self._is_added(name) and not self.trials[name].weights}
        return {name: params for name, params in self.remaining.items() if name not in unproven}

    @property
    def _ready(self) -> int:
        """The queued trials that need not wait for the last wave of `promotion`, or for its leader."""
        if self._is_short_of_budget:
            return 0 if self._active else 1
        offered = sum(name not in self.trials for name in self._active) if self._ladder.is_used else 0
        room = max(self._ladder.room - offered, 0)
        if room >= len(self._queue):
            return len(self._queue)
        known = sum(1 for _ in itertools.takewhile(self.trials.__contains__, self._queue))
        return min(known + int(room), len(self._queue))

    @property
    def _is_short_of_budget(self) -> bool:
        """The next trial in the queue would take what is needed to finish one."""
        going = [trial.id for trial in self._active.values() if trial.phase != "ended"]
        return bool(self._queue) and not self._ladder.affords([*going, self._queue[0]], self.budget)

    @property
    def _unbegun(self) -> int:
        """The trials that will ask for workers next."""
        return self._ready + sum(trial.phase == "offered" for trial in self._active.values())

    def handle(self, event: ev.Event, now: float) -> list[ev.Action]:
        """`now` is in seconds, on any clock that does not go back. An error stops the sweep, in `error`."""
        if self._over:
            return []
        self._now = now
        try:
            self._apply(event, now)
            if not self._over and (limit := self.budget.check(now)) and not self._stopping:
                log.warning("tune.%s is reached, so the sweep ends", limit)
                self._stop()
            self._assign_workers()
            self._mark_queued()
        except Exception as error:  # the other trials must still save
            self._stop(error)
        actions = self._actions[:]
        self._actions.clear()
        return actions

    def _apply(self, event: ev.Event, now: float) -> None:
        match event:
            case ev.Reported(_, Notice(text)):
                log.warning("%s", text)
            case ev.Reported(group, report) if group in self._running:
                if not event.group_survives:
                    self._pool.retire(group)
                self._watchdogs[group].reset()
                self._take_report(self._running[group], report, now)
            case ev.Heartbeat(group, rank, activity) if group in self._watchdogs:
                self._watchdogs[group].hear(rank, activity)
            case ev.TrialWanted():
                self._offer_trial()
            case ev.Requests(requests):
                steering.forget_answers(self.record, requests)
                for request in filter(None, requests.values()):
                    self._take_request(request)
            case ev.Advance(name) if name in self._active:
                self._advance(self._active[name])
            case ev.StoppedEarlier(name, step) if name in self._active and not self._stopping:
                # Otherwise it had passed, and has gone on.
                if self.trials[name].awaits_verdict_at(step) and not self._is_stopped(name):
                    self._begin(self._active[name])
                    self.trials[name].stopped_by_scheduler = True
                    self._end(self._active[name], Ended("stopped"))
            case ev.Release(name, crashed) if name in self._active:
                self._release(self._active[name], "interrupt" if crashed else "stop")
            case ev.GroupPlaced(group):
                self._pool.mark_placed(group)
            case ev.GroupReady(group):
                self._pool.mark_ready(group)
            case ev.Draining(group):
                self._leave_node(group)
            case ev.GroupEnded(group, error):
                if self._pool.mark_ended(event):
                    problem = redact(f"the workers could not start: {error}")
                    if not sum(self._resizer.sizes[name].fall_back(problem) for name in self._waiting):
                        raise RunError(problem)
                if group in self._running:
                    self._restart(self._running[group], Failure(_WORKER_DIED, "lost", traceback=error or ""))
            case ev.CheckpointsCopied():
                self._begin_round()
            case ev.Tick():
                self._pool.tick(now)
                if now - self._watched_at >= 1:
                    self._watch_for_stalls(now)
                    self._resize_trials(now)
            case ev.Room(workers):
                self._pool.room = workers
                self._resizer.set_room(workers, self._waiting, self._unbegun)
            case ev.Placement(shortage):
                self._pool.wait_for_nodes(shortage)
            case ev.Queued(waiting):
                self._lacks_first_node = waiting
            case ev.OtherClaims():
                self._pool.heed(event)
                self._resizer.most, self._resizer.may_widen = self._pool.share, not self._pool.is_contested
            case ev.Start(capacity, early_stopping):
                self._allocation, self._takes_requests = capacity.allocation, True
                # A trial waits at a target too, so that its last weights are those that reached it.
                self._early_stopping = early_stopping or self.tune.target is not None
                self._resizer = Resizer(capacity, self.experiment.config.resources, self._emit)
                self._ladder.open(capacity.trials)
                self._promote()  # a stop by hand may have made room while it waited for nodes
                # The workers start while Tune does.
                for name in itertools.islice(self._queue, self._pool.open(capacity, now)):
                    trial = self.experiment.for_trial(self.remaining[name])
                    workers = largest_fitting(worker_counts(trial), self._resizer.share(len(self._queue)))
                    self._pool.start(self._allocate(trial, workers))
            case ev.Stop(error):
                self._stop(error)
            case ev.End(failed):
                self._finish(failed)

    # Which trial comes next

    def _offer_trial(self) -> None:
        if not self._stopping and not self._queue and not self._active and self._paused:
            return self._close_round()
        if not self._stopping and not self._queue and not self._active:
            self._close_ladder()
        if self.exhausted:
            if self._stopping or not self.dispatched:  # while one runs, another can still be added
                self._takes_requests = False
                self._emit(ev.NoMoreTrials())
            return None
        # One that was stopped and added again may not have been released yet.
        if self._queue and self._queue[0] in self._active:
            return None
        if not self._pool.has_room_beside(len(self._active)):
            return None
        if self._active and (not self._ready or self._ladder.awaits_length):
            return None
        if self._is_short_of_budget and (leader := self._ladder.promote_leader(self.budget)):
            self.remaining = self.remaining | {leader.id: leader.params}
            self._queue = deque([leader.id, *(name for name in self._queue if name != leader.id)])
            self._emit(ev.SaveRecord(trials=(leader.id,)))
        if self._queue and (params := self._choose_values(self._queue[0])) is not None:
            name = self._queue.popleft()
            self.remaining[name], self._active[name] = params, _Trial(name, self.experiment)
            self._emit(ev.AddTrial(name, params))

    def _choose_values(self, name: str) -> Params | None:
        if name in self.trials:
            return self.trials[name].params
        drawn = self.remaining[name]
        if first := self._repeats.get(name):
            values = self.trials[first].params if first in self.trials else self.remaining[first]
            return values | {"seed": drawn["seed"]}
        try:
            return self.proposer.propose(name, drawn, self.dispatched) if trial_index(name) else drawn
        except NoMoreProposals:
            undrawn = [each for each in self._queue if each not in self.trials]
            self.record.planned_trials -= len(undrawn)
            self._queue = deque(each for each in self._queue if each in self.trials)
            return None

    def _may_run(self, name: str) -> bool:
        return name not in self.trials or not self._ladder.holds(self.trials[name])

    def _place_in_queue(self, name: str) -> tuple[bool, int, int]:
        """Added trials come first, and then those that have been promoted furthest."""
        rungs = self.trials[name].rungs if name in self.trials else None
        return not self._is_added(name), 1 if rungs is None else -len(rungs), trial_index(name)

    def _promote(self) -> None:
        """A promotion is saved in one write with the change that leads to it."""
        if self._stopping or not self._takes_requests:
            return
        for trial in self._ladder.promote():
            self._emit(ev.SaveRecord(trials=(trial.id,)))
            if trial.id not in self.remaining:  # an earlier command has stopped it
                self.remaining = self.remaining | {trial.id: trial.params}
            bisect.insort(self._queue, trial.id, key=self._place_in_queue)

    def _close_ladder(self) -> None:
        """Nothing else is left to run, so the trials that are still paused end where they are."""
        self._promote()
        if not self._queue:
            for trial in self._ladder.close():
                self._record(trial, Ended("stopped"))

    def _close_round(self) -> None:
        self._paused.sort(key=lambda trial: trial_index(trial.id))
        step = max(trial.steps for trial in self._paused)
        compared = [trial for trial in self._paused if trial.steps == step]
        if self.tune.scheduler.type == "pbt":
            self._takeovers = schedulers.takeovers(self.experiment, self.record, compared)
            # Copies, since a parent prunes its own. After a crash the same decision is made again.
            parents = {name: change.parent for name, change in self._takeovers.items()}
            return self._emit(ev.CopyCheckpoints(step, parents))
        for trial in schedulers.halving_losers(self.record, compared, self.tune.scheduler.reduction):
            trial.stopped_by_scheduler = True
            self._record(trial, Ended("stopped"))
        self._begin_round()

    def _begin_round(self) -> None:
        """A round's whole decision is saved in one write, so a crash never leaves half of it."""
        self.record.round_step = step = max(trial.steps for trial in self._paused)
        for name, change in self._takeovers.items():
            self.trials[name].lineage.append(change)
            self.trials[name].params = change.params
            log.info("%s goes on from %s's checkpoint of step %d", name, change.parent, step)
        self._queue.extend(trial.id for trial in self._paused if not trial.done)
        self._paused, self._takeovers = [], {}
        self._emit(ev.SaveRecord())
        self._offer_trial()

    # Steering by hand

    def _is_added(self, name: str) -> bool:
        return name in self.trials and self.trials[name].added

    def _is_stopped(self, name: str) -> bool:
        return name in self.trials and self.trials[name].stopped_by_user

    def _take_request(self, request: Request) -> None:
        """One that comes too early or too late stays in the folder, for the next look or its command."""
        is_open = self._takes_requests or self._lacks_first_node
        if request.name in self.record.answers or self._stopping or not is_open:
            return
        upcoming = {name: params for name, params in self.remaining.items() if name not in self.trials}
        changed = steering.answer(request, self.record, self.tune.scheduler.type, upcoming)
        self._emit(ev.SaveRecord(trials=tuple(trial.id for trial in changed)))
        answer = self.record.answers[request.name]
        if answer.refused:  # its command may have given up waiting
            log.warning("a request of `raysr trials` is refused: %s", answer.text)
        elif changed:
            log.info("raysr trials: %s", answer.text)
        for trial in changed:
            self.trials[trial.id] = trial
            if trial.id in self._queue:
                self._queue.remove(trial.id)
            if trial.stopped_by_user:
                self._stop_by_hand(trial)
            elif not trial.done:
                # A draw that is only brought forward must still count as one of `tune.trials`.
                trial.added &= not (trial.id in upcoming and self.tune.is_drawn)
                self._run_next(trial)
        self._promote()

    def _run_next(self, trial: TrialRecord) -> None:
        self.remaining = self.remaining | {trial.id: trial.params}  # another thread may be reading it
        if trial.id not in self._active or self._active[trial.id].phase != "offered":
            self._queue.insert(sum(map(self._is_added, self._queue)), trial.id)

    def _stop_by_hand(self, record: TrialRecord) -> None:
        trial = self._active.get(record.id)
        if trial is not None and trial.group is not None:
            self._send_verdict(trial, "interrupt")
        elif trial is not None and trial.phase == "begun":
            self._end(trial, Ended("stopped"))
        elif record.status != "failed":
            self._paused = [each for each in self._paused if each is not record]
            self._record(record, Ended("stopped"))

    # A trial's life

    def _advance(self, trial: _Trial) -> None:
        if trial.phase == "offered" and (self._stopping or self._is_stopped(trial.id)):
            trial.phase = "ended"
            self._emit(ev.SendResult(trial.id, {self.record.metric: math.nan, "done": True}))
        elif trial.phase == "offered":
            self._begin(trial)
        elif trial.unanswered:
            trial.unanswered -= 1
            if self._early_stopping and trial.results and not trial.unanswered:
                self._send_verdict(trial, "continue")

    def _begin(self, trial: _Trial) -> None:
        if trial.id not in self.trials:
            self.trials[trial.id] = TrialRecord(id=trial.id, params=self.remaining[trial.id])
            bisect.insort(self.record.trials, self.trials[trial.id], key=lambda each: trial_index(each.id))
        record, failure = self.trials[trial.id], None
        record.status, record.error, trial.phase = "running", None, "begun"
        record.stopped_by_scheduler = False
        self._ladder.enter(record)
        self._waiting[trial.id] = trial
        try:
            trial.experiment = self.experiment.for_trial(record.params)
            self._resizer.admit(TrialSize(trial.experiment, record), self._unbegun)
        except InputError as error:  # values that are each valid can still clash
            failure = Failure(str(error))
        self._emit(ev.SaveRecord(trials=(trial.id,)))
        self._emit(ev.ShowBegin(record, trial.experiment))
        if failure is not None:
            self._end(trial, Ended("failed", failure))

    def _allocate(self, trial: Experiment, workers: int) -> Allocation:
        return replace(self._allocation(trial.config.resources), workers=workers)

    def _assign_workers(self) -> None:
        # A verdict that is still to come is on the step of the checkpoint, so no new workers may pass that.
        waiting = [
            trial
            for trial in self._waiting.values()
            if trial.released or not (trial.unanswered and self._early_stopping)
        ]
        wanted = [self._allocate(each.experiment, self._resizer.sizes[each.id].workers) for each in waiting]
        for trial, group in zip(waiting, self._pool.lend(wanted), strict=True):
            if group is not None:
                trial.group, self._running[group] = group, self._waiting.pop(trial.id)
                trial.lent_at, sized = self._now, self._resizer.sizes[trial.id].sized_experiment()
                resources = sized.config.resources
                self._watchdogs[group] = Watchdog(resources.workers, resources.max_stall)
                after, at_once = self._round_after(trial), self._ladder.at_once(self.trials[trial.id])
                self._emit(ev.RunTrial(group, trial.id, sized, self._early_stopping, after, at_once))
                if trial.released:
                    self._send_verdict(trial, trial.released)
        # In rounds, the trials that run now will need workers again.
        served = 0 if self.tune.scheduler.in_rounds else len(self._running)
        queued = self._ready if self._pool.is_shared else len(self._queue)  # idle nodes cost money
        upcoming = queued + len(self._paused) + len(self._active) - served + self._ladder.expected
        self._pool.keep_free(0 if self._stopping else upcoming)
        if not self._stopping:
            self._pool.ask_for(queued + len(self._waiting) + len(self._running))

    def _round_after(self, trial: _Trial) -> int | None:
        """It pauses at its first comparison after this step."""
        if self.tune.scheduler.in_rounds:
            return self.record.round_step
        return self._ladder.climbs_from(self.trials[trial.id])

    def _pause_step(self, trial: _Trial) -> int | None:
        after = self._round_after(trial)
        return trial.results.experiment.config.pause_after(after, trial.forked_at) if trial.results else None

    def _mark_queued(self) -> None:
        """A trial is queued while no workers are starting for it, and the run while it has no nodes."""
        pool, record = self._pool, self.record
        if record.status not in LIVE:
            return
        queued = set(self._waiting) if pool.shortage and not pool.is_starting else set()
        changed = tuple(name for name in queued ^ self._queued if self.trials[name].status in LIVE)
        for name in changed:
            self.trials[name].status = "queued" if name in queued else "running"
        self._queued, before = queued, record.status
        record.status = (
            "queued" if self._lacks_first_node or (pool.shortage and not pool.placed) else "running"
        )
        if changed or record.status != before:
            self._emit(ev.SaveRecord(required=False, trials=changed))
            self._emit(ev.ShowStatus())

    def _take_report(self, trial: _Trial, report: Report, now: float) -> None:
        size = self._resizer.sizes[trial.id]
        if isinstance(report, Ended):
            self.budget.check(now)  # in this process, a trial notices the end of the time budget first
            failure = report.failure
            if trial.unfit is not None:
                return self._end(trial, Ended("failed", trial.unfit))
            if failure is not None and failure.kind == "node" and self._is_added(trial.id):
                # The node may lack only a file that this trial names, which is no reason to stop the others.
                return self._end(trial, Ended("failed", replace(failure, kind="error")))
            if failure is not None and failure.kind in ("lost", "transient"):
                return self._restart(trial, failure)
            if failure is not None and failure.kind != "node":
                return self._fail(trial, failure)
            if trial.resizing and report.status == "interrupted" and not self._stopping:
                return self._wait_for_workers(trial)
            return self._end(trial, report)
        if isinstance(report, Started):
            size.note_start(report.step, now - trial.lent_at)
            trial.started_from, trial.forked_at = report.step, report.forked_at
        elif isinstance(report, Logged) and len(size.counts) > 1 and not trial.resizing:
            size.time(report)
        self._record(self.trials[trial.id], report)
        if isinstance(report, Started):
            self.budget.start_clock(now)
            trial.results = schedulers.TrialResults(self.experiment, trial.experiment, report.steps_per_epoch)
            try:
                self._comparability.check_scoring(trial.id, report, is_first=trial.id == self._first)
                if self.tune.scheduler.in_rounds and not self._stopping:
                    self._comparability.check_rounds(trial.id, trial.results.experiment)
            except InputError as error:
                if not self._is_added(trial.id):
                    raise
                trial.unfit, trial.results = Failure(str(error)), None
                self._send_verdict(trial, "interrupt")
        elif isinstance(report, Saved) and report.step > trial.saved_step:
            trial.saved_step, trial.restarts = report.step, 0
        elif isinstance(report, Validated) and report.step and trial.results is not None:
            trial.result = trial.results.of(report)
            if trial.results.experiment.config.validation_counts(report.step, self._pause_step(trial)):
                self.budget.note_score(trial.result.get(self.record.metric))
            if report.step != self.trials[trial.id].planned_steps and not trial.released:
                trial.unanswered += 1
                self._emit(ev.SendResult(trial.id, trial.result))
                self.proposer.observe(trial.id, trial.result)

    def _watch_for_stalls(self, now: float) -> None:
        seconds, self._watched_at = min(now - self._watched_at, _LONGEST_TICK_SECONDS), now
        for group, trial in list(self._running.items()):
            if trial.unanswered and not (trial.released or self._stopping):  # it may be waiting for a verdict
                self._watchdogs[group].reset()
            elif stall := self._watchdogs[group].wait(seconds):
                self._pool.retire(group, kill=True)
                self._restart(trial, Failure(f"the workers {stall}", "transient"))

    def _resize_trials(self, now: float) -> None:
        if self._stopping or self.idle or not self.experiment.config.resources.is_range:
            return
        self._resizer.check_room(now)
        seconds_left = {}
        for record in self.record.ranking(self.trials[trial.id] for trial in self._running.values()):
            trial, pace = self._active[record.id], self._resizer.sizes[record.id].step_seconds
            if trial.results and pace and not (trial.resizing or trial.released):
                end = self._pause_step(trial) or trial.results.experiment.config.train.total_steps
                seconds_left[record.id] = min((end - record.steps) * pace, self.budget.deadline - now)
        for name, workers in self._resizer.plan(
            seconds_left, self._pool.start_seconds, self._unbegun
        ).items():
            self._resizer.sizes[name].resize(workers)
            self._active[name].resizing = True
            self._send_verdict(self._active[name], "interrupt")

    def _leave_node(self, group: int) -> None:
        if trial := self._running.get(group):
            log.info("%s is on a node that is being drained, so it saves and moves", trial.id)
            trial.resizing = trial.drained = True
            self._send_verdict(trial, "interrupt")
        self._pool.retire(group)

    def _wait_for_workers(self, trial: _Trial) -> None:
        self._take_workers(trial)
        self._waiting[trial.id] = trial
        self._end_if_stopped(trial)

    def _end_if_stopped(self, trial: _Trial) -> bool:
        """A trial without workers needs no new ones to stop at a step that it has saved."""
        record = self.trials[trial.id]
        if record.stopped_by_user or (
            trial.released == "stop" and record.awaits_verdict_at(trial.saved_step)
        ):
            self._end(trial, Ended("stopped"))
        return trial.phase == "ended"

    def _restart(self, trial: _Trial, failure: Failure) -> None:
        limit = trial.experiment.config.resources.max_restarts
        if self._end_if_stopped(trial):
            return None
        cause = (
            " lost a worker" if failure.kind == "lost" else f": {failure.message.splitlines()[0].rstrip('.')}"
        )
        if self._stopping:
            log.warning("%s%s; it will continue from its last checkpoint", trial.id, cause)
            return self._end(trial, Ended("interrupted"))
        since = f"step {trial.saved_step}" if trial.saved_step >= 0 else "its last checkpoint"
        if trial.drained:
            log.warning("%s lost its node before it had saved; it goes on from %s", trial.id, since)
            return self._wait_for_workers(trial)
        if trial.restarts >= limit:
            return self._fail(trial, failure)
        self._wait_for_workers(trial)
        trial.restarts += 1
        log.warning("%s%s; restart %d of %d from %s", trial.id, cause, trial.restarts, limit, since)

    def _fail(self, trial: _Trial, failure: Failure) -> None:
        size = self._resizer.sizes[trial.id]
        if trial.results is None and not self._stopping and size.fall_back(failure.message):
            return self._wait_for_workers(trial)
        self._end(trial, Ended("failed", failure))

    def _release(self, trial: _Trial, verdict: Literal["stop", "interrupt"]) -> None:
        trial.released = verdict
        if trial.phase == "begun":
            self._send_verdict(trial, verdict)
            self.proposer.complete(trial.id, trial.result if verdict == "stop" else None)
            if trial.group is None:
                self._end_if_stopped(trial)
        else:
            del self._active[trial.id]

    def _end(self, trial: _Trial, ended: Ended) -> None:
        """The trial's workers are through with it, for good or for this round."""
        if trial.phase == "ended":
            return
        trial.phase, record, failure = "ended", self.trials[trial.id], ended.failure
        pause_step = self._pause_step(trial)
        self._take_workers(trial)
        self._resizer.remove(trial.id)
        record.stopped_by_user &= ended.status != "finished"
        if record.stopped_by_user and ended.status == "interrupted":
            ended = Ended("stopped")
        if ended.status == "stopped" and trial.released == "stop":
            record.stopped_by_scheduler = True
        if ended.status == "interrupted" and self.tune.scheduler.in_rounds and not self._stopping:
            if trial.released:  # Tune has lost it in mid-round, so it has yet to reach the round's end
                self._queue.append(trial.id)
            else:
                self._paused.append(record)
        elif ended.status == "interrupted" and self.tune.scheduler.type == "promotion" and not self._stopping:
            if pause_step is not None and ((record.last or {}).get("step") or 0) >= pause_step:
                self._ladder.pause(record)
                self.budget.note_pace(record.steps - trial.started_from, self._now - trial.lent_at)
                self._emit(ev.SaveRecord(trials=(trial.id,)))
                self._emit(ev.ShowReport(record, ended))
            else:  # Tune has lost it, or its workers noticed a stop before this did
                bisect.insort(self._queue, trial.id, key=self._place_in_queue)
        else:
            self._record(record, ended)
        self._promote()
        if trial.released:
            del self._active[trial.id]
        else:
            last = {**(trial.result or {self.record.metric: math.nan}), "done": True}
            self._emit(ev.SendResult(trial.id, failure.message if failure else last))
            if not self._stopping:
                self.proposer.complete(trial.id, None if failure else last)

    def _take_workers(self, trial: _Trial) -> None:
        self._waiting.pop(trial.id, None)
        if trial.group is not None:
            del self._running[trial.group], self._watchdogs[trial.group]
            self._pool.give_back(trial.group)
        trial.group, trial.results = None, None
        trial.resizing = trial.drained = False

    def _send_verdict(self, trial: _Trial, verdict: Literal["continue", "stop", "interrupt"]) -> None:
        if trial.group is not None:
            self._emit(ev.SendVerdict(trial.group, verdict))

    # The record

    def _record(self, trial: TrialRecord, report: Report) -> None:
        if report == Ended("interrupted") and self.record.ended_by:
            report, trial.stopped_by = Ended("stopped"), self.record.ended_by
        before = trial.steps
        trial.update(report)
        self.budget.count(trial.steps - before)
        if isinstance(report, Started | Saved | Ended):
            self._emit(ev.SaveRecord(isinstance(report, Ended), (trial.id,)))
        self._emit(ev.ShowReport(trial, report))
        if isinstance(report, Ended) and (failure := report.failure) is not None:
            error = self.experiment.locate(InputError(failure.message, failure.key))
            trial.error = str(error)
            # Every other trial would find the same fault.
            if failure.kind == "node" or (failure.kind == "input" and trial.id == self._first):
                self._stop(error)

    def _stop(self, error: Exception | None = None) -> None:
        self.error = self.error or error
        if not self._stopping:
            self._stopping = True
            for trial in [*self._waiting.values(), *self._running.values()]:
                self._send_verdict(trial, "interrupt")
                if trial.results is None:  # it has nothing to save, and its workers may be long in coming
                    self._end(trial, Ended("interrupted"))

    def _finish(self, failed: bool) -> None:
        self._stopping = self._over = True
        self._waiting.clear()
        for trial in self.record.trials:
            if trial.status in LIVE:
                self._record(trial, Ended("stopped" if trial.stopped_by_user else "interrupted"))
        hold_at_limit(self.record)
        self.record.conclude(failed=failed, keep_checkpoints=self.tune.keep_checkpoints)
        self._emit(ev.SaveRecord())
