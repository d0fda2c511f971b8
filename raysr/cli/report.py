"""`raysr report`."""

from typing import Annotated

import typer


def report(run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder.")]) -> None:
    """Write the run's report.html, trials.csv and best.yml anew. The sweep may still be running."""
    from raysr.inference.load import stored_path
    from raysr.reporting.reporter import write_reports
    from raysr.reporting.study import Study

    for file in write_reports(Study.open(stored_path(run))):
        print(f"wrote {file}")
