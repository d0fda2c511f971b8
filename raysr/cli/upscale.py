"""`raysr upscale`."""

import sys
from functools import partial
from typing import Annotated

import typer

from raysr.cli.arguments import ModelArgument, ModelChanges, Trust, Weights, parse_changes
from raysr.errors import InputError, RunError
from raysr.redaction import printable, redact


def upscale(
    model: ModelArgument,
    source: Annotated[
        str,
        typer.Argument(metavar="IN", help="An image, or a folder and its sub-folders. Or bursts' folders."),
    ],
    out: Annotated[
        str, typer.Argument(metavar="OUT", help="A folder for PNGs, or one .png, .tif, .jpg or .webp file.")
    ],
    changes: ModelChanges = None,
    tile: Annotated[
        int | None,
        typer.Option(min=16, help="Input pixels from one tile to the next. Default: by the network."),
    ] = None,
    ensemble: Annotated[
        bool, typer.Option("--ensemble", help="Average over eight flips and turns, in eight times as long.")
    ] = False,
    weights: Weights = None,
    trust: Trust = None,
) -> None:
    """Enlarge images with a model."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from raysr.inference.load import load_model, stored_path
    from raysr.inference.upscale import Upscaler, plan_tasks

    loaded, target = load_model(model, trust or (), parse_changes(changes), weights=weights), stored_path(out)
    upscaler = Upscaler(loaded, tile=tile, ensemble=ensemble)
    tasks = plan_tasks(loaded, stored_path(source), target)
    failures: list[type[Exception]] = []
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=len(tasks))

        def advance(done: int, share: float) -> None:
            progress.update(bar, completed=done + share)

        for done, task in enumerate(tasks):
            progress.update(bar, completed=done, description=escape(f"{done + 1}/{len(tasks)} {task.name}"))
            try:
                upscaler.run(task, partial(advance, done))
            except (InputError, RunError) as error:
                if len(tasks) == 1:
                    raise type(error)(f"{task.name}: {error}") from error
                print(printable(redact(f"skipped {task.name}: {error}")), file=sys.stderr)
                failures.append(type(error))
    written = len(tasks) - len(failures)
    outcome = tasks[0].target if len(tasks) == 1 else f"{written:,} image(s) to {target}"
    print(printable(f"wrote {outcome}"))
    if failures:
        kind = InputError if all(issubclass(failure, InputError) for failure in failures) else RunError
        raise kind(f"{len(failures):,} of the {len(tasks):,} inputs were skipped, as listed above")
