"""`raysr check`."""

from typing import Annotated

import typer

from raysr.cli.arguments import AcceptChanges, Archs, Overrides, Trust
from raysr.cli.train import FileOrRun, read_experiment
from raysr.redaction import printable, redact
from raysr.training.options import RunOptions


def check(
    file: FileOrRun = None,
    overrides: Overrides = None,
    networks: Annotated[bool, typer.Option("--networks", help="Print each network's layers.")] = False,
    accept_changes: AcceptChanges = False,
    trust: Trust = None,
    archs: Archs = None,
) -> None:
    """Check the file, its data and weights, and try training and validation. Estimate a sweep's cost."""
    from raysr.launch.check import check_experiment

    experiment, _ = read_experiment(file, overrides or [], RunOptions(), trust or [], archs)
    for line in check_experiment(experiment, networks=networks, accept_changes=accept_changes):
        print(printable(redact(line)), flush=True)
    print("No problems found.")
