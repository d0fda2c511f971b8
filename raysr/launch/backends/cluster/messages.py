"""What the driver sends to workers, and the names of the queues. Events travel the other way."""

from dataclasses import dataclass
from pathlib import Path

from raysr.config.reader import Document
from raysr.storage.paths import StoredPath


def worker_queue(group: int, rank: int) -> str:
    return f"group/{group}/{rank}"


@dataclass(frozen=True)
class Job:
    """Run this trial. Verdicts for it follow in the same queue, as text."""

    document: Document
    source_folder: Path
    definitions: bytes
    """The pickled classes that the driver's notebook or script defines."""
    run_folder: StoredPath
    marker: bytes | None
    """None where Ray runs inside the command, whose files the workers then see."""
    trial_id: str
    threads: int
    waits_for_verdicts: bool
    heartbeat_seconds: float
    options: bytes
    """The pickled `TrialOptions`, whose callbacks may need the definitions."""


class Retire:
    """There are no more jobs."""
