"""`raysr diff`."""

from typing import Annotated

import typer

from raysr.cli.printing import say


def diff(
    first: Annotated[str, typer.Argument(metavar="RUN", help="The folder of a run, a stage or a trial.")],
    second: Annotated[str, typer.Argument(metavar="OTHER", help="Another such folder.")],
) -> None:
    """Show how two runs differ in settings, code, data, packages, hardware and scores."""
    from raysr.config.fields import resolve_location
    from raysr.storage.paths import StoredPath
    from raysr.views.run_differences import differences

    say("\n".join(differences(StoredPath(resolve_location(first)), StoredPath(resolve_location(second)))))
