"""`raysr ui`."""

from typing import Annotated

import typer

from raysr.errors import InputError


def ui(
    output: Annotated[
        str | None, typer.Argument(metavar="[OUTPUT]", help="The runs' folder. Default: runs.")
    ] = None,
    uri: Annotated[str | None, typer.Option(help="A tracking store, in place of the folder's own.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    browser: Annotated[bool, typer.Option(help="On a desktop, open the page.")] = True,
) -> None:
    """Open MLflow on the newest run's charts. Only the address that it prints gives access."""
    from raysr.config.fields import resolve_location
    from raysr.tracking.store import default_uri, resolve_uri
    from raysr.tracking.ui import serve_ui

    if output and uri:
        raise InputError("give a folder or --uri, not both")
    folder = resolve_location(output or "runs")
    raise typer.Exit(
        serve_ui(default_uri(folder) if output else resolve_uri(uri, folder), port, browser=browser)
    )
