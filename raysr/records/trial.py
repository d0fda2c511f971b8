"""One trial's entry in `result.json`, and what each report changes in it."""

from typing import Any, Literal

from pydantic import BaseModel

from raysr.records.folder import checkpoint_name
from raysr.records.reports import Ended, Logged, Report, Role, Saved, Scores, Started, Status, Validated
from raysr.records.scores import ScoreKey

Summary = dict[str, int | float | None]
"""Scores by `<set>/<metric>`, the first set's also by `<metric>` alone; `step` too where one applies."""
Limit = Literal["time_budget", "step_budget", "target"]


def summarise(scores: Scores, step: int | None = None) -> Summary:
    summary: Summary = {} if step is None else {"step": step}
    for score, value in scores.items():
        summary.setdefault(ScoreKey.parse(score).metric, value)
    return summary | scores


class Inheritance(BaseModel):
    """After this step the trial went on from its parent's checkpoint, with other values."""

    step: int
    parent: str
    before: dict[str, Any]
    params: dict[str, Any]


class Rung(BaseModel):
    """A trial paused at this step, with this deciding score."""

    step: int
    score: float | None
    ahead: int = 0
    """How many trials had gone on from this rung by then."""


class Resize(BaseModel):
    """From this step on the trial had another number of workers."""

    step: int
    before: int
    workers: int
    accumulate: int

    def __str__(self) -> str:
        return (
            f"step {self.step}: from {self.before} to {self.workers} worker(s), accumulate {self.accumulate}"
        )


class TrialRecord(BaseModel):
    """One trial's entry in `result.json`."""

    id: str
    status: Status = "running"
    params: dict[str, Any] = {}
    """The swept keys and this trial's values."""
    steps: int = 0
    planned_steps: int | None = None
    steps_per_epoch: float | None = None
    initial: Summary | None = None
    """The scores of the weights that it started from, if it did."""
    best: Summary | None = None
    last: Summary | None = None
    ship: Role | None = None
    """Which of the two it gives. `choose_best` writes this and `score`, for the readers of the file."""
    score: float | None = None
    """The deciding score of the weights that it gives, if they were scored."""
    auto_ship: Role = "best"
    """What `train.ship: auto` means for this trial."""
    best_by_score: dict[str, Summary] = {}
    """For each `<set>/<metric>`, the `step` and `value` of its own best."""
    test: Summary = {}
    """By `<set>/<metric>`, the scores on `data.test` of the weights that it gives. They decide nothing."""
    tested: dict[str, str] = {}
    """For each of those sets, a hash of the images, the rules and the weights that its scores are of."""
    trained_on: list[str] = []
    """The validation sets that share images with its training data."""
    weights: dict[str, str] = {}
    """`best` and `last`, relative to the run folder."""
    checkpoints: dict[str, str] = {}
    """`best` and `latest`, relative to the run folder."""
    skipped_updates: int = 0
    stopped_by: Limit | None = None
    """Set where the sweep's end cut it short, and no verdict on the trial itself."""
    stopped_by_scheduler: bool = False
    stopped_by_user: bool = False
    """Set by `raysr trials stop`, before the trial has saved and ended."""
    rungs: list[Rung] | None = None
    """The comparisons of `promotion` that it has reached. None if it takes no part in them."""
    paused: bool = False
    """It has not been promoted from the last of those."""
    added: bool = False
    """It came from `raysr trials add`, so it belongs to the sweep whatever the space is."""
    lineage: list[Inheritance] = []
    workers: int | None = None
    """How many it has, or had last."""
    precision: str | None = None
    resizes: list[Resize] = []
    rewinds: int = 0
    """How often it has gone back to redo its cool-down."""
    pruned: bool = False
    """`tune.keep_checkpoints` or `raysr clean` deleted its checkpoints, but for any in `checkpoints`."""
    excluded: bool = False
    """Its values or its seed are no longer in the sweep. It is kept as it is, and cannot win."""
    error: str | None = None
    mlflow_run_id: str | None = None

    @property
    def done(self) -> bool:
        return self.status in ("finished", "stopped")

    @property
    def left_short(self) -> bool:
        """Whether the run was made longer after this trial had lost its checkpoints."""
        return self.pruned and self.status == "finished" and self.planned_steps not in (None, self.steps)

    @property
    def ran_in_full(self) -> bool:
        """Whether it ran to its last step, or until its own patience or callback ended it."""
        cut_short = self.stopped_by or self.stopped_by_scheduler or self.stopped_by_user
        return self.done and not (cut_short or self.left_short)

    @property
    def first_workers(self) -> int | None:
        return self.resizes[0].before if self.resizes else self.workers

    @property
    def shown_status(self) -> str:
        if self.excluded:
            return "excluded"
        if self.paused and self.status == "interrupted":
            return "paused"
        return "waiting" if self.added and self.status == "interrupted" and not self.steps else self.status

    def params_at(self, step: float) -> dict[str, Any]:
        return next((change.before for change in self.lineage if change.step >= step), self.params)

    def awaits_verdict_at(self, step: int) -> bool:
        """Whether it was validated and saved at this step, and has gone no further."""
        saved = self.checkpoints.get("latest", "").endswith(checkpoint_name(step))
        return saved and self.steps == (self.last or {}).get("step") == step != self.planned_steps

    def update(self, report: Report) -> None:
        match report:
            case Started():
                self.steps, self.planned_steps = report.step, report.steps
                self.steps_per_epoch, self.workers = report.steps_per_epoch, report.workers
                self.precision, self.auto_ship = report.precision, report.auto_ship
                self.trained_on, self.rewinds = report.trained_on, report.rewinds
            case Logged():
                self.steps = report.step
            case Validated(step=0):
                self.initial = summarise(report.scores, 0)
            case Validated():
                self.steps, self.last = report.step, summarise(report.scores, report.step)
            case Saved():
                self.steps = max(self.steps, report.step)  # training goes on during a save
                self.skipped_updates = report.skipped_updates
                self.best = summarise(report.best.scores, report.best.step) if report.best else None
                self.last = summarise(report.last.scores, report.last.step) if report.last else None
                self.initial = summarise(report.initial.scores, 0) if report.initial else self.initial
                self.best_by_score = {
                    score: {"step": step, "value": value}
                    for score, (step, value) in report.best_by_score.items()
                }
                self.weights = {role: f"{self.id}/{file}" for role, file in report.weights.items()}
                self.checkpoints = {role: f"{self.id}/{file}" for role, file in report.checkpoints.items()}
            case Ended():
                blameless = report.failure is not None and report.failure.kind == "node"
                self.status = "interrupted" if blameless else report.status
