"""`raysr status`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from raysr.errors import InputError
from raysr.records.reports import LIVE
from raysr.redaction import printable

if TYPE_CHECKING:
    from raysr.views.status import RunStatus


def status(
    place: Annotated[
        str, typer.Argument(metavar="[OUTPUT or RUN]", help="A folder of runs, or one run's folder.")
    ] = "runs",
    follow: Annotated[bool, typer.Option("--follow", help="Show a run's log until the run ends.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the runs, or show one run's trials."""
    from raysr.config.fields import resolve_location
    from raysr.records.stages import is_run
    from raysr.records.strict_json import as_strict_json
    from raysr.storage.paths import StoredPath
    from raysr.views.console import make_console
    from raysr.views.status import RunStatus, follow_log, runs_in, runs_table

    if follow and as_json:
        raise InputError("give --follow or --json, not both")
    folder = StoredPath(resolve_location(place))
    one = is_run(folder)
    runs = [RunStatus.read(folder)] if one else runs_in(folder)
    if not runs:
        raise InputError(f"there is no run in {folder}. Name the folder that `output` names, or a run in it.")
    if follow:
        folder = folder if one else _only_live_run(runs).folder
        for line in follow_log(folder):
            print(printable(line), flush=True)
        one, runs = True, [RunStatus.read(folder)]
    if as_json:
        found = [run.as_json() for run in runs]
        trials = runs[0].record.model_dump(include={"trials"}) if runs[0].record else {}
        print(json.dumps(as_strict_json(found[0] | trials if one else found), indent=1))
    elif one:
        _show_run(runs[0])
    else:
        make_console().print(runs_table(runs))


def _only_live_run(runs: list["RunStatus"]) -> "RunStatus":
    live = [run for run in runs if run.status in LIVE]
    if len(live) != 1:
        names = ", ".join(str(run.folder) for run in (live or runs)[:5])
        raise InputError(f"{len(live) or 'no'} runs are going on there. Name one to follow: {names}")
    return live[0]


def _show_run(found: "RunStatus") -> None:
    from raysr.views.console import make_console
    from raysr.views.status import settings_table, stage_table
    from raysr.views.trial_table import trial_table
    from raysr.views.wording import format_age

    if found.error is not None:
        raise InputError(found.error)
    console = make_console()
    heading = f"{found.folder.name}: {found.status}, {found.progress}, updated {format_age(found.age)}\n"
    if found.record is not None:
        deciding = found.model.deciding_set
        heading += f"{found.model}, decided on the set '{deciding}'\n" if deciding else f"{found.model}\n"
    console.print(printable(heading))
    if found.run and found.run.has_stages:
        console.print(stage_table(found.run, running=found.status))
        if found.record is not None:
            console.print(f"\nThe trials of {found.record.name}:\n")
    if (record := found.record) is not None:
        for trial in record.trials:
            if found.status == "died" and trial.status in LIVE:
                trial.status = "interrupted"
        console.print(trial_table(record, record.ranking(), naming_winner=record.kind == "sweep"))
        if means := settings_table(record):
            console.print()
            console.print(means)
    if found.status == "died":
        console.print("\nIts command was killed, or its machine is gone. Run that again to continue.")
