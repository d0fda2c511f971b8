"""The run folder's log: all that a command said, whatever became of its output."""

import logging
import math
import threading
import time

from raysr.errors import RunError
from raysr.records.folder import RunFolder
from raysr.records.reports import Report
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.redaction import redact
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience
from raysr.views.console import make_console
from raysr.views.live.terminal import PlainLines
from raysr.views.summary import summary_lines
from raysr.views.trial_table import trial_text

log = logging.getLogger(__name__)

_UPLOAD_SECONDS = 60
_LARGEST_UPLOAD = 2**20


class RunLog(PlainLines):
    """Writes one file for each command. On an object store, which cannot append, it is replaced."""

    def __init__(self, folder: StoredPath, earlier_notes: list[str]) -> None:
        super().__init__(make_console())
        self._folder = folder
        self._file = RunFolder(folder).new_log()
        self._content = b""
        """On a disk what is not written yet, and elsewhere the whole file."""
        self._uploaded_at = -math.inf
        self._lock = threading.RLock()
        for text in earlier_notes:
            self.notice(text)

    def say(self, text: str, style: str | None = None) -> None:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {redact(text)}\n"
        with self._lock:
            self._content += line.encode(errors="backslashreplace")
        if self._file.local is not None:
            self.flush()

    def trial_reported(self, trial: TrialRecord, report: Report) -> None:
        super().trial_reported(trial, report)
        if self._file.local is None and time.monotonic() - self._uploaded_at > _UPLOAD_SECONDS:
            self.flush()

    def status_changed(self, run: RunRecord) -> None:
        super().status_changed(run)
        self.flush()  # a queued run has no reports, after which the file would be sent

    def run_ended(self, run: RunRecord) -> None:
        self.say(f"{run.name}: {run.status}\n{trial_text(run)}")
        try:
            self.say("\n".join(summary_lines(run, self._folder)))
        except RunError as error:  # the storage is away, and MLflow has yet to hear how the run ended
            self.say(str(error))

    def flush(self) -> None:
        with self._lock:
            try:
                if (path := self._file.local) is not None:
                    path.parent.mkdir(exist_ok=True)
                    with path.open("ab") as file:
                        file.write(self._content)
                    self._content = b""
                else:
                    self._uploaded_at = time.monotonic()
                    self._file.write(self._content, Patience(0))
                    if len(self._content) > _LARGEST_UPLOAD:
                        self._file, self._content = RunFolder(self._folder).new_log(), b""
            except (OSError, RunError) as error:  # the lines are kept for the next try
                log.warning("could not write the log %s: %s", self._file, error, extra={"topic": RunLog})
