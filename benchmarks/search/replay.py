"""One sweep through raysr's state machine, among workers that read their scores from recorded curves.

A step takes one unit of time on any worker, and all else takes none.
"""

import copy
import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache

import raysr
from benchmarks.search.contenders import Contender
from benchmarks.search.curves import Task
from benchmarks.search.outcome import Outcome, Watch
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster.early_stopping import EarlyStopper, NamedTrial
from raysr.launch.opening.folder import new_record
from raysr.records.folder import checkpoint_name
from raysr.records.reports import Ended, Saved, Started, Validated
from raysr.sweep import events as ev
from raysr.sweep.plan import plan_trials
from raysr.sweep.resources import Allocation, Capacity
from raysr.sweep.state import Sweep
from raysr.training.progress import Progress

_WORKER = Allocation(1, 1, 0)
_REMEMBERED = (
    "deciding_score",
    "directions",
    "first_judged_step",
    "judged_from",
    "marked",
    "objectives",
    "warmed_up_step",
)


class Unvaried(Experiment):
    """A file that is validated once for all its trials and seeds, as that would take most of the time.

    No task sweeps a length, a warm-up or an `after`, so what a scheduler reads is alike in all trials.
    """

    def __init__(self, task: Task, contender: Contender, trials: int) -> None:
        loaded = raysr.load(task.file, contender.overrides | {"tune.trials": trials})
        super().__init__(loaded.document, loaded.folder)
        self.check_sweep()
        self.values  # noqa: B018, so that the copies share it
        config = self.config
        answers = {name: staticmethod(cache(getattr(config, name))) for name in _REMEMBERED}
        self.config = type("Config", (type(config),), answers).model_construct(
            config.model_fields_set, **dict(config)
        )

    def seeded(self, seed: int) -> "Unvaried":
        seeded = copy.copy(self)
        seeded.config = self.config.model_copy(update={"seed": seed})
        return seeded

    def for_trial(self, params):
        return self

    def in_steps(self, steps_per_epoch):
        return self


class Replay:
    """The driver, the dispatcher and the workers of one sweep."""

    def __init__(self, task: Task, contender: Contender, experiment: Experiment, workers: int) -> None:
        plan = plan_trials(experiment, sweep=True)
        self.task, self.workers, self.outcome = task, workers, Outcome()
        self.sweep = Sweep(experiment, new_record(experiment, "sweep", plan), plan)
        self.stopper = contender.stopper(self.sweep)
        self.watch = Watch(task, self.sweep.record, self.outcome)
        self.checkpoints: dict[str, Progress] = defaultdict(Progress)
        self.verdicts: dict[int, deque[str]] = defaultdict(deque)
        self.dispatched: set[str] = set()
        self.begun: deque[Iterator[int]] = deque()
        self.training: list[tuple[int, int, Iterator[int]]] = []
        """A heap of the running trials, by the time of their next validation."""
        self.order = itertools.count()

    def run(self, *, whole: bool = True) -> Outcome:
        """Unless `whole`, it ends as soon as every goal is reached."""
        outcome, record = self.outcome, self.sweep.record
        self.send(ev.Start(Capacity(self.workers, lambda _: _WORKER), self.stopper is not None))
        self.dispatch()
        while self.training:
            time = self.training[0][0]
            outcome.steps += (time - outcome.time) * len(self.training)
            outcome.time = time
            self.go_on(heapq.heappop(self.training)[2])
            if not whole and self.watch.is_settled:
                return outcome
            self.dispatch()
        self.send(ev.End(failed=False))
        assert record.status == "finished", f"the sweep hangs, and is {record.status}"
        assert (outcome.steps, outcome.score) == (record.steps, record.sign * record.best.score)
        return outcome

    def dispatch(self) -> None:
        while True:
            while self.begun:
                self.go_on(self.begun.popleft())
            if (before := len(self.dispatched)) < self.workers:
                self.send(ev.TrialWanted())
            if len(self.dispatched) == before and not self.begun:
                return

    def go_on(self, trial: Iterator[int]) -> None:
        if steps := next(trial, 0):
            heapq.heappush(self.training, (self.outcome.time + steps, next(self.order), trial))

    def send(self, event: ev.Event) -> None:
        events = deque([event])
        while events:
            actions = self.sweep.handle(events.popleft(), self.outcome.time)
            if self.sweep.error is not None:
                raise self.sweep.error
            events.extend(filter(None, map(self.perform, actions)))

    def perform(self, action: ev.Action) -> ev.Event | None:
        match action:
            case ev.ShowReport(trial, Saved() | Ended()):
                self.watch.note(trial)
            case ev.SendResult(trial, result):
                if not ((self.stopper and self.stopper.stops(trial, result)) or result.get("done")):
                    return ev.Advance(trial)
                self.dispatched.remove(trial)
                return ev.Release(trial)
            case ev.SendVerdict(group, verdict):
                self.verdicts[group].append(verdict)
            case ev.AddTrial(trial):
                self.dispatched.add(trial)
                if isinstance(self.stopper, EarlyStopper):
                    self.stopper.recall(NamedTrial(trial), ())
                return ev.Advance(trial)
            case ev.RunTrial(group):
                self.verdicts[group].clear()
                self.begun.append(self.train(action))
            case ev.StartGroup(group):
                return ev.GroupReady(group)
            case ev.CopyCheckpoints():
                raise ValueError("a trial that changes its values in mid-run has no recorded curve")
        return None

    def train(self, job: ev.RunTrial) -> Iterator[int]:
        """What `run_trial` and its `Loop` report. It yields the steps to each validation."""
        task, config, verdicts = self.task, job.experiment.config, self.verdicts[job.group]
        progress, total = self.checkpoints[job.trial], config.train.total_steps
        setting = task.nearest(self.sweep.trials[job.trial].params)
        ends = () if job.round_after is None else config.round_ends()
        pause_at = next((end for end in ends if end > job.round_after), total)

        def report(what) -> None:
            self.send(ev.Reported(job.group, what))

        self.outcome.starts += 1
        report(
            Started(progress.step, total, 1, {}, "CPU", "fp32", "contiguous", 1, {}, {}, auto_ship=task.ship)
        )
        verdict = "continue"
        while progress.step < pause_at and verdict == "continue":
            interval = config.train.validation_interval
            step = min(progress.step + interval - progress.step % interval, pause_at)
            yield step - progress.step
            progress.step = step
            self.outcome.validations += 1
            report(validated := Validated(step, {task.score: task.raw_score(setting, step)}))
            is_regular = step % interval == 0 or step == total
            if step < config.judged_from() or not is_regular:
                progress.record_uncounted(validated)
            else:
                progress.record(validated, config.directions(), task.score)
            files = {"latest": checkpoint_name(step)}, {"last": "last", "best": "best"}
            report(Saved(step, *files, progress.best, progress.last, {}, 0))
            if step < total and (job.waits_for_verdicts or verdicts):
                verdict = verdicts.popleft()
        report(
            Ended("finished" if progress.step == total else "stopped" if verdict == "stop" else "interrupted")
        )
