"""`raysr tune`."""

from raysr.cli.train import run_command

tune = run_command("Run the sweep, or continue it. A file without `tune:` is one trial.", sweep=True)
