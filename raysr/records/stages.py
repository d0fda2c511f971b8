"""What the folder of a run in stages holds. This imports no torch."""

from dataclasses import dataclass

from pydantic import BaseModel

from raysr.records.formats import STAGE
from raysr.records.reports import Status
from raysr.records.result import RunRecord
from raysr.records.stage_list import StageList
from raysr.storage.paths import StoredPath


class Shipped(BaseModel):
    """Which weights a finished stage stands for. It has no path, so that folders can move."""

    trial: str
    step: int
    score: str
    """The trial's best score, which tells it from one trained anew. As text, since it can be infinite."""

    @classmethod
    def of(cls, record: RunRecord | None) -> "Shipped | None":
        if record is None or record.status != "finished" or (best := record.best) is None:
            return None
        return cls(trial=best.id, step=record.shipped_step(best), score=repr(record.best_score(best)))


class StageStart(BaseModel):
    """The content of a stage's `stage.json`: what it began from."""

    format: int = STAGE.version
    source: str | None = None
    shipped: Shipped | None = None
    """What `source` stood for at the time. Both are None if the stage took no weights."""
    best_of: str | None = None
    inherited: list[str] = []
    """The keys that point at the folder of `source`."""

    @classmethod
    def read(cls, folder: StoredPath) -> "StageStart":
        """A plain run that was moved in as a stage has no such file, and took nothing."""
        file = folder / "stage.json"
        return STAGE.read_model(file, cls) if file.is_file() else cls()

    def write(self, folder: StoredPath) -> None:
        (folder / "stage.json").write(self.model_dump_json(indent=1).encode() + b"\n")

    def __str__(self) -> str:
        weights = f"{self.source}, step {self.shipped.step:,}" if self.shipped else None
        settings = f"the best settings of {self.best_of}" if self.best_of else None
        return "; ".join(filter(None, [weights, settings])) or "-"


def read_record(folder: StoredPath) -> RunRecord | None:
    return RunRecord.read(folder) if (folder / "result.json").is_file() else None


@dataclass(frozen=True)
class StagedRun:
    """The stages of a run folder, in order."""

    folder: StoredPath
    records: dict[str, RunRecord | None]
    """None for a stage that has not begun."""
    starts: dict[str, StageStart]

    @classmethod
    def read(cls, folder: StoredPath) -> "StagedRun":
        names = StageList.read(folder).stages
        records = {name: read_record(folder / name) for name in names}
        return cls(folder, records, {name: StageStart.read(folder / name) for name in names})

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
    def status(self) -> Status:
        record = self.records[self.current]
        return record.status if record else "interrupted"
