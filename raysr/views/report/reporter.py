"""Writing `report.html`, `trials.csv` and `best.yml`, at a run's end or on request."""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import quote

from raysr.records.folder import REPORT_FILE, TABLE_FILE, WINNER_FILE
from raysr.records.listener import Listener
from raysr.records.result import RunRecord
from raysr.records.stages import Run
from raysr.storage.paths import StoredPath
from raysr.views.html import render
from raysr.views.marks import MARKS, exposure_of, exposure_of_test, legend_of
from raysr.views.report.exports import best_yml, trials_csv
from raysr.views.report.page import report_html
from raysr.views.report.study import Study
from raysr.views.status import stage_table

log = logging.getLogger(__name__)


def write_reports(study: Study) -> list[StoredPath]:
    makers: dict[str, Callable[[], bytes | None]] = {
        WINNER_FILE: lambda: best_yml(study) if study.record.kind == "sweep" else None,
        TABLE_FILE: lambda: trials_csv(study.record),
        REPORT_FILE: lambda: report_html(study),
    }
    written = []
    for name, make in makers.items():
        if (content := make()) is not None:
            written.append(study.folder / name)
            written[-1].write(content)
    return written


def write_overview(run: Run) -> StoredPath:
    """The page that shows a run's named stages together."""
    from raysr.views.report import charts, crops

    studies = {name: Study(run.folder / name, record) for name, record in run.begun.items()}
    offsets: dict[str, int] = {}
    for name in run.records:
        start = run.start_of(name)
        offsets[name] = offsets.get(start.source or "", 0) + (start.shipped.step if start.shipped else 0)
    chart = charts.draw_stages(studies, offsets)
    bests = {name: (study, trial) for name, study in studies.items() if (trial := study.record.best)}
    shipped = {name: scores for name, (s, trial) in bests.items() if (scores := s.record.shown_scores(trial))}
    links = {
        name: f"{quote(name)}/{REPORT_FILE}"
        for name in studies
        if (run.folder / name / REPORT_FILE).is_file()
    }
    page = render(
        "stages.html",
        run=run,
        seconds=sum(record.seconds for record in run.begun.values()),
        table=stage_table(run, links=links).as_html(),
        shipped=shipped,
        scores=list(dict.fromkeys(score for each in shipped.values() for score in each if "/" in score)),
        tests=list(dict.fromkeys(score for _, trial in bests.values() for score in trial.test)),
        mark=lambda stage, score: MARKS[exposure_of(run.begun[stage], score)],
        mark_of_test=lambda stage, score: MARKS[exposure_of_test(run.begun[stage], score)],
        legend=legend_of(run.begun.values()),
        chart=chart.svg() if chart else None,
        pictures=list(crops.side_by_side(bests)),
    )
    (run.folder / REPORT_FILE).write(page.encode(errors="backslashreplace"))
    return run.folder / REPORT_FILE


def report_stages(folder: StoredPath) -> None:
    with _warning_of_failure(folder):
        write_overview(Run.read(folder))


@contextmanager
def _warning_of_failure(folder: StoredPath) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the run itself is safe, and MLflow and later stages must go on
        log.warning(
            f"could not write the report ({type(error).__name__}: {error}). "
            f"Try again with `raysr report {shlex.quote(str(folder))}`."
        )


class Reporter(Listener):
    """Writes the report when a run has finished."""

    def __init__(self, folder: StoredPath) -> None:
        self._folder = folder

    def run_began(self, run: RunRecord) -> None:
        self._was_tested = bool(run.test_sets)
        self._unchanged = (
            run.kind == "single" and run.status != "running" and (self._folder / REPORT_FILE).is_file()
        )

    def run_ended(self, run: RunRecord) -> None:
        # An interrupt has no seconds to spare.
        if run.status != "finished" or (self._unchanged and not (self._was_tested or run.test_sets)):
            return
        with _warning_of_failure(self._folder):
            write_reports(Study(self._folder, run))
