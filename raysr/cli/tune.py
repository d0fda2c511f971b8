"""`raysr tune`."""

from raysr.cli.arguments import AcceptChanges, File, Overrides, ResumeFrom
from raysr.cli.train import Address, Profile, run_file


def tune(
    file: File,
    overrides: Overrides = None,
    address: Address = None,
    accept_changes: AcceptChanges = False,
    resume_from: ResumeFrom = None,
    profile: Profile = False,
) -> None:
    """Run the sweep, or continue it. A file without `tune:` is one trial."""
    run_file(file, overrides, address, accept_changes, resume_from, profile, sweep=True, local=False)
