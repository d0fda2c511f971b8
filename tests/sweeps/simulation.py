"""A sweep's state machine and driver among simulated workers, Tune and storage, in a seeded random order.

A score is a level that climbs by the trial's rate at each step, so every outcome can be worked by hand.
"""

import math
import random
from collections import Counter, defaultdict, deque
from contextlib import nullcontext
from dataclasses import dataclass, field

from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster.early_stopping import EarlyStopper, NamedTrial
from raysr.launch.driver import Driver
from raysr.launch.opening.folder import new_record
from raysr.records.folder import checkpoint_name
from raysr.records.reports import Ended, Logged, Saved, Started, Validated
from raysr.records.result import RunRecord
from raysr.sweep import events as ev
from raysr.sweep.plan import plan_trials
from raysr.sweep.resources import Allocation, Capacity
from raysr.sweep.schedulers import TrialResults
from raysr.sweep.state import Sweep
from raysr.system.signals import StopRequest
from tests.harness import experiment_from
from tests.sweeps.parts import CLIMB, LR

SCORE = "grey/psnr"
SECONDS_PER_TURN = 0.01


class Killed(BaseException):
    pass


class Unvaried(Experiment):
    """Validating each trial's file would take most of the time, and only the rate differs."""

    def for_trial(self, params):
        return self

    def in_steps(self, steps_per_epoch):
        return self


@dataclass
class TrialFolder:
    step: int = 0
    level: float = 0.0
    history: list = field(default_factory=list)
    inherited: dict = field(default_factory=dict)
    saves: list = field(default_factory=list)


@dataclass
class Gpus:
    """A cluster on which things take time, in seconds. Without `step_seconds` a step takes a turn."""

    count: int
    step_seconds: float
    """On one worker."""
    efficiency: float = 1.0
    """Each doubling of the workers gives this share of twice the speed."""
    start_seconds: float = 0
    setup_seconds: float = 0
    save_seconds: float = 0
    turn_seconds: float = SECONDS_PER_TURN

    def pace(self, workers):
        return self.step_seconds / workers / self.efficiency ** math.log2(workers)


class Simulation:
    """What outlives a command: the run folder, and the count of kills."""

    def __init__(self, experiment, *, at_once=1, seed=0, kill_chance=0.0, gpus=None):
        self.gpus = gpus or Gpus(at_once, 0)
        self.experiment = Unvaried(experiment.document, experiment.folder)
        self.at_once, self.kill_chance = at_once, kill_chance
        self.chance = random.Random(seed)
        self.stored = None
        self.folders = defaultdict(TrialFolder)
        self.kills = Counter()
        self.now = 0.0
        self.requests = []
        """Each with the time from which it lies in the folder."""
        self.drain_chance = 0.0

    def run(self, **options):
        """Give the same command again until it is not killed. The record that it leaves."""
        while True:
            try:
                return Command(self, **options).run()
            except Killed:
                self.kills["driver"] += 1

    def unlucky(self):
        return self.chance.random() < self.kill_chance


class Command(Driver):
    """One life of the driver. Tune's trials and the workers are generators, which take turns at random."""

    def __init__(self, world, interrupt_when=None):
        self.world, self.interrupt_when, self.stop = world, interrupt_when, StopRequest()
        experiment = world.experiment
        plan = plan_trials(experiment, sweep=True)
        record = new_record(experiment, "sweep", plan)
        if world.stored is not None:
            record = RunRecord.model_validate(world.stored)
            plan |= {trial.id: trial.params for trial in record.trials if trial.added}
            record.planned_trials = len(plan)
        super().__init__(Sweep(experiment, record, plan), self.stop, None, {})
        self.engine = self.perform
        self.stopper = EarlyStopper(self.sweep.tune.scheduler, experiment.config.objectives())
        self.inbox, self.mail, self.results = [], {}, defaultdict(deque)
        self.actors, self.workers, self.jobs, self.placed = [], {}, {}, {}
        self.live, self.most_at_once, self.searching = 0, 0, True

    def clock(self):
        return self.world.now

    def save(self, patience=None, trials=None):
        """Only the trials that the sweep names are stored, so one that it forgets is lost in a kill."""
        self.maybe_die()
        self.sweep.record.choose_best()
        stored = self.sweep.record.model_dump()
        if trials is not None:
            before = {trial["id"]: trial for trial in self.world.stored["trials"]}
            kept = (trial if trial["id"] in trials else before.get(trial["id"]) for trial in stored["trials"])
            stored["trials"] = list(filter(None, kept))
        self.world.stored = stored

    def _taking_requests(self):
        return nullcontext()

    def maybe_die(self):
        if self.world.unlucky():
            raise Killed

    def run(self):
        world, sweep = self.world, self.sweep
        with self.running([]):
            for name in sweep.trials.keys() - sweep.remaining.keys():
                self.stopper.recall(NamedTrial(name), self.stored_results(name))
            if sweep.remaining:
                capacity = Capacity(world.at_once, lambda _: Allocation(1, 1, 0), world.gpus.count)
                self.send(ev.Start(capacity, self.stopper.stops_trials))
            for _ in range(1_000_000):
                if not (self.searching or self.live) and sweep.idle:
                    break
                self.turn()
            else:
                raise AssertionError("the sweep hangs")
        return sweep.record

    def turn(self):
        world = self.world
        world.now += world.gpus.turn_seconds
        while self.searching and self.live < world.at_once:
            before = self.live
            self.send(ev.TrialWanted())
            if self.live == before:
                break
        if self.workers and world.unlucky():
            group = world.chance.choice(list(self.workers))
            self.kill(group)
            world.kills["worker"] += 1
        if world.drain_chance and self.jobs and world.chance.random() < world.drain_chance:
            self.inbox.append(ev.Draining(world.chance.choice(list(self.jobs))))
            world.kills["drain"] += 1
        if requests := {request.name: request for at, request in world.requests if at <= world.now}:
            self.send(ev.Requests(requests))
        world.chance.shuffle(self.actors)
        self.actors = [each for each in self.actors if world.chance.random() < 0.3 or next(each, 0) is None]
        arrived = world.chance.randint(0, len(self.inbox))
        events, self.inbox = self.inbox[:arrived], self.inbox[arrived:]
        self.send(*events, ev.Tick())

    def kill(self, group):
        self.workers.pop(group).close()
        self.jobs.pop(group, None)
        self.placed.pop(group, None)
        self.inbox.append(ev.GroupEnded(group, "killed"))

    def _perform(self, action):
        self.maybe_die()
        if isinstance(action, ev.CopyCheckpoints):
            folders = self.world.folders
            for name, parent in action.parents.items():
                assert folders[parent].step == action.step
                folders[name].inherited[action.step] = folders[parent].level
            return ev.CheckpointsCopied()
        if isinstance(action, ev.ShowReport):
            if self.interrupt_when and self.interrupt_when(action.trial, action.report):
                self.stop.ask()
            return None
        return super()._perform(action)

    def perform(self, action):
        match action:
            case ev.AddTrial(name):
                self.live += 1
                self.actors.append(self.tune_trial(name))
            case ev.NoMoreTrials():
                self.searching = False
            case ev.SendResult(name, result):
                self.results[name].append(result)
            case ev.CheckRoom():
                return ev.Room(self.world.gpus.count)
            case ev.KillGroup(group) if group in self.workers:
                self.kill(group)
            case ev.StartGroup(group, allocation):
                self.mail[group], self.workers[group] = deque(), self.worker(group, allocation.workers)
                self.actors.append(self.workers[group])
            case ev.RunTrial(group, name) if group in self.workers:
                assert name not in self.jobs.values(), f"{name} is given to two groups at once"
                assert self.jobs.setdefault(group, name) == name, f"group {group} is given two trials at once"
                self.most_at_once = max(self.most_at_once, len(self.jobs))
                self.mail[group].append((action, self.stored_params(name)))
            case ev.SendVerdict(group, verdict):
                self.mail[group].append(verdict)
            case ev.RetireGroup(group):
                self.mail[group].append("retire")

    def stored_params(self, name):
        (trial,) = (trial for trial in self.world.stored["trials"] if trial["id"] == name)
        assert trial["status"] == "running", f"{name} is started, though it is {trial['status']} on record"
        return trial["params"]

    def stored_results(self, name):
        experiment = self.world.experiment
        return list(map(TrialResults(experiment, experiment, 1).of, self.world.folders[name].history))

    def tune_trial(self, name):
        trial = NamedTrial(name)
        if step := self.stopper.recall(trial, self.stored_results(name)):
            self.send(ev.StoppedEarlier(name, step))
        while True:
            self.inbox.append(ev.Advance(name))
            while not self.results[name]:
                yield
            result = self.results[name].popleft()
            if isinstance(result, str) or self.stopper.on_trial_result(None, trial, result) == "STOP":
                break
            if result.get("done"):
                break
        self.live -= 1
        self.send(ev.Release(name))

    def until(self, moment):
        while self.world.now < moment:
            yield

    def worker(self, group, size):
        yield
        while sum(self.placed.values()) + size > self.world.gpus.count:
            yield
        self.placed[group] = size
        yield from self.until(self.world.now + self.world.gpus.start_seconds)
        self.inbox.append(ev.GroupReady(group))
        while True:
            while not self.mail[group]:
                yield
            message = self.mail[group].popleft()
            if message == "retire":
                del self.workers[group], self.placed[group]
                return self.inbox.append(ev.GroupEnded(group, None))
            if isinstance(message, tuple):
                job, params = message
                status = yield from self.train(job, params[LR])
                del self.jobs[group]
                self.inbox.append(ev.Reported(group, Ended(status)))

    def train(self, job, rate):
        """As the loop does: a validation and a checkpoint at each interval, and one more on the way out."""
        config, folder, mail = job.experiment.config, self.world.folders[job.trial], self.mail[job.group]
        total, step, level = (
            config.train.total_steps,
            folder.step,
            folder.inherited.get(folder.step, folder.level),
        )
        ends = () if job.round_after is None else config.round_ends()
        pause = min((end for end in ends if end > job.round_after), default=total)

        def report(what):
            self.inbox.append(ev.Reported(job.group, what))

        def save():
            if step > folder.step:
                folder.step, folder.level = step, level
                folder.saves.append(step)
            last = folder.history[-1] if folder.history else None
            files = {"latest": checkpoint_name(step)}, {"last": "last", "best": "best"}
            report(Saved(step, *files, last, last, {}, 0))

        gpus, size = self.world.gpus, self.placed[job.group]
        yield from self.until(self.world.now + gpus.setup_seconds)
        report(Started(step, total, 1, {}, "CPU", "fp32", "contiguous", size, {}, {}))
        verdict, due = "continue", self.world.now
        while step < pause and verdict == "continue":
            due += gpus.pace(size)
            yield from self.until(due) if gpus.step_seconds else [None]
            step, level = step + 1, level + rate
            if gpus.step_seconds and step % config.train.log_every == 0:
                report(Logged(step, {"speed/samples_per_second": config.train.batch_size / gpus.pace(size)}))
            if step % config.train.validation_interval == 0 or step == pause:
                report(validated := Validated(step, {SCORE: level}))
                yield
                folder.history.append(validated)
                save()
                while job.waits_for_verdicts and step < total and not mail:
                    yield
                verdict = mail.popleft() if mail and step < total and mail[0] != "retire" else "continue"
                due = self.world.now
            elif "interrupt" in mail:
                verdict = "interrupt"
        yield from self.until(self.world.now + gpus.save_seconds)
        save()
        return "finished" if step == total else "stopped" if verdict == "stop" else "interrupted"


def hours_of_asha(folder, workers, grace, seed=0):
    """For 64 trials on 64 GPUs. A whole trial is 400 steps, which take four hours on one."""
    tune = {"trials": 64, "scheduler": {"grace": grace}, "space": {LR: {"loguniform": [1e-3, 4e-2]}}}
    train = {"steps": 400, "batch_size": 64, "validate_every": 25, "log_every": 1}
    values = CLIMB | {"seed": seed, "tune": tune, "train": train, "resources": {"workers": workers}}
    gpus = Gpus(64, 36, efficiency=0.9, start_seconds=25, setup_seconds=25, save_seconds=10, turn_seconds=3)
    world = Simulation(experiment_from(folder, values), at_once=64, seed=seed, gpus=gpus)
    assert world.run().status == "finished"
    return world.now / 3600
