"""`raysr check`."""

from functools import partial
from typing import Annotated

import typer

from raysr.cli.arguments import File, Overrides
from raysr.redaction import printable, redact


def check(
    file: File,
    overrides: Overrides = None,
    networks: Annotated[bool, typer.Option("--networks", help="Print each network's layers.")] = False,
) -> None:
    """Check the file, its data and weights, and try training and validation. Estimate a sweep's cost."""
    from raysr.experiment.load import load_sweep
    from raysr.launch.backends.local import LocalBackend
    from raysr.launch.check import check_experiment, check_output
    from raysr.launch.command import Command
    from raysr.launch.stage_check import check_stages

    # As the command would run it, which for a stored run is under the defaults that it began with.
    experiment = Command(load_sweep(file, overrides or ()), LocalBackend(), listeners=()).experiment
    lines_of = partial(check_experiment, networks=networks)
    if experiment.has_stages:
        check_output(experiment, experiment.stages)
        lines = check_stages(experiment, {}, lines_of, sweep=True)
    else:
        lines = lines_of(experiment)
    for line in lines:
        print(printable(redact(line)), flush=True)
    print("No problems found.")
