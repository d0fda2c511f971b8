"""Writing `report.html`, `trials.csv` and `best.yml`, at a run's end or on request."""

import logging
import shlex
from collections.abc import Callable

from raysr.records.listener import Listener
from raysr.records.result import RunRecord
from raysr.storage.paths import StoredPath
from raysr.views.html import report_html
from raysr.views.report.exports import best_yml, trials_csv
from raysr.views.report.study import Study

log = logging.getLogger(__name__)

REPORT, TABLE, WINNER = FILES = ("report.html", "trials.csv", "best.yml")


def write_reports(study: Study) -> list[StoredPath]:
    makers: dict[str, Callable[[], bytes | None]] = {
        WINNER: lambda: best_yml(study) if study.record.kind == "sweep" else None,
        TABLE: lambda: trials_csv(study.record),
        REPORT: lambda: report_html(study),
    }
    written = []
    for name, make in makers.items():
        if (content := make()) is not None:
            written.append(study.folder / name)
            written[-1].write(content)
    return written


class Reporter(Listener):
    """Writes the report when a run has finished."""

    kinds = ("sweep", "single")

    def __init__(self, folder: StoredPath) -> None:
        self._folder = folder

    def run_began(self, run: RunRecord) -> None:
        self._unchanged = (
            run.kind == "single" and run.status != "running" and (self._folder / REPORT).is_file()
        )

    def run_ended(self, run: RunRecord) -> None:
        # An interrupt has no seconds to spare.
        if run.status != "finished" or self._unchanged or run.kind not in self.kinds:
            return
        try:
            write_reports(Study(self._folder, run))
        except Exception as error:  # the run itself is safe, and MLflow has yet to hear that it ended
            log.warning(
                f"could not write the report ({type(error).__name__}: {error}). "
                f"Try again with `raysr report {shlex.quote(str(self._folder))}`."
            )
