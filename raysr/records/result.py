"""`result.json`: where a run stands."""

import math
import uuid
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field

from raysr.errors import InputError
from raysr.records.exposure import Exposure
from raysr.records.folder import TRIAL_ID, RunFolder, checkpoint_step
from raysr.records.formats import RECENT, RESULT
from raysr.records.pareto import Candidate, pareto_front
from raysr.records.repeats import Setting, rank_settings
from raysr.records.reports import LIVE, Role, Status
from raysr.records.scores import Mode, baseline_name, scored_alike
from raysr.records.strict_json import stored_json
from raysr.records.trial import Limit, Summary, TrialRecord
from raysr.storage.paths import StoredPath
from raysr.storage.patience import QUICK, Patience

NO_METRIC = "none"


class HeldOutSet(BaseModel):
    """What a reader of the scores on one set of `data.test` needs to know."""

    modes: dict[str, Mode] = {}
    """Which way each metric is better."""
    baseline: Summary = {}
    """By metric."""
    exposure: Exposure | None = None
    """Set where the weights that the run started from had met its images."""


class Answer(BaseModel):
    """What came of a request of `raysr trials`."""

    text: str
    refused: bool = False


class RunRecord(BaseModel):
    """The content of `result.json`: a run's status, its trials and their ranking."""

    format: int = RESULT.version
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Tells this run from an earlier one of the same name in MLflow."""
    name: str
    first_name: str | None = None
    """Set once the folder has been renamed, since its MLflow experiment keeps this name."""
    output: str | None = None
    """The output folder in which the run with this id lives. It tells a copy from a move."""
    kind: Literal["sweep", "single"]
    style: str
    status: Status = "running"
    metric: str
    mode: Mode
    objectives: dict[str, Mode] = {}
    """Empty unless there are two."""
    baseline: Summary = {}
    facts: dict[str, Any] = {}
    test_sets: dict[str, HeldOutSet] = {}
    best_trial: str | None = None
    ship: Role = "best"
    """Which of the best trial's weights the run folder gives by default."""
    ship_is_auto: bool = False
    """Whether each trial gives its own `auto_ship`, and `ship` only follows the best trial."""
    rank_by: Literal["shipped", "best"] = "shipped"
    pareto: list[Candidate] = []
    settings: list[Setting] = []
    """Best first. Empty unless `seed` varies."""
    seeds: int = 1
    planned_trials: int = 1
    ended_by: Limit | None = None
    seconds: float = 0
    timed_steps: int = 0
    timed_seconds: float = 0.0
    """How long trials took for `timed_steps` on their way to a rung. Trials that ran at once each count."""
    round_step: int = 0
    """The last step at which a sweep in rounds compared its trials."""
    cpu_precision: str | None = None
    """What `train.precision: auto` means on a CPU for all its trials. None lets each find that."""
    answers: dict[str, Answer] = {}
    """By its name, what came of each request that is still in the folder."""
    trials: list[TrialRecord] = []
    mlflow_run_id: str | None = None

    @property
    def sign(self) -> int:
        return 1 if self.mode == "max" else -1

    @property
    def steps(self) -> int:
        return sum(trial.steps for trial in self.trials)

    @property
    def included(self) -> list[TrialRecord]:
        """The trials that belong to the sweep as its file now is."""
        return [trial for trial in self.trials if not trial.excluded]

    @property
    def is_steered(self) -> bool:
        """Whether it has trials that were added or stopped by hand."""
        return any(trial.added or trial.stopped_by_user for trial in self.trials)

    @property
    def is_in_mid_rounds(self) -> bool:
        """Whether trials have been compared, and some of them have further to go."""
        going = any(trial.steps and not (trial.done or trial.stopped_by_user) for trial in self.included)
        return bool(self.round_step) and going

    @property
    def done_trials(self) -> int:
        return sum(trial.done for trial in self.included)

    @property
    def best(self) -> TrialRecord | None:
        return next((trial for trial in self.trials if trial.id == self.best_trial), None)

    def best_score(self, trial: TrialRecord) -> float | None:
        """The deciding score of the trial's best weights, which need not be those that it gives."""
        return self._deciding(trial.best or {})

    def last_score(self, trial: TrialRecord) -> float | None:
        return self._deciding(trial.last or {})

    def _deciding(self, scores: Summary) -> float | None:
        score = scores.get(self.metric)
        return None if score is None or math.isnan(score) else score

    def _asked_role(self, trial: TrialRecord) -> Role:
        return trial.auto_ship if self.ship_is_auto else self.ship

    def shipped_role(self, trial: TrialRecord) -> Role:
        """Which weights the trial gives. Until a validation has counted, it has only its last."""
        return self._asked_role(trial) if trial.best else "last"

    def shipped_step(self, trial: TrialRecord) -> int:
        if self.shipped_role(trial) == "best":
            return int(self.shown_scores(trial)["step"] or 0)
        # Training can have gone on since the last save.
        saved = checkpoint_step(trial.checkpoints.get("latest", ""))
        return trial.steps if saved is None else saved

    def shipped_params(self, trial: TrialRecord) -> dict[str, Any]:
        """The values with which the weights that it gives were trained."""
        return trial.params_at(self.shipped_step(trial))

    def shown_scores(self, trial: TrialRecord) -> Summary:
        """The validation nearest to the weights that it gives. Show these with their `step`."""
        return (trial.best if self.shipped_role(trial) == "best" else trial.last) or {}

    def shown_score(self, trial: TrialRecord) -> float | None:
        return self._deciding(self.shown_scores(trial))

    def shipped_scores(self, trial: TrialRecord) -> Summary:
        """The scores of the very weights that it gives. Empty if they were saved between validations."""
        scores = self.shown_scores(trial)
        return scores if scores.get("step") == self.shipped_step(trial) else {}

    def shipped_score(self, trial: TrialRecord) -> float | None:
        return self._deciding(self.shipped_scores(trial))

    def ranks_by_last(self, trial: TrialRecord) -> bool:
        return self.rank_by == "shipped" and self._asked_role(trial) == "last"

    def ranked_scores(self, trial: TrialRecord) -> Summary:
        return (trial.last if self.ranks_by_last(trial) else trial.best or trial.last) or {}

    def ranked_score(self, trial: TrialRecord) -> float | None:
        return self._deciding(self.ranked_scores(trial))

    def is_comparable(self, trial: TrialRecord) -> bool:
        """Whether its score can stand against those of the trials that ran in full.

        The last weights of a trial that was cut short cannot: a GAN's PSNR falls as it trains.
        """
        if trial.best is None or trial.left_short:
            return False
        return not self.ranks_by_last(trial) or trial.ran_in_full or trial.stopped_by == "target"

    def scored_otherwise(self, facts: dict[str, Any]) -> bool:
        return bool(self.facts) and not scored_alike(self.facts, facts, [self.metric, *self.objectives])

    @property
    def baseline_name(self) -> str:
        return baseline_name(self.facts)

    def merit(self, trial: TrialRecord) -> tuple[float, ...]:
        """Higher is better. Trials that are not comparable come after the others, the furthest first."""
        score = self.ranked_score(trial)
        if score is None:
            return (-math.inf,)
        reach = math.inf if self.is_comparable(trial) else self.ranked_scores(trial).get("step") or 0
        return trial.status != "failed", trial.best is not None, reach, self.sign * score

    def ranking(self, trials: Iterable[TrialRecord] | None = None) -> list[TrialRecord]:
        """Best first. Trials that failed or have no score come last, and after them the excluded ones."""
        listed = self.trials if trials is None else trials
        return sorted(listed, key=lambda trial: (not trial.excluded, self.merit(trial)), reverse=True)

    def choose_weights(self, trial: TrialRecord) -> None:
        trial.ship, trial.score = self.shipped_role(trial), self.shipped_score(trial)

    def choose_best(self) -> None:
        for trial in self.trials:
            self.choose_weights(trial)
        unscored = self.metric == NO_METRIC
        usable = [
            trial
            for trial in self.ranking()
            if trial.status != "failed" and not trial.excluded
            if trial.weights and (unscored or self.ranked_score(trial) is not None)
        ]
        independent = [] if any(trial.lineage for trial in self.trials) else usable
        self.settings = rank_settings(independent, self.ranked_score, sign=self.sign, seeds=self.seeds)
        self.best_trial = self.settings[0].trials[0] if self.settings else next((t.id for t in usable), None)
        if self.best is not None and self.ship_is_auto:
            self.ship = self.shipped_role(self.best)
        self.pareto = pareto_front(self.included, self.objectives)

    def reopen_trials(self) -> None:
        """Each goes on if the run has become longer or more patient. A scheduler's verdict stands."""
        for trial in self.included:
            open_ended = trial.status == "finished" or (trial.status == "stopped" and self.kind == "single")
            if open_ended and not trial.pruned:
                trial.status = "interrupted"

    def interrupt_trials(self) -> None:
        """Call it when no trial trains, since a command that was killed leaves some as if they did."""
        for trial in self.trials:
            if trial.stopped_by_user and trial.status != "failed":
                trial.status = "stopped"
            elif trial.status in LIVE:
                trial.status = "interrupted"

    def conclude(self, *, failed: bool, keep_checkpoints: int | None) -> None:
        """Set the final status, and mark the trials whose checkpoints are to be deleted."""
        statuses = [trial.status for trial in self.included]
        expected = len(statuses) if self.ended_by else self.planned_trials
        if failed or statuses.count("failed") == expected:
            self.status = "failed"
        else:
            self.status = (
                "interrupted" if "interrupted" in statuses or len(statuses) < expected else "finished"
            )
        self.choose_best()
        if self.status == "finished" and keep_checkpoints is not None:
            ranked = sorted(self.ranking(), key=lambda trial: trial.id != self.best_trial)
            front = {candidate.trial for candidate in self.pareto}
            for trial in ranked[keep_checkpoints:]:
                can_go_on = trial.stopped_by or trial.stopped_by_user or trial.excluded
                if trial.done and not can_go_on and trial.id not in front:
                    trial.pruned, trial.checkpoints = True, {}

    def shipped_weights(self, trial: TrialRecord) -> str | None:
        """The file that it gives, relative to the run folder."""
        return trial.weights.get(self.shipped_role(trial), trial.weights.get("last"))

    def best_weights(self, folder: StoredPath) -> StoredPath | None:
        """The weights that the best trial gives."""
        file = self.shipped_weights(self.best) if self.best else None
        return folder / file if file else None

    def write(self, folder: StoredPath, patience: Patience = QUICK) -> None:
        RunFolder(folder).result.write(stored_json(self.model_dump()).encode() + b"\n", patience)

    @classmethod
    def read(cls, folder: StoredPath) -> "RunRecord":
        """With what `recent.json` adds."""
        file = RunFolder(folder).result
        content, recent = _read_with_recent(RunFolder(folder))
        record = RESULT.validate(content, cls, file)
        if recent is not None:
            record = record._with(recent)
        if problem := record._contradiction():
            raise InputError(f"{file} is damaged ({problem}). Restore it, or use a new `name`.")
        return record

    @classmethod
    def find(cls, folder: StoredPath) -> "RunRecord | None":
        """None if the run has not begun."""
        return cls.read(folder) if RunFolder(folder).has_record else None

    def _with(self, recent: "_Recent") -> "RunRecord":
        trials = {trial.id: trial for trial in (*self.trials, *recent.trials)}
        record = recent.run.model_copy(update={"ship": self.ship})
        record.trials = sorted(trials.values(), key=lambda trial: (len(trial.id), trial.id))
        record.choose_best()
        return record

    def _contradiction(self) -> str | None:
        ids = [trial.id for trial in self.trials]
        for trial in self.trials:
            if not TRIAL_ID.fullmatch(trial.id):
                return f"'{trial.id}' is no trial's id"
            if trial.weights and "last" not in trial.weights:
                return f"the weights of {trial.id} lack `last`"
        if len(set(ids)) < len(ids):
            return "a trial is listed twice"
        if self.best_trial not in (None, *ids):
            return f"best_trial: there is no trial '{self.best_trial}'"
        return "objectives: there must be two, or none" if len(self.objectives) not in (0, 2) else None


class _Recent(BaseModel):
    """The content of `recent.json`, which `RecordWriter` writes."""

    run: RunRecord
    """Without its trials and their ranking."""
    trials: list[TrialRecord]


def _read_with_recent(run: RunFolder) -> tuple[dict[str, Any], _Recent | None]:
    """`result.json`, and the `recent.json` that belongs to it, while a driver may be replacing both."""
    content = RESULT.read_json(run.result)
    while token := content.get("recent"):
        try:
            recent = RECENT.read_json(run.recent) if run.recent.is_file() else {}
        except InputError:
            if run.recent.is_file():
                raise
            recent = {}  # the command has just ended
        if recent.get("recent") == token:
            return content, RECENT.validate(recent, _Recent, run.recent)
        # Either nothing has changed since this `result.json`, or a later one has taken the changes in.
        content = RESULT.read_json(run.result)
        if content.get("recent") == token:
            break
    return content, None
