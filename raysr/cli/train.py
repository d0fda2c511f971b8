"""`raysr train`, and what `raysr tune` and `raysr submit` share with it."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from raysr.cli.arguments import AcceptChanges, File, Overrides, ResumeFrom, with_flags
from raysr.errors import InputError
from raysr.system.importing import import_torch
from raysr.system.output import harmless_output
from raysr.system.signals import exiting_on_interrupt
from raysr.training.options import RunOptions

if TYPE_CHECKING:
    from raysr.experiment.load import Experiment

Local = Annotated[bool, typer.Option("--local", help="Stay in this process, without Ray.")]
Address = Annotated[
    str | None, typer.Option(help="A running Ray cluster. Default: RAY_ADDRESS, else a private one here.")
]
Profile = Annotated[
    bool, typer.Option("--profile", help="Write a torch profiler trace of five steps of each trial.")
]


def _run_flags(accept_changes: AcceptChanges = False, resume_from: ResumeFrom = None) -> RunOptions:
    """Each parameter is a flag of `train`, `tune` and `submit`."""
    from raysr.config.fields import resolve_location
    from raysr.storage.paths import StoredPath

    return RunOptions(
        accept_changes=accept_changes,
        resume_from=StoredPath(resolve_location(resume_from)) if resume_from else None,
    )


with_run_flags = with_flags(_run_flags)


def run_command(description: str, *, sweep: bool) -> Callable[..., None]:
    def command(
        options: RunOptions,
        file: File,
        overrides: Overrides = None,
        local: Local = False,
        address: Address = None,
        profile: Profile = False,
    ) -> None:
        if local and address:
            raise InputError("--local runs without Ray, so it cannot be given an --address")
        changes = [*(overrides or ()), "train.profile=true"] if profile else overrides or []

        def read() -> "Experiment":
            from raysr.experiment.load import load, load_sweep

            return (load_sweep if sweep else load)(file, changes)

        run_to_exit(read, replace(options, sweep=sweep), local=local, address=address)

    command.__doc__ = description
    return with_run_flags(command)


train = run_command("Train once with the file's own values, or continue that run.", sweep=False)


@harmless_output()
def run_to_exit(
    read: Callable[[], "Experiment"], options: RunOptions, *, local: bool = False, address: str | None = None
) -> None:
    """Signals are caught before the slow imports, which is why the experiment is read late."""
    with exiting_on_interrupt() as stop:
        import_torch()
        from raysr.api import choose_backend
        from raysr.launch.run import run
        from raysr.storage.paths import StoredPath
        from raysr.tracking.store import how_to_open, tracking_uri
        from raysr.views.summary import print_summary

        experiment = read()
        outcome = run(experiment, choose_backend(local=local, address=address), options, stop=stop)
    uri = tracking_uri(experiment.config)
    print_summary(outcome, how_to_open(uri, StoredPath(experiment.config.output)) if uri else None)
    if outcome.status == "interrupted" and stop.signal:
        sys.exit(128 + stop.signal)
    if outcome.status != "finished":
        sys.exit(1)
