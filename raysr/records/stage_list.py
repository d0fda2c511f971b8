"""`stages.json`, which marks the folder of a run in stages and lists them."""

import logging

from pydantic import BaseModel, Field

from raysr.errors import InputError
from raysr.records.formats import RESULT, STAGES
from raysr.storage.paths import StoredPath, near

log = logging.getLogger(__name__)

STAGES_FILE = "stages.json"


class StageList(BaseModel):
    """The stages of the file that the run was last started with. Each has a folder of its name."""

    format: int = STAGES.version
    name: str
    first_name: str
    """Its MLflow experiment keeps this name when the folder is renamed."""
    stages: list[str] = Field(min_length=1)
    defaults: dict[str, int] = {}
    """The stages that were listed under earlier defaults than today's, with the version of those."""

    @classmethod
    def read(cls, folder: StoredPath) -> "StageList":
        return STAGES.read_model(folder / STAGES_FILE, cls)

    def write(self, folder: StoredPath) -> None:
        (folder / STAGES_FILE).write(self.model_dump_json(indent=1).encode() + b"\n")


def is_staged(folder: StoredPath) -> bool:
    return (folder / STAGES_FILE).is_file()


def standing_stage(folder: StoredPath) -> StoredPath:
    """The last finished stage of a staged run, else the first that has begun. Any other folder is itself."""
    if not is_staged(folder):
        return folder
    names = StageList.read(folder).stages
    results = {name: folder / name / "result.json" for name in names}
    statuses = {
        name: RESULT.read_json(file).get("status") for name, file in results.items() if file.is_file()
    }
    if not statuses:
        raise InputError(f"no stage of {folder} has begun yet")
    name = next((name for name in reversed(statuses) if statuses[name] == "finished"), next(iter(statuses)))
    if name != names[-1]:
        log.info("'%s' has not finished, so %s stands for its stage '%s'.", names[-1], near(folder), name)
    return folder / name
