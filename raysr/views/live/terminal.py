"""Progress while a run goes on: a live table on a terminal, plain lines anywhere else."""

import itertools
import math
import time
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from raysr.records.listener import Listener
from raysr.records.reports import LIVE, Ended, Logged, Report, Started, Validated
from raysr.records.result import RunRecord
from raysr.records.scores import baseline_name
from raysr.records.trial import TrialRecord
from raysr.redaction import printable
from raysr.views.trial_table import short_keys, trial_table
from raysr.views.wording import format_score, format_seconds, format_value

_SECONDS_BETWEEN_LINES = 30
_LINES_AROUND_THE_TABLE = 8
_SECONDS_RANKED_PER_TRIAL = 0.005


class Display(Listener):
    """What every display prints, and its estimate of each trial's time left."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.seconds_left: dict[str, float] = {}
        self._began: dict[str, tuple[float, int]] = {}
        self._described = False
        self._ranked_at = -math.inf

    def say(self, text: str, style: str | None = None) -> None:
        self.console.print(printable(text), style=style, soft_wrap=True)

    def _may_rank(self) -> bool:
        """Whether to sort the trials anew. The more there are, the longer the last order is kept."""
        if time.monotonic() - self._ranked_at < _SECONDS_RANKED_PER_TRIAL * len(self.run.trials):
            return False
        self._ranked_at = time.monotonic()
        return True

    def notice(self, text: str) -> None:
        self.say(f"note: {text}", "yellow")

    def run_began(self, run: RunRecord) -> None:
        self.run, self.seconds_left, self._described = run, {}, False
        done = run.done_trials
        what = f"a sweep of {run.planned_trials} trials" if run.kind == "sweep" else "one run"
        if run.ended_by and done < run.planned_trials:
            self.say(f"{run.name}: already ended by tune.{run.ended_by}. Raise that to go on.")
        elif done == run.planned_trials:
            self.say(f"{run.name}: already complete. For a new run, give it a new name: name={run.name}-2")
        else:
            self.say(f"{run.name}: {'continuing' if run.trials else 'starting'} {what}")

    def trial_reported(self, trial: TrialRecord, report: Report) -> None:
        if isinstance(report, Started):
            self._began[trial.id] = (time.monotonic(), report.step)
            self._describe(report)
        elif isinstance(report, Validated) and not report.step and report.scores:
            self.say(f"{trial.id} step 0, the starting weights: {_list_scores(report.scores)}")
        elif isinstance(report, Logged | Validated) and trial.planned_steps:
            began, first = self._began[trial.id]
            if report.step > first:
                pace = (time.monotonic() - began) / (report.step - first)
                self.seconds_left[trial.id] = pace * (trial.planned_steps - report.step)
        elif isinstance(report, Ended) and trial.error:
            kind = report.failure and report.failure.kind
            ends_the_command = kind == "node" or (kind == "input" and trial is self.run.included[0])
            self.say(f"{trial.id} failed" + ("" if ends_the_command else f": {trial.error}"), "red")

    def _describe(self, started: Started) -> None:
        if self._described:
            return
        self._described = True
        self.say(f"{started.workers} worker(s) a trial on {started.device}, {started.precision}")
        for name, count in started.parameters.items():
            self.say(f"{name}: {count:,} parameters")
        if started.baseline:
            self.say(f"{baseline_name(started.facts)}: {_list_scores(started.baseline)}")


def _list_scores(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {format_score(value)}" for name, value in scores.items())


class PlainLines(Display):
    """One line for each event worth noting, for a log file or a pipe."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._last_line: dict[str, float] = {}
        self._queued = False

    def status_changed(self, run: RunRecord) -> None:
        if self._queued != (run.status == "queued"):
            self._queued = not self._queued
            self.say(f"{run.name}: {run.status}")

    def trial_began(self, trial: TrialRecord, values: dict[str, Any]) -> None:
        names = short_keys(list(trial.params))
        params = "".join(f" {names[key]}={format_value(value)}" for key, value in trial.params.items())
        self._line(trial, f"{'is promoted' if trial.rungs else 'begins'}{params}")

    def trial_reported(self, trial: TrialRecord, report: Report) -> None:
        super().trial_reported(trial, report)
        position = f"step {getattr(report, 'step', trial.steps)}/{trial.planned_steps}"
        left = f"{format_seconds(self.seconds_left.get(trial.id, 0))} left"
        if isinstance(report, Started) and report.step:
            self._line(trial, f"continues from {position}")
        elif isinstance(report, Validated) and report.step and report.scores:
            self._line(trial, f"{position}: {_list_scores(report.scores)}; {left}")
        elif isinstance(report, Logged) and "train/skipped_updates" in report.values:  # not a callback's
            if time.monotonic() - self._last_line[trial.id] >= _SECONDS_BETWEEN_LINES:
                losses = [
                    f"{key} {value:.4g}" for key, value in report.values.items() if key.startswith("loss/")
                ]
                self._line(trial, f"{position}: {', '.join(losses)}; {left}")
        elif isinstance(report, Ended) and not trial.error:
            self._line(
                trial, f"{trial.shown_status if trial.paused else report.status} at step {trial.steps}"
            )

    def _line(self, trial: TrialRecord, text: str) -> None:
        self._last_line[trial.id] = time.monotonic()
        self.say(f"{trial.id} {text}")


class LiveTable(Display):
    """A table of the trials that is redrawn in place, for a terminal."""

    def run_began(self, run: RunRecord) -> None:
        super().run_began(run)
        self._since, self._ranked = time.monotonic(), run.ranking()
        self._live = Live(
            console=self.console, get_renderable=self._render, refresh_per_second=2, transient=True
        )
        self._live.start()

    def run_ended(self, run: RunRecord) -> None:
        self._live.stop()

    def _render(self) -> Group:
        run = self.run
        room = max(3, self.console.height - _LINES_AROUND_THE_TABLE)
        if self._may_rank():
            self._ranked = run.ranking()
        running = run.ranking(trial for trial in run.trials if trial.status in LIVE)
        others = (trial for trial in self._ranked if trial.status not in LIVE)
        chosen = list(itertools.islice(itertools.chain(running, others), room))
        ended = sum(trial.status not in (*LIVE, "interrupted") for trial in run.included)
        footer = (
            f"{ended} of {run.planned_trials} trials done, {format_seconds(time.monotonic() - self._since)}"
        )
        if paused := sum(trial.shown_status == "paused" for trial in run.trials):
            footer += f"; {paused} paused"
        if run.baseline.get(run.metric) is not None:
            footer += f"; {run.baseline_name} {run.metric} {format_score(run.baseline[run.metric])}"
        if run.status == "queued":
            footer += "; queued for nodes"
        elif not self._described:
            footer += "; starting workers"
        table = trial_table(run, sorted(chosen, key=lambda trial: trial.id), self.seconds_left)
        return Group(table, Text(footer, style="dim"))
