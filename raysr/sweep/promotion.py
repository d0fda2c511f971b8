"""The scheduler `promotion`: every trial pauses at each rung, and the most promising that wait there go on.

Trials come in waves, each of which ends with one trial at full length. Every decision is a function of the
record, so a sweep that was killed decides as it would have. Until a trial has run in full, enough of a
budget is kept back to finish one.
"""

import math

from raysr.config.search import TuneConfig
from raysr.records.result import RunRecord
from raysr.records.trial import Rung, TrialRecord
from raysr.sweep.budget import Budget
from raysr.sweep.score_model import ScoreModel

_FIRST_WAVE, _WAVE = 16, 8
"""The trials in a wave. The first is larger, since the search has learned nothing yet."""
_PROMOTED = (4, 2, 1)
"""For each wave, how many trials go on from each rung."""
_WORKERS_PER_WAVE = 8
"""Further waves would keep more workers busy, but with values that no finished trial has informed."""
_CONSIDERED = 32
_DIVERSITY = 1.2


class Ladder:
    """Keeps `rungs` and `paused` of the trials. Under another scheduler it holds and promotes none."""

    def __init__(self, record: RunRecord, tune: TuneConfig, model: ScoreModel) -> None:
        self._record = record
        self._tune = tune
        self._model = model
        self.is_used = tune.scheduler.type == "promotion"
        self._waves = 1
        self._finished = self._in_no_wave = 0
        self.waiting = sum(map(self.holds, record.included))
        """How many trials are paused."""
        self.expected = 0
        """How many of them may need workers soon."""

    def open(self, trials_at_once: int) -> None:
        self._waves = math.ceil(trials_at_once / _WORKERS_PER_WAVE)

    @property
    def room(self) -> float:
        """How many new trials may begin before another one has finished."""
        if not self.is_used:
            return math.inf
        begun = len(self._record.trials) - self._in_no_wave
        return _FIRST_WAVE + _WAVE * (self._finished + self._waves - 1) - begun

    def holds(self, trial: TrialRecord) -> bool:
        return self.is_used and trial.paused and trial.status == "interrupted"

    def enter(self, trial: TrialRecord) -> None:
        """One that has trained under another scheduler has missed the rungs, and runs to its end."""
        trial.paused = False
        if self.is_used and trial.rungs is None and not trial.weights:
            trial.rungs = []

    def climbs_from(self, trial: TrialRecord) -> int | None:
        """The step of its last rung, or None if it is to pause no more."""
        if not self.is_used or trial.rungs is None or len(trial.rungs) >= len(_PROMOTED):
            return None
        return trial.rungs[-1].step if trial.rungs else 0

    def at_once(self, trial: TrialRecord) -> int | None:
        """The most trials that run on this one's way from its last rung, unless waves overlap."""
        overlap = self._waves > 1 and self._record.planned_trials > _FIRST_WAVE
        return _PROMOTED[len(trial.rungs) - 1] if self.is_used and trial.rungs and not overlap else None

    def pause(self, trial: TrialRecord) -> None:
        """It has been scored and saved at a rung."""
        ahead = sum(_has_left(each, _reached(trial)) for each in self._record.included)
        rung = Rung(step=trial.steps, score=self._record.last_score(trial), ahead=ahead)
        trial.status, trial.paused, trial.rungs = "interrupted", True, [*(trial.rungs or ()), rung]

    def promote(self) -> list[TrialRecord]:
        """Gives the trials that go on now. One that an earlier command has stopped can be among them."""
        if not self.is_used or self._record.ended_by:
            return []
        trials = self._record.included
        promoted: list[TrialRecord] = []
        more_come = len(trials) < self._record.planned_trials
        for rung in range(len(_PROMOTED)):
            more_come = more_come or any(_is_going(t) and _reached(t) <= rung for t in trials)
            reached = [trial for trial in trials if _reached(trial) > rung]
            ahead = [trial for trial in reached if _has_left(trial, rung)]
            waiting = [trial for trial in reached if _reached(trial) == rung + 1 and _can_go_on(trial)]
            places = _places(rung, len(reached), more_come=more_come) - len(ahead)
            if places > 0:
                promoted += map(_resume, self._choose(waiting, ahead, places))
            elif not more_come:
                promoted += map(_resume, self._late_leader(rung, waiting, ahead))
        if not more_come and not any(map(_is_going, trials)):
            promoted += map(_resume, self._unfinished_winner(trials))
        in_waves = list(filter(_is_in_a_wave, trials))
        self._finished = sum(trial.ran_in_full for trial in in_waves)
        self._in_no_wave = len(self._record.trials) - len(in_waves)
        self.waiting = sum(map(self.holds, trials))
        climbing = any(_is_going(trial) and _reached(trial) < len(_PROMOTED) for trial in trials)
        self.expected = min(self.waiting, _PROMOTED[0] * self._waves) if climbing else 0
        return promoted

    @property
    def awaits_length(self) -> bool:
        """Until a trial has started, nothing tells how many a budget of steps has room for."""
        return self.is_used and bool(self._tune.step_budget) and not self._length

    def affords(self, names: list[str], budget: Budget) -> bool:
        """Whether these trials can all go to their next rungs, and one trial can still run in full."""
        if not self.is_used or self._finished or not (self._tune.step_budget or self._tune.time_budget):
            return True
        trials = {trial.id: trial for trial in self._record.included}
        going = [trials.get(name) or TrialRecord(id=name, rungs=[]) for name in names]
        stretches = list(map(self._stretch, going))
        rests = [self._rest(trial) - steps for trial, steps in zip(going, stretches, strict=True)]
        return budget.covers(stretches, then=min([*rests, *map(self._rest, self._contenders())]))

    def promote_leader(self, budget: Budget) -> TrialRecord | None:
        """The most promising of the trials that the budget can finish, or else of those nearest their end."""
        trials = self._contenders()
        least = min(map(self._rest, trials), default=0)
        trials = [t for t in trials if self._rest(t) == least or budget.covers([self._rest(t)])]
        chosen = self._choose([trial for trial in trials if trial.rungs], [], 1) or trials
        return _resume(chosen[0]) if chosen else None

    def _contenders(self) -> list[TrialRecord]:
        """The trials that have started and can go on, less those whose score is no number."""
        return [
            trial
            for trial in self._record.included
            if trial.planned_steps and (_is_going(trial) or _can_go_on(trial)) and not _is_lost(trial)
            if not trial.rungs or trial.rungs[-1].score is not None
        ]

    @property
    def _length(self) -> int:
        return max((trial.planned_steps or 0 for trial in self._record.included), default=0)

    def _rest(self, trial: TrialRecord) -> int:
        return (trial.planned_steps or self._length) - trial.steps

    def _stretch(self, trial: TrialRecord) -> int:
        """The steps to its next rung, or to its end while no trial has shown where that rung lies."""
        rung = _reached(trial)
        seen = [
            each.rungs[rung].step for each in self._record.included if each.rungs and _reached(each) > rung
        ]
        if trial.rungs is None or max(seen, default=0) < max(trial.steps, 1):
            return self._rest(trial)
        return min(max(seen) - trial.steps, self._rest(trial))

    def close(self) -> list[TrialRecord]:
        """Gives the paused trials, as stopped by the scheduler. A sweep that grows may promote them."""
        held, self.waiting = list(filter(self.holds, self._record.included)), 0
        for trial in held:
            trial.stopped_by_scheduler = True
        return held

    def _choose(self, waiting: list[TrialRecord], ahead: list[TrialRecord], count: int) -> list[TrialRecord]:
        """By the final score that the model expects, and rather one unlike those that have gone on."""
        if not waiting:
            return []
        # The others' scores cannot make up for one that is no number.
        waiting = [trial for trial in waiting if trial.rungs and trial.rungs[-1].score is not None]
        waiting = self._model.most_advanced(waiting)[: count + _CONSIDERED]
        promise = dict(zip((trial.id for trial in waiting), self._model.expect_of(waiting), strict=True))
        chosen: list[TrialRecord] = []
        while waiting and len(chosen) < count:
            novelty = self._model.novelty(waiting, [*ahead, *chosen])
            merits = [promise[t.id] + _DIVERSITY * new for t, new in zip(waiting, novelty, strict=True)]
            chosen.append(waiting.pop(merits.index(max(merits))))
        return chosen

    def _late_leader(
        self, rung: int, waiting: list[TrialRecord], ahead: list[TrialRecord]
    ) -> list[TrialRecord]:
        """A trial that was added after the places were given goes on if it beats those that took them."""

        def merit(trial: TrialRecord) -> float:
            score = (trial.rungs or [])[rung].score
            return -math.inf if score is None else self._record.sign * score

        late = [trial for trial in waiting if trial.rungs and trial.rungs[rung].ahead >= len(ahead)]
        leader = max([*ahead, *late], key=merit, default=None)
        return [trial for trial in late if trial is leader]

    def _unfinished_winner(self, trials: list[TrialRecord]) -> list[TrialRecord]:
        """A sweep may not end on the weights of a trial that it has cut short."""
        ranked = self._record.ranking(trials)
        contenders = ranked[:1] if any(trial.ran_in_full for trial in trials) else ranked
        return [trial for trial in contenders if _can_go_on(trial)][:1]


def usual_ends(trials: int, rungs: list[int], total: int) -> dict[int, int]:
    """By step, how many of so many trials end there, if none fails and no winner needs finishing."""
    ends = {}
    for rung, step in enumerate(rungs):
        going = min(trials, _places(rung, trials, more_come=False))
        ends[step], trials = trials - going, going
    return ends | {total: trials}


def _places(rung: int, reached: int, *, more_come: bool) -> int:
    """How many may have gone on from a rung, once so many have reached it."""
    first, later = (_PROMOTED[rung - 1],) * 2 if rung else (_FIRST_WAVE, _WAVE)
    if reached <= first:
        return 0 if more_come and reached < first else _PROMOTED[rung]
    waves = (reached - first) // later if more_come else (reached - first) / later
    return math.ceil(_PROMOTED[rung] * (1 + waves))


def _reached(trial: TrialRecord) -> int:
    return len(trial.rungs or ())


def _is_lost(trial: TrialRecord) -> bool:
    return trial.status == "failed" or trial.stopped_by_user


def _is_going(trial: TrialRecord) -> bool:
    return not (trial.paused or trial.done or _is_lost(trial))


def _is_in_a_wave(trial: TrialRecord) -> bool:
    """Not if it was lost before the first rung, or has ended under another scheduler."""
    return bool(trial.rungs) or not (_is_lost(trial) or (trial.done and trial.rungs is None))


def _has_left(trial: TrialRecord, rung: int) -> bool:
    """One that was lost on the way to the next rung leaves its place to another."""
    return _reached(trial) > rung + (trial.paused or _is_lost(trial))


def _can_go_on(trial: TrialRecord) -> bool:
    return trial.paused and not trial.pruned


def _resume(trial: TrialRecord) -> TrialRecord:
    trial.status, trial.paused, trial.stopped_by_scheduler = "interrupted", False, False
    return trial
