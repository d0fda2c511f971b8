"""`raysr list`."""

import shutil
import sys
import textwrap
from pathlib import Path
from typing import Annotated, Literal

import typer


def show(
    what: Annotated[
        Literal["networks", "losses", "metrics"] | None,
        typer.Argument(metavar="[networks|losses|metrics]", help="Default: all three.", show_default=False),
    ] = None,
    style: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the style of a file that names none.")
    ] = None,
) -> None:
    """Show the networks, losses and metrics, with their arguments and defaults."""
    from raysr.styles.catalog import DEFAULT_STYLE
    from raysr.styles.inventory import take_inventory

    sys.path.append(str(Path.cwd()))  # for a style of the user's own
    groups = [
        group
        for group in take_inventory(DEFAULT_STYLE if style is None else style)
        if what in (None, group.topic)
    ]
    indent = " " * (4 + max((len(entry.name) for group in groups for entry in group.entries), default=0))
    width = max(min(shutil.get_terminal_size().columns, 120), 60)
    for group in groups:
        print(group.title if group is groups[0] else f"\n{group.title}")
        for entry in group.entries:
            name = f"  {entry.name}".ljust(len(indent))
            print(textwrap.fill(entry.summary, width, initial_indent=name, subsequent_indent=indent) or name)
            # A no-break space holds each key to its value.
            arguments = ", ".join(argument.replace(" ", "\xa0") for argument in entry.arguments)
            for line in textwrap.wrap(arguments, width - len(indent) - 2, break_long_words=False):
                print(f"{indent}  {line}".replace("\xa0", " "))
