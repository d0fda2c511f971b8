"""The stages of a run as a table."""

from typing import NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from raysr.records.result import RunRecord
from raysr.records.stages import StagedRun
from raysr.redaction import printable
from raysr.views.tables import STATUS_COLOURS
from raysr.views.wording import format_score, format_seconds

WAITING = "waiting"
TITLES = ("stage", "status", "progress", "best", "time", "starts from")


class StageRow(NamedTuple):
    name: str
    status: str
    progress: str
    best: str
    time: str
    start: str


def progress_of(record: RunRecord) -> str:
    if record.kind == "sweep":
        return f"{record.done_trials}/{record.planned_trials} trials"
    planned = record.trials[0].planned_steps if record.trials else None
    return f"{record.steps:,}/{planned:,} steps" if planned else "-"


def best_of(record: RunRecord | None) -> str:
    if record is None or (best := record.best) is None or (score := record.shown_score(best)) is None:
        return "-"
    when = "" if record.shipped_scores(best) else f" at step {record.shown_scores(best)['step']}"
    return f"{record.metric} {format_score(score)}{when}"


def stage_rows(run: StagedRun, running: str = "running") -> list[StageRow]:
    """`running` is the word for a stage whose record says so."""
    rows = []
    for name, record in run.records.items():
        if record is None:
            rows.append(StageRow(name, WAITING, "-", "-", "-", "-"))
            continue
        status = running if record.status == "running" else record.status
        cells = progress_of(record), best_of(record), format_seconds(record.seconds), str(run.start_of(name))
        rows.append(StageRow(name, status, *cells))
    return rows


def stage_table(run: StagedRun, running: str = "running") -> Table:
    table = Table(*TITLES, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, status, *cells in stage_rows(run, running):
        colour = {**STATUS_COLOURS, WAITING: "dim"}.get(status, "red")
        table.add_row(Text(name), Text(status, style=colour), *(Text(printable(cell)) for cell in cells))
    return table
