"""`raysr check`."""

from typing import Annotated

import typer

from raysr.cli.arguments import AcceptChanges, File, Overrides
from raysr.redaction import printable, redact


def check(
    file: File,
    overrides: Overrides = None,
    networks: Annotated[bool, typer.Option("--networks", help="Print each network's layers.")] = False,
    accept_changes: AcceptChanges = False,
) -> None:
    """Check the file, its data and weights, and try training and validation. Estimate a sweep's cost."""
    from raysr.experiment.load import load_sweep
    from raysr.launch.check import check_experiment

    experiment = load_sweep(file, overrides or ())
    for line in check_experiment(experiment, networks=networks, accept_changes=accept_changes):
        print(printable(redact(line)), flush=True)
    print("No problems found.")
