"""What travels through the queues."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from raysr.config.reader import Document
from raysr.storage.paths import StoredPath
from raysr.training.reports import Report


def worker_queue(crew: int, rank: int) -> str:
    return f"crew/{crew}/{rank}"


def result_queue(trial_id: str) -> str:
    return f"trial/{trial_id}"


@dataclass(frozen=True)
class Job:
    """To workers: run this trial. `serial` tells its messages from those of the jobs before it."""

    serial: int
    document: Document
    source_folder: Path
    definitions: bytes
    """The pickled classes that the driver's notebook or script defines."""
    run_folder: StoredPath
    marker: bytes | None
    """None where Ray runs inside the command, whose files the workers then see."""
    trial_id: str
    resume_from: StoredPath | None
    waits_for_verdicts: bool
    round_after: int | None
    """In a sweep in rounds: pause at the end of the round that follows this step."""


@dataclass(frozen=True)
class Command:
    serial: int
    verdict: Literal["continue", "stop", "interrupt"]


@dataclass(frozen=True)
class Retire:
    """To workers: there are no more jobs."""


@dataclass(frozen=True)
class Reported:
    serial: int
    report: Report
    crew_survives: bool = True


@dataclass(frozen=True)
class GroupEnded:
    crew: int
    error: str | None
    unplaced: bool
    """It found no room in time."""


@dataclass(frozen=True)
class GroupReady:
    crew: int


@dataclass(frozen=True)
class Advance:
    """From Tune: start this trial, or let it go on to its next result."""

    trial_id: str


@dataclass(frozen=True)
class Release:
    """From Tune: it wants no more results of this trial."""

    trial_id: str


@dataclass(frozen=True)
class Overdue:
    """From Tune: an earlier command ended before this trial heard that it is stopped."""

    trial_id: str
