"""A run's trials as a table."""

import io
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from raysr.records.result import RunRecord, TrialRecord
from raysr.redaction import printable
from raysr.views.wording import format_score, format_seconds, format_value

_ROWS_AS_TEXT = 20
_IDS_LISTED = 8
STATUS_COLOURS = {
    "running": "cyan",
    "finished": "green",
    "stopped": "dim",
    "failed": "red",
    "interrupted": "yellow",
    "excluded": "dim",
}


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """Each dotted key by its last two parts, unless that would confuse two of them."""
    ends = {key: ".".join(key.split(".")[-2:]) for key in keys}
    return {key: end if list(ends.values()).count(end) == 1 else key for key, end in ends.items()}


def trial_table(
    run: RunRecord, trials: Sequence[TrialRecord], seconds_left: Mapping[str, float] | None = None
) -> Table:
    swept = short_keys(list(dict.fromkeys(key for trial in trials for key in trial.params)))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("trial", no_wrap=True)
    table.add_column("status", no_wrap=True)
    for title in ("step", *(["left"] if seconds_left is not None else []), run.metric, "at\nstep"):
        table.add_column(Text(title), justify="right", no_wrap=True)
    for title in swept.values():
        table.add_column(Text(printable(title).replace(".", "\n")), justify="right", overflow="fold")
    for trial in trials:
        cells = [f"{trial.steps}/{trial.planned_steps}" if trial.planned_steps else "-"]
        if seconds_left is not None:
            known = trial.status == "running" and trial.id in seconds_left
            cells.append(format_seconds(seconds_left[trial.id]) if known else "")
        cells += [format_score(run.shown_score(trial)), str(run.shown_scores(trial).get("step", "-"))]
        params = trial.params if seconds_left is not None else run.shipped_params(trial)
        cells += [format_value(params[key]) if key in params else "" for key in swept]
        status = Text(trial.shown_status, style=STATUS_COLOURS[trial.shown_status])
        table.add_row(
            trial.id, status, *map(Text, cells), style="bold" if trial.id == run.best_trial else None
        )
    return table


def describe_left_behind(run: RunRecord) -> str | None:
    """Why a trial with a higher score can stand lower, or be missing from a mean."""
    ended = [trial for trial in run.included if trial.done]
    behind = [t.id for t in ended if not run.is_comparable(t) or (run.settings and not t.ran_in_full)]
    if len(behind) in (0, len(ended)):
        return None
    listed = ", ".join(behind[:_IDS_LISTED]) + (", ..." if behind[_IDS_LISTED:] else "")
    effect = "are in no mean and cannot win" if run.settings else "rank after those that did"
    return f"Trials that did not run in full {effect}: {listed}."


def trial_text(run: RunRecord) -> str:
    return as_text(trial_table(run, run.ranking()[:_ROWS_AS_TEXT]))


def as_text(table: Table) -> str:
    text = io.StringIO()
    console = Console(file=text, width=200, force_terminal=False, force_jupyter=False, color_system=None)
    console.print(table)
    return text.getvalue().rstrip()
