"""A run as a list of stages, usually of one. This imports no torch."""

import logging
from dataclasses import dataclass

from pydantic import BaseModel, Field

from raysr.errors import InputError
from raysr.records.folder import RESULT_FILE, RunFolder, TrialFolder, parent_of
from raysr.records.formats import STAGE, STAGES
from raysr.records.reports import Status
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.storage.paths import StoredPath, near

log = logging.getLogger(__name__)

ONLY_STAGE = ""
"""The name of the one stage of a file without `stages`. Its folder is the run's own."""


class StageList(BaseModel):
    """`stages.json`: the stages that the run was last started with. Each has a folder of its name."""

    format: int = STAGES.version
    name: str
    first_name: str
    """Its MLflow experiment keeps this name when the folder is renamed."""
    stages: list[str] = Field(min_length=1)
    defaults: dict[str, int] = {}
    """The stages that were listed under earlier defaults than today's, with the version of those."""

    @classmethod
    def find(cls, folder: StoredPath) -> "StageList | None":
        """None unless the folder holds named stages."""
        run = RunFolder(folder)
        return STAGES.read_model(run.stage_list, cls) if run.has_stages else None

    def write(self, folder: StoredPath) -> None:
        RunFolder(folder).stage_list.write(self.model_dump_json(indent=1).encode() + b"\n")


class DefaultWeights(BaseModel):
    """Which weights a finished stage gives. It has no path, so that folders can move."""

    trial: str
    step: int
    score: str
    """The trial's best score, which tells it from one trained anew. As text, since it can be infinite."""

    @classmethod
    def of(cls, record: RunRecord | None) -> "DefaultWeights | None":
        if record is None or record.status != "finished" or (best := record.best) is None:
            return None
        return cls(trial=best.id, step=record.shipped_step(best), score=repr(record.best_score(best)))


class StageStart(BaseModel):
    """The content of a stage's `stage.json`: what it began from."""

    format: int = STAGE.version
    source: str | None = None
    shipped: DefaultWeights | None = None
    """What `source` gave at the time. Both are None if the stage took no weights."""
    best_of: str | None = None
    inherited: list[str] = []
    """The keys that point at the folder of `source`."""
    each_from_itself: bool = False
    """Whether each trial began from the trial of the same id in `source`, and not from its winner."""

    @classmethod
    def read(cls, folder: StoredPath) -> "StageStart":
        """A plain run that was moved in as a stage has no such file, and took nothing."""
        file = RunFolder(folder).stage_start
        return STAGE.read_model(file, cls) if file.is_file() else cls()

    def write(self, folder: StoredPath) -> None:
        RunFolder(folder).stage_start.write(self.model_dump_json(indent=1).encode() + b"\n")

    def __str__(self) -> str:
        weights = f"{self.source}, step {self.shipped.step:,}" if self.shipped else None
        if self.each_from_itself:
            weights = f"{self.source}, each trial from itself"
        settings = f"the best settings of {self.best_of}" if self.best_of else None
        return "; ".join(filter(None, [weights, settings])) or "-"


@dataclass(frozen=True)
class Run:
    """The stages of a run folder, in order."""

    folder: StoredPath
    records: dict[str, RunRecord | None]
    """None for a stage that has not begun."""

    @classmethod
    def read(cls, folder: StoredPath) -> "Run":
        if listed := StageList.find(folder):
            return cls(folder, {name: RunRecord.find(folder / name) for name in listed.stages})
        if record := RunRecord.find(folder):
            return cls(folder, {ONLY_STAGE: record})
        runs = [name for name in folder.names() if is_run(folder / name)]
        hint = f" Name one of its runs: {', '.join(runs[:10])}." if runs else ""
        raise InputError(f"{folder} is not a run's folder: it has no {RESULT_FILE}.{hint}")

    @property
    def has_stages(self) -> bool:
        """Whether its stages have names."""
        return ONLY_STAGE not in self.records

    def folder_of(self, name: str) -> StoredPath:
        return self.folder if name == ONLY_STAGE else self.folder / name

    def start_of(self, name: str) -> StageStart:
        return StageStart.read(self.folder_of(name))

    @property
    def begun(self) -> dict[str, RunRecord]:
        return {name: record for name, record in self.records.items() if record is not None}

    @property
    def finished(self) -> list[str]:
        return [name for name, record in self.begun.items() if record.status == "finished"]

    @property
    def current(self) -> str:
        """The stage at which the same command would go on; the last, if all have finished."""
        return next((name for name in self.records if name not in self.finished), list(self.records)[-1])

    @property
    def latest(self) -> str | None:
        """The stage that trained last."""
        return self.current if self.current in self.begun else next(reversed(self.begun), None)

    @property
    def status(self) -> Status:
        record = self.records[self.current]
        return record.status if record else "interrupted"

    def default_stage(self) -> str:
        """The stage that gives the run's weights: the last finished one, else the first that has begun."""
        if not self.begun:
            raise InputError(f"no stage of {self.folder} has begun yet")
        name = self.finished[-1] if self.finished else next(iter(self.begun))
        if name != (last := list(self.records)[-1]):
            log.info("'%s' has not finished, so %s gives its stage '%s'.", last, near(self.folder), name)
        return name


def is_run(folder: StoredPath) -> bool:
    return RunFolder(folder).has_record or RunFolder(folder).has_stages


def default_stage(folder: StoredPath) -> StoredPath:
    """The folder of a run's `default_stage`. A folder without named stages, run or not, gives itself."""
    return folder / Run.read(folder).default_stage() if RunFolder(folder).has_stages else folder


def whole_run(stage: StoredPath) -> StoredPath:
    """The run that a folder is a stage of, or else that folder."""
    return parent_of(stage) if RunFolder(parent_of(stage)).has_stages else stage


def read_trial(trial: TrialFolder) -> tuple[RunRecord, TrialRecord]:
    """Its run's record, and its own entry there."""
    record = RunRecord.read(trial.run.path)
    for entry in record.trials:
        if entry.id == trial.path.name:
            return record, entry
    raise InputError(f"{near(trial.run.path)} has no trial {trial.path.name}")
