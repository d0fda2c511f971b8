"""The page that shows a run's stages together."""

import logging
import shlex
import warnings

from raysr.records.stages import StagedRun
from raysr.storage.paths import StoredPath
from raysr.views.html import render
from raysr.views.report.reporter import REPORT
from raysr.views.report.study import Study
from raysr.views.stage_table import TITLES, stage_rows

log = logging.getLogger(__name__)


def stages_html(run: StagedRun, linked: frozenset[str] = frozenset()) -> str:
    """The table alone. The names in `linked` lead to their stages' own reports."""
    return render("stage_table.html", titles=TITLES, rows=stage_rows(run), linked=linked, report=REPORT)


def write_stages_report(run: StagedRun) -> StoredPath:
    from raysr.views.report import charts, crops

    studies = {name: Study(run.folder / name, record) for name, record in run.begun.items()}
    offsets: dict[str, int] = {}
    for name in run.records:
        start = run.start_of(name)
        offsets[name] = offsets.get(start.source or "", 0) + (start.shipped.step if start.shipped else 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        chart = charts.draw_stages(studies, offsets)
        svg = chart._repr_svg_().encode(errors="replace") if chart else None
    shipped = {name: scores for name, study in studies.items() if (scores := _shipped_scores(study))}
    page = render(
        "stages.html",
        run=run,
        seconds=sum(record.seconds for record in run.begun.values()),
        table=stages_html(run, frozenset(name for name in studies if (run.folder / name / REPORT).is_file())),
        shipped=shipped,
        scores=list(dict.fromkeys(score for each in shipped.values() for score in each if "/" in score)),
        chart=svg,
        pictures=list(crops.stages_side_by_side(studies)),
    )
    (run.folder / REPORT).write(page.encode(errors="backslashreplace"))
    return run.folder / REPORT


def _shipped_scores(study: Study) -> dict[str, int | float | None] | None:
    trial = study.record.best
    return study.record.shown_scores(trial) if trial else None


def report_stages(folder: StoredPath) -> None:
    try:
        write_stages_report(StagedRun.read(folder))
    except Exception as error:  # the run itself is safe, and later stages must still train
        log.warning(
            f"could not write the report ({type(error).__name__}: {error}). "
            f"Try again with `raysr report {shlex.quote(str(folder))}`."
        )
