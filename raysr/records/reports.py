"""The reports that a trial sends to the driver. Paths are relative to the trial's folder."""

from dataclasses import dataclass, field
from typing import Any, Literal

from raysr.records.scores import ScoreKey

Status = Literal["queued", "running", "finished", "stopped", "failed", "interrupted"]
LIVE = ("queued", "running")
"""What a command that is at work writes. `queued` waits for nodes."""
Role = Literal["best", "last"]
"""One of the two weights files that a trial keeps."""
Scores = dict[str, float]
"""Keyed `<validation set>/<metric>`, the first set first."""


@dataclass(frozen=True)
class Started:
    """Set-up and rehearsal went well. `step` is 0, or that of the checkpoint being continued."""

    step: int
    steps: int
    steps_per_epoch: float
    parameters: dict[str, int]
    """Each network's parameter count."""
    device: str
    precision: str
    memory_format: str
    workers: int
    baseline: Scores
    facts: dict[str, Any]
    """What a reader of the scores needs to know, such as the scoring protocol."""
    training_data: str | None = None
    """A fingerprint of the training images' pixels. A dataset of the user's own has none."""
    auto_ship: Role = "best"
    """The weights that this trial gives under `train.ship: auto`."""
    trained_on: list[str] = field(default_factory=list)
    """The validation sets that share images with the training data."""
    hardware: dict[str, Any] = field(default_factory=dict)
    starting_weights: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of what each network started from, by its key."""
    rewinds: int = 0
    """How often the trial has gone back to redo its cool-down."""
    forked_at: int = 0
    """The step of the other run's checkpoint that it began from."""


@dataclass(frozen=True)
class Logged:
    """Means since the last log, keyed `<group>/<name>`: losses, rates, speed."""

    step: int
    values: dict[str, float]


@dataclass(frozen=True)
class Validated:
    """At step 0 these are the starting weights' scores, which are shown and decide nothing."""

    step: int
    scores: Scores

    def without(self, metrics: set[str]) -> "Validated":
        kept = {key: value for key, value in self.scores.items() if ScoreKey.parse(key).metric not in metrics}
        return Validated(self.step, kept)


@dataclass(frozen=True)
class Pictured:
    step: int
    files: dict[str, str]
    """A picture's key, and its PNG file."""


@dataclass(frozen=True)
class Saved:
    """A checkpoint is on storage, and everything up to `step` will survive a crash."""

    step: int
    checkpoints: dict[str, str]
    """Files of the `latest` checkpoint and, once there is one, the `best`."""
    weights: dict[str, str]
    """Files of the `last` weights and, once there are any, the `best`."""
    best: Validated | None
    last: Validated | None
    best_by_score: dict[str, tuple[int, float]]
    """For each set and metric, the step and value of its best."""
    skipped_updates: int
    initial: Validated | None = None
    """The scores of step 0, in case the driver died before it had stored them."""


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Failure:
    message: str
    kind: Literal["input", "node", "error", "lost", "transient"] = "error"
    """`input`: the user's file or data; `node`: a node lacks the output, or the run's data or code, as it
    would for any trial; `lost`: a worker died; `transient`: another fault that a restart may mend."""
    key: str | None = None
    traceback: str = field(default="", repr=False)


@dataclass(frozen=True)
class Ended:
    status: Status
    failure: Failure | None = None


Measured = Logged | Validated | Pictured
Report = Started | Logged | Validated | Pictured | Saved | Notice | Ended
