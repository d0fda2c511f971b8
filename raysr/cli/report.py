"""`raysr report`."""

from typing import Annotated

import typer

from raysr.cli.printing import say


def report(run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder.")]) -> None:
    """Write the run's report.html, trials.csv and best.yml anew. The sweep may still be running."""
    from raysr.inference.load import stored_path
    from raysr.reporting.reporter import write_reports
    from raysr.reporting.stages_report import write_stages_report
    from raysr.reporting.study import Study
    from raysr.runs.stages import StagedRun
    from raysr.storage.stages import is_staged

    folder = stored_path(run)
    staged = StagedRun.read(folder) if is_staged(folder) else None
    for each in [folder / name for name in staged.begun] if staged else [folder]:
        for file in write_reports(Study.open(each)):
            say(f"wrote {file}")
    if staged:
        say(f"wrote {write_stages_report(staged)}")
