"""Where a run keeps each of its files. No other code spells their names."""

import hashlib
import re
import time
from dataclasses import dataclass

from raysr.records.reports import Role
from raysr.storage.paths import StoredPath

RESULT_FILE, SETTINGS_FILE, EXPERIMENT_FILE = "result.json", "settings.json", "experiment.yml"
RECENT_FILE, REQUESTS_FOLDER = "recent.json", "requests"
STAGE_LIST_FILE, STAGE_START_FILE = "stages.json", "stage.json"
REPORT_FILE, TABLE_FILE, WINNER_FILE = "report.html", "trials.csv", "best.yml"
FINGERPRINTS_FOLDER, LOGS_FOLDER = "fingerprints", "logs"
PROVENANCE_FILE = "provenance.json"
CODE_FOLDER, WRITTEN_FOLDER, REPLACED_FOLDER = "code", "written", "replaced"
PROVENANCE_NAMES = (PROVENANCE_FILE, CODE_FOLDER, WRITTEN_FOLDER, REPLACED_FOLDER)
STARTS_FOLDER = "started-from"
ERROR_FILE = "error.txt"
WEIGHTS_FILES: dict[Role, str] = {"best": "best.safetensors", "last": "last.safetensors"}

RUN_MARKERS = (RESULT_FILE, SETTINGS_FILE, STAGE_LIST_FILE)
"""A folder that holds one of these, in a format of raysr's, is a run's."""
LOCK_FILE, LEASE_FILE = LOCK_FILES = (".lock", ".lease")
RUN_NAMES = (
    *RUN_MARKERS,
    *(STAGE_START_FILE, EXPERIMENT_FILE, REPORT_FILE, TABLE_FILE, WINNER_FILE),
    *(RECENT_FILE, REQUESTS_FOLDER, FINGERPRINTS_FOLDER, LOGS_FOLDER, STARTS_FOLDER, *LOCK_FILES),
    *PROVENANCE_NAMES,
)
"""What a run writes in its folder, beside its trials. Any other names are free for the user."""
TRIAL_NAMES = (
    *WEIGHTS_FILES.values(),
    *("checkpoints", "weights", "discriminators", "pictures", "validation", "history", "profile"),
    *("started.json", "layout.json", "rewind.json", "cooled", ERROR_FILE),
)
TRIAL_ID = re.compile(r"t[0-9]{3,9}")
FIRST_TRIAL = "t001"


def checkpoint_name(step: int) -> str:
    """Relative to the trial's folder, as reports and records hold it."""
    return f"checkpoints/step-{step:09d}.pt"


def checkpoint_step(name: str) -> int | None:
    """The step in a path that ends in a `checkpoint_name`."""
    found = re.search(r"checkpoints/step-(\d{9})\.pt$", name)
    return int(found[1]) if found else None


def picture_name(key: str, step: int) -> str:
    """Relative to the trial's folder."""
    return f"pictures/{key}/step-{step:09d}.png"


@dataclass(frozen=True)
class RunFolder:
    """The folder of a run, or of one stage of a run. It need not exist."""

    path: StoredPath

    @property
    def result(self) -> StoredPath:
        return self.path / RESULT_FILE

    @property
    def recent(self) -> StoredPath:
        """In a large sweep, what has changed since `result` was written."""
        return self.path / RECENT_FILE

    @property
    def settings(self) -> StoredPath:
        return self.path / SETTINGS_FILE

    @property
    def experiment(self) -> StoredPath:
        return self.path / EXPERIMENT_FILE

    @property
    def stage_list(self) -> StoredPath:
        return self.path / STAGE_LIST_FILE

    @property
    def stage_start(self) -> StoredPath:
        return self.path / STAGE_START_FILE

    @property
    def report(self) -> StoredPath:
        return self.path / REPORT_FILE

    @property
    def provenance(self) -> StoredPath:
        return self.path / PROVENANCE_FILE

    @property
    def code(self) -> StoredPath:
        """The user's own modules, as of the latest start."""
        return self.path / CODE_FOLDER

    @property
    def written(self) -> StoredPath:
        """The experiment's files as they were written, as of the latest start."""
        return self.path / WRITTEN_FOLDER

    def replaced(self, digest: str, name: str) -> StoredPath:
        """A file of `code` or `written` as an earlier start had it."""
        return self.path / f"{REPLACED_FOLDER}/{digest[:16]}/{name}"

    @property
    def fork_copies(self) -> StoredPath:
        """What a fork needs of the trial that it goes on from, laid out as in that trial's run."""
        return self.path / f"{STARTS_FOLDER}/resume-from"

    def weights_copies(self, named: StoredPath) -> StoredPath:
        """Likewise for a `weights` key that names this path."""
        return self.path / f"{STARTS_FOLDER}/weights-{hashlib.sha256(str(named).encode()).hexdigest()[:16]}"

    def all_weights_copies(self) -> list[StoredPath]:
        return list(_matching(self.path / STARTS_FOLDER, r"weights-([0-9a-f]{16})").values())

    @staticmethod
    def origin_of(copies: StoredPath) -> StoredPath:
        return copies / "origin.json"

    @property
    def code_fingerprint(self) -> StoredPath:
        return self.path / f"{FINGERPRINTS_FOLDER}/code.json"

    @property
    def has_record(self) -> bool:
        return self.result.is_file()

    @property
    def has_stages(self) -> bool:
        return self.stage_list.is_file()

    def trial(self, trial_id: str = FIRST_TRIAL) -> "TrialFolder":
        return TrialFolder(self.path / trial_id)

    def data_fingerprint(self, digest: str) -> StoredPath:
        return self.path / f"{FINGERPRINTS_FOLDER}/data-{digest}.json"

    def data_fingerprints(self) -> list[StoredPath]:
        return list(_matching(self.path / FINGERPRINTS_FOLDER, r"data-([0-9a-f]{16})\.json").values())

    def request(self, name: str) -> StoredPath:
        """What `raysr trials` has asked of the sweep."""
        return self.path / f"{REQUESTS_FOLDER}/{name}.json"

    def request_names(self) -> list[str]:
        """The oldest first."""
        return list(_matching(self.path / REQUESTS_FOLDER, r"(\d+-[0-9a-f]+)\.json"))

    def new_log(self) -> StoredPath:
        """The log of a command that starts now."""
        return self.path / f"{LOGS_FOLDER}/{time.strftime('%Y%m%d-%H%M%S')}.log"

    def logs(self) -> list[StoredPath]:
        """The oldest first."""
        return list(_matching(self.path / LOGS_FOLDER, r"(.*)\.log").values())


@dataclass(frozen=True)
class TrialFolder:
    """The folder of one trial. It need not exist."""

    path: StoredPath

    @classmethod
    def holding(cls, file: StoredPath) -> "TrialFolder | None":
        """The trial in which a checkpoint or a weights file lies, if it lies in one."""
        folders = (parent_of(file), parent_of(parent_of(file)))
        return next((cls(folder) for folder in folders if TRIAL_ID.fullmatch(folder.name)), None)

    @property
    def run(self) -> RunFolder:
        return RunFolder(parent_of(self.path))

    @property
    def started(self) -> StoredPath:
        return self.path / "started.json"

    @property
    def memory_format(self) -> StoredPath:
        return self.path / "layout.json"

    @property
    def error(self) -> StoredPath:
        return self.path / ERROR_FILE

    @property
    def checkpoints(self) -> StoredPath:
        return self.path / "checkpoints"

    def checkpoint(self, step: int) -> StoredPath:
        return self.path / checkpoint_name(step)

    def inherited_checkpoint(self, step: int) -> StoredPath:
        """Under `pbt`: a copy of another trial's checkpoint, from which this trial continues."""
        return self.checkpoints / f"inherited-{step:09d}.pt"

    def checkpoint_files(self) -> list[StoredPath]:
        """Inherited ones too."""
        return list(_matching(self.checkpoints, r"((?:step|inherited)-\d{9})\.pt").values())

    def checkpoint_steps(self) -> list[int]:
        return [int(step) for step in _matching(self.checkpoints, r"step-(\d{9})\.pt")]

    def weights(self, role: Role) -> StoredPath:
        return self.path / WEIGHTS_FILES[role]

    def kept_weights(self, step: int) -> StoredPath:
        return self.path / f"weights/step-{step:09d}.safetensors"

    def kept_steps(self) -> list[int]:
        return [int(step) for step in _matching(self.path / "weights", r"step-(\d{9})\.safetensors")]

    def partner(self, weights: StoredPath) -> StoredPath:
        """Beside one of its weights files, that with the other networks, such as discriminators."""
        return self.path / f"discriminators/{weights.name}"

    def history(self, step: int) -> StoredPath:
        """The reports between the checkpoint before this step's and this one."""
        return self.path / f"history/until-{step:09d}.json"

    def history_files(self, since: int = 0) -> list[StoredPath]:
        """Those that were written at step `since` or later, in order."""
        files = _matching(self.path / "history", r"until-(\d+)\.json")
        return [file for step, file in files.items() if int(step) >= since]

    @property
    def pictures(self) -> StoredPath:
        return self.path / "pictures"

    def validation_outputs(self, step: int) -> StoredPath:
        return self.path / f"validation/step-{step:09d}"

    def validated_steps(self) -> list[int]:
        """Those that have `validation_outputs`."""
        return [int(step) for step in _matching(self.path / "validation", r"step-(\d{9})")]

    @property
    def rewind(self) -> StoredPath:
        return self.path / "rewind.json"

    def cooled(self, step: int, count: int) -> StoredPath:
        """The weights and history of its nth cool-down to be redone, which had reached this step."""
        return self.path / f"cooled/{count}-step-{step:09d}"

    def profile(self, rank: int) -> StoredPath:
        return self.path / f"profile/rank-{rank}.json"


def _matching(folder: StoredPath, pattern: str) -> dict[str, StoredPath]:
    """The files whose names match, in order, by the pattern's group."""
    matches = (re.fullmatch(pattern, name) for name in folder.names())
    return {match[1]: folder / match[0] for match in matches if match}


def parent_of(path: StoredPath) -> StoredPath:
    if path.parts:
        return StoredPath(path.root, path.parts[:-1])
    address, mark, options = path.root.partition("?") if path.local is None else (path.root, "", "")
    return StoredPath(address.rstrip("/").rpartition("/")[0] + mark + options)
