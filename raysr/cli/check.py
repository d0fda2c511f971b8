"""`raysr check`."""

from raysr.cli.arguments import File, Overrides
from raysr.redaction import printable


def check(file: File, overrides: Overrides = None) -> None:
    """Check the file, its data and weights, and try one step and one validation image."""
    from raysr.experiment import load_sweep
    from raysr.launch.check import check_experiment

    for line in check_experiment(load_sweep(file, overrides or ())):
        print(printable(line), flush=True)
    print("No problems found.")
