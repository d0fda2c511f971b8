"""`raysr check`."""

from raysr.cli.arguments import File, Overrides
from raysr.redaction import printable


def check(file: File, overrides: Overrides = None) -> None:
    """Check the file, its data and weights, and try one step and one validation image."""
    from raysr.experiment import StagedExperiment, load_sweep
    from raysr.launch.check import check_experiment
    from raysr.launch.stage_check import check_stages

    experiment = load_sweep(file, overrides or ())
    if isinstance(experiment, StagedExperiment):
        lines = check_stages(experiment, {}, check_experiment, sweep=True)
    else:
        lines = check_experiment(experiment)
    for line in lines:
        print(printable(line), flush=True)
    print("No problems found.")
