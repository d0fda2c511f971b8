"""A trial's `rewind.json`: the last time that it went back to redo a cool-down."""

from pydantic import BaseModel

from raysr.records.folder import TrialFolder
from raysr.records.formats import Format

REWIND = Format("rewind file")


class Rewind(BaseModel):
    """It is written before anything is deleted, so that a killed rewind is completed by the next start."""

    format: int = REWIND.version
    count: int
    """How often the trial has gone back, this time included."""
    step: int
    """The last at a constant rate, from which it goes on."""
    reached: int
    """The step that it had come to."""
    done: bool = False

    @classmethod
    def find(cls, trial: TrialFolder) -> "Rewind | None":
        return REWIND.read_model(trial.rewind, cls) if trial.rewind.is_file() else None

    def write(self, trial: TrialFolder) -> None:
        trial.rewind.write(self.model_dump_json().encode())
