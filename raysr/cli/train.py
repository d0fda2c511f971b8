"""`raysr train`, and what `raysr tune` and `raysr submit` share with it."""

import atexit
import gc
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from raysr.cli.arguments import AcceptChanges, Archs, Overrides, Trust, with_flags
from raysr.cli.printing import say
from raysr.errors import InputError
from raysr.system.importing import import_torch
from raysr.system.output import harmless_output
from raysr.system.signals import exiting_on_interrupt
from raysr.training.options import RunOptions

if TYPE_CHECKING:
    from raysr.experiment.load import Experiment

FileOrRun = Annotated[
    str | None,
    typer.Argument(
        metavar="FILE|RUN",
        help="The experiment file, or the folder of a run that has begun.",
        show_default=False,
    ),
]
ResumeFrom = Annotated[
    str | None,
    typer.Option(
        metavar="CHECKPOINT|RUN",
        help="Start from this checkpoint, or a run's or trial's newest, with its optimizers and step. "
        "Without a FILE, this forks that run as NAME-fork.",
    ),
]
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


def read_experiment(
    given: str | None, overrides: list[str], options: RunOptions, trust: list[str], archs: str | None = None
) -> tuple["Experiment", RunOptions]:
    """That of a file, of a run's folder, or with neither that of a fork of `options.resume_from`."""
    from raysr.config.user_code import references_in
    from raysr.experiment.load import load, load_sweep
    from raysr.launch.reopening import fork, reopen
    from raysr.models.load import stored_path

    if given and re.match(r"\w[\w.-]*=", given) and not Path(given).exists():
        overrides = [given, *overrides]
        given = None
    if archs is not None and (given is None or not (file := stored_path(given).local) or file.is_dir()):
        raise InputError("--archs is for an option file. A run knows its network's file, so leave it out.")
    if given is None:
        if options.resume_from is None:
            raise InputError("name an experiment file or a run's folder. `raysr init` writes examples.")
        experiment = fork(options.resume_from, overrides, trust)
    elif (place := stored_path(given)).local is None or place.local.is_dir():
        experiment, began_from = reopen(place, overrides, trust)
        options = replace(options, resume_from=options.resume_from or began_from)
    elif trust:
        raise InputError("--trust is for a run's folder. A file that you name needs none, so leave it out.")
    else:
        return (load_sweep if options.sweep else load)(given, overrides, archs=archs), options
    if experiment.folder != Path.cwd() and references_in(experiment.document.values):
        say(f"note: Working in {experiment.folder}, where the run's own code finds its files.", stderr=True)
        os.chdir(experiment.folder)
    if options.sweep:
        experiment.check_sweep()
    return experiment, options


def run_command(description: str, *, sweep: bool) -> Callable[..., None]:
    def command(
        options: RunOptions,
        file: FileOrRun = None,
        overrides: Overrides = None,
        local: Local = False,
        address: Address = None,
        profile: Profile = False,
        trust: Trust = None,
        archs: Archs = None,
    ) -> None:
        if local and address:
            raise InputError("--local runs without Ray, so it cannot be given an --address")
        changes = [*(overrides or ()), "train.profile=true"] if profile else overrides or []
        read = partial(read_experiment, file, changes, replace(options, sweep=sweep), trust or [], archs)
        run_to_exit(read, local=local, address=address)

    command.__doc__ = description
    return with_run_flags(command)


train = run_command("Train once with the file's own values, or continue that run.", sweep=False)


@harmless_output()
def run_to_exit(
    read: Callable[[], tuple["Experiment", RunOptions]], *, local: bool = False, address: str | None = None
) -> None:
    """Signals are caught before the slow imports, which is why the experiment is read late."""
    with exiting_on_interrupt() as stop:
        import_torch("raysr.api")
        from raysr.api import choose_backend
        from raysr.launch.run import run
        from raysr.storage.paths import StoredPath
        from raysr.tracking.store import how_to_open, tracking_uri
        from raysr.views.summary import print_summary

        experiment, options = read()
        if not local:  # no training happens here, so the exit need not take a second to look for garbage
            atexit.register(gc.freeze)
        outcome = run(experiment, choose_backend(local=local, address=address), options, stop=stop)
    uri = tracking_uri(experiment.config)
    print_summary(outcome, how_to_open(uri, StoredPath(experiment.config.output)) if uri else None)
    if outcome.status == "interrupted" and stop.signal:
        sys.exit(128 + stop.signal)
    if outcome.status != "finished":
        sys.exit(1)
