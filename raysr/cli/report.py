"""`raysr report`."""

from typing import Annotated

import typer

from raysr.cli.printing import say


def report(run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder.")]) -> None:
    """Write the run's report.html, trials.csv and best.yml anew. The sweep may still be running."""
    from raysr.models.load import stored_path
    from raysr.records.stage_list import is_staged
    from raysr.records.stages import StagedRun
    from raysr.views.report.reporter import write_reports
    from raysr.views.report.stages_report import write_stages_report
    from raysr.views.report.study import Study

    folder = stored_path(run)
    staged = StagedRun.read(folder) if is_staged(folder) else None
    for each in [folder / name for name in staged.begun] if staged else [folder]:
        for file in write_reports(Study.open(each)):
            say(f"wrote {file}")
    if staged:
        say(f"wrote {write_stages_report(staged)}")
