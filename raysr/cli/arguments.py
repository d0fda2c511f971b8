"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

File = Annotated[Path, typer.Argument(metavar="FILE", help="The experiment file.", show_default=False)]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as train.steps=1000.", show_default=False),
]
Trust = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE:CLASS", help="A class of your own that the weights file may have imported."),
]
AcceptChanges = Annotated[
    bool, typer.Option("--accept-changes", help="Continue although the file has changed since the run began.")
]
ResumeFrom = Annotated[
    str | None,
    typer.Option(metavar="CHECKPOINT", help="Start from this checkpoint, with its optimizers and step."),
]
ModelArgument = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A weights file, raysr's or another program's, or a run folder."),
]
ModelChanges = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...",
        help="What another program's weights do not show, such as img_range=1 or weights_key=params.",
        show_default=False,
    ),
]


def parse_changes(changes: list[str] | None) -> dict[str, Any]:
    from raysr.config.composition import parse_overrides

    return {key: value for key, value, _ in parse_overrides(changes or ())}
