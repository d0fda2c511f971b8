"""`provenance.json`, `code/` and `written/`: what each start of a run was made with."""

import hashlib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

from raysr.errors import InputError
from raysr.records.folder import RunFolder
from raysr.records.formats import PROVENANCE
from raysr.records.scores import Mode
from raysr.records.strict_json import stored_json
from raysr.storage.paths import StoredPath
from raysr.system.machine import Commit

Files = dict[str, bytes]
"""Contents by relative path."""


class Source(BaseModel):
    """What an experiment was read from, without secrets."""

    files: dict[str, str] = {}
    """The text of the file, and then of those that it extends."""
    overrides: list[tuple[str, Any]] = []
    git: Commit | None = None
    packed: bool = False
    """Whether it was sent to another machine, so that only `git` can tell its commit."""


class TrialGroup(BaseModel):
    """Trials that one start began alike."""

    ids: list[str]
    hardware: dict[str, Any]
    """That of the first worker, with the number of workers and their precision."""
    data: dict[str, str]
    """A hash of each set's images, by its key."""
    weights: dict[str, str]
    """The SHA-256 of what each network started from, by its key. Empty after a checkpoint of its own."""


class Start(BaseModel):
    """One command that trained."""

    time: str
    steps: int = 0
    """How many the run had taken before, over all its trials."""
    accepted_changes: bool = False
    written: dict[str, str] = {}
    """The SHA-256 of each file of `written/`. The experiment's own is the first."""
    overrides: list[tuple[str, Any]] = []
    code: dict[str, str] = {}
    """The same for `code/`."""
    python_callbacks: list[str] = []
    """The names of those that `raysr.run` was given, which no file holds."""
    git: Commit | None = None
    hardware: dict[str, Any] = {}
    """The driver's."""
    trials: list[TrialGroup] = []
    test_data: dict[str, str] = {}
    """A hash of each test set, by its key."""
    modes: dict[str, Mode] = {}
    """Which way each metric is better."""
    packages: dict[str, str] = {}


class Provenance(BaseModel):
    """The content of `provenance.json`."""

    format: int = PROVENANCE.version
    starts: list[Start] = Field(default_factory=list)
    """The oldest first."""

    @classmethod
    def read(cls, folder: StoredPath) -> "Provenance":
        """A run of an earlier raysr has no starts."""
        file = RunFolder(folder).provenance
        return PROVENANCE.read_model(file, cls) if file.is_file() else cls()

    def write(self, folder: StoredPath) -> None:
        RunFolder(folder).provenance.write(stored_json(self.model_dump()).encode() + b"\n")

    @property
    def latest(self) -> Start | None:
        return self.starts[-1] if self.starts else None

    def group_of(self, trial_id: str | None) -> TrialGroup | None:
        """As of the trial's latest start, with the weights that it last began from."""
        groups = [group for start in self.starts for group in start.trials if trial_id in group.ids]
        weights = next((group.weights for group in reversed(groups) if group.weights), {})
        return groups[-1].model_copy(update={"weights": weights}) if groups else None


def digests_of(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def read_copies(run: RunFolder, place: StoredPath, digests: Mapping[str, str]) -> Files:
    """The files that a start lists for `code` or `written`. Refuses one that is missing or was edited."""
    files = {}
    for name, digest in digests.items():
        if (content := _find_copy(run, place, name, digest)) is None:
            raise InputError(
                f"{place / name} is missing, or is not the file that the run stored there. Restore it."
            )
        files[name] = content
    return files


def _find_copy(run: RunFolder, place: StoredPath, name: str, digest: str) -> bytes | None:
    for file in (place / name, run.replaced(digest, name)):
        if file.is_file() and hashlib.sha256(content := file.read()).hexdigest() == digest:
            return content
    return None


def write_copies(run: RunFolder, place: StoredPath, files: Files, listed: Mapping[str, str]) -> None:
    """Make `code` or `written` hold these files in place of the `listed` ones. No other content is lost."""
    for name in {**listed, **files}:
        file = place / name
        old = file.read() if file.is_file() else None
        if old == files.get(name):
            continue
        if old is not None:
            run.replaced(hashlib.sha256(old).hexdigest(), name).write(old)
        if name in files:
            file.write(files[name])
        else:
            file.delete()
