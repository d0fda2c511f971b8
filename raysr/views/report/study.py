"""Reading a run folder for its report and charts."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from raysr.records.history import read_history
from raysr.records.reports import Logged, Pictured, Validated
from raysr.records.result import RunRecord
from raysr.records.settings import Settings
from raysr.records.trial import TrialRecord, summarise
from raysr.storage.paths import StoredPath

_READS_AT_ONCE = 16


@dataclass
class Study:
    """A run's record together with its trials' histories, which are read when first needed."""

    folder: StoredPath
    record: RunRecord

    @cached_property
    def file(self) -> dict[str, Any]:
        """The keys that the experiment file set."""
        return Settings.read(self.folder).file

    @cached_property
    def _histories(self) -> dict[str, list[Validated | Pictured]]:
        def read(trial: str) -> list[Validated | Pictured]:
            return [
                each for each in read_history(self.folder / trial) if isinstance(each, Validated | Pictured)
            ]

        trials = [trial.id for trial in self.record.trials]
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            return dict(zip(trials, pool.map(read, trials), strict=True))

    @property
    def scored(self) -> list[TrialRecord]:
        """The winner, then the others by their score."""
        ranked = (trial for trial in self.record.ranking() if not trial.excluded)
        usable = (t for t in ranked if t.status != "failed" and self.record.shown_score(t) is not None)
        return sorted(usable, key=lambda trial: trial.id != self.record.best_trial)

    def curve(self, trial: TrialRecord) -> dict[int, float]:
        """The deciding score by step, as far as the last checkpoint."""
        validations = (each for each in self._histories[trial.id] if isinstance(each, Validated))
        found = {each.step: summarise(each.scores).get(self.record.metric) for each in validations}
        return {step: score for step, score in found.items() if score is not None}

    def series(self, trial: TrialRecord, kind: type[Logged | Validated]) -> dict[str, dict[int, float]]:
        """Each of a trial's logged values, or each of its scores, by step."""
        found: dict[str, dict[int, float]] = {}
        for report in read_history(self.folder / trial.id):
            if isinstance(report, kind):
                for key, value in (report.values if isinstance(report, Logged) else report.scores).items():
                    found.setdefault(key, {})[report.step] = value
        return found

    def pictures(self, trial: TrialRecord) -> Pictured | None:
        """Those nearest to the weights that it gives."""
        step = self.record.shipped_step(trial)
        drawn: dict[int, dict[str, str]] = {}
        for each in self._histories[trial.id]:
            if isinstance(each, Pictured):
                drawn.setdefault(each.step, {}).update(each.files)
        nearest = min(drawn, key=lambda other: abs(other - step), default=None)
        return None if nearest is None else Pictured(nearest, drawn[nearest])

    def steps_saved(self) -> tuple[int, int]:
        """The steps that early stops saved, and those that all the trials would have taken in full."""
        begun = [trial for trial in self.record.included if trial.planned_steps and not trial.stopped_by]
        saved = sum((trial.planned_steps or 0) - trial.steps for trial in begun if trial.status == "stopped")
        return saved, sum(trial.planned_steps or 0 for trial in begun)
