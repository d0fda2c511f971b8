"""`raysr report`."""

from typing import Annotated

import typer

from raysr.cli.printing import say


def report(run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder.")]) -> None:
    """Write the run's report.html, trials.csv and best.yml again. The sweep may still be running."""
    from raysr.models.load import stored_path
    from raysr.records.stages import Run
    from raysr.views.report.reporter import write_overview, write_reports
    from raysr.views.report.study import Study

    found = Run.read(stored_path(run))
    for name, record in found.begun.items():
        for file in write_reports(Study(found.folder_of(name), record)):
            say(f"wrote {file}")
    if found.has_stages:
        say(f"wrote {write_overview(found)}")
