"""`raysr train`, and what `raysr tune` shares with it."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from raysr.cli.arguments import AcceptChanges, File, Overrides, ResumeFrom
from raysr.errors import InputError
from raysr.system.importing import import_torch
from raysr.system.output import harmless_output
from raysr.system.signals import StopRequest, exiting_on_interrupt

if TYPE_CHECKING:
    from raysr.launch.run import RunOptions

Address = Annotated[
    str | None, typer.Option(help="A running Ray cluster. Default: RAY_ADDRESS, else a private one here.")
]
Profile = Annotated[
    bool, typer.Option("--profile", help="Write a torch profiler trace of five steps of each trial.")
]


def train(
    file: File,
    overrides: Overrides = None,
    local: Annotated[bool, typer.Option("--local", help="Stay in this process, without Ray.")] = False,
    address: Address = None,
    accept_changes: AcceptChanges = False,
    resume_from: ResumeFrom = None,
    profile: Profile = False,
) -> None:
    """Train once with the file's own values, or continue that run."""
    if local and address:
        raise InputError("--local runs without Ray, so it cannot be given an --address")
    run_file(file, overrides, address, accept_changes, resume_from, profile, sweep=False, local=local)


def run_file(
    file: Path,
    overrides: list[str] | None,
    address: str | None,
    accept_changes: bool,
    resume_from: str | None,
    profile: bool,
    *,
    sweep: bool,
    local: bool,
) -> None:
    def prepare(stop: StopRequest) -> "RunOptions":
        from raysr.experiment.load import load, load_sweep
        from raysr.launch.run import RunOptions
        from raysr.models.load import stored_path

        experiment = (load_sweep if sweep else load)(
            file, [*(overrides or ()), *["train.profile=true"] * profile]
        )
        checkpoint = stored_path(resume_from) if resume_from else None
        return RunOptions(experiment, sweep, address, accept_changes, checkpoint, stop=stop)

    run_to_exit(prepare, local=local)


@harmless_output()
def run_to_exit(prepare: Callable[[StopRequest], "RunOptions"], *, local: bool) -> None:
    """Signals are caught before the slow imports, which is why the options are made late."""
    with exiting_on_interrupt() as stop:
        import_torch()
        from raysr.api import execute
        from raysr.records.stages import StagedRun
        from raysr.views.summary import print_stages_summary, print_summary

        options = prepare(stop)
        record = execute(options, local=local)
    if isinstance(record, StagedRun):
        print_stages_summary(record, options.mlflow_hint())
    else:
        print_summary(record, options.experiment.run_folder, options.mlflow_hint())
    if record.status == "interrupted" and stop.signal:
        sys.exit(128 + stop.signal)
    if record.status != "finished":
        sys.exit(1)
