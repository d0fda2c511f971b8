"""`raysr data`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from raysr.cli.data_index import index
from raysr.cli.prepare import prepare
from raysr.cli.printing import say
from raysr.data.download.published import SETS
from raysr.errors import InputError
from raysr.system.signals import exiting_on_interrupt

if TYPE_CHECKING:
    from raysr.data.download.fetching import BeginStage
    from raysr.data.download.http import OnProgress

commands = typer.Typer(no_args_is_help=True, help="Download the usual sets of images, or prepare your own.")
commands.command()(prepare)
commands.command()(index)


@commands.command()
def fetch(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Without a name, the sets are listed.")
    ] = None,
    to: Annotated[str, typer.Option(metavar="DIR", help="Where the sets' folders go.")] = "datasets",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Write a set's files again into a folder that is not empty.")
    ] = False,
) -> None:
    """Download sets from their publishers, check them and unpack them. Run it again to continue."""
    from raysr.config.fields import resolve_location
    from raysr.data.download import fetching

    table = "\n".join(f"  {name:{max(map(len, SETS))}}  {each.about}" for name, each in SETS.items())
    if not names:
        print(f"`raysr data fetch NAME` downloads:\n{table}")
        return
    for name in names:
        if name.lower() not in SETS:
            raise InputError(f"there is no set called '{name}'. Choose from:\n{table}")
    if not to.strip() or "://" in to:
        raise InputError("--to takes a folder on this machine. For remote storage, upload it afterwards.")
    destination = Path(resolve_location(to))
    with exiting_on_interrupt():
        for archive in dict.fromkeys(each for name in names for each in SETS[name.lower()].archives):
            with _showing_progress(archive.name) as stage:
                places = fetching.fetch(archive, destination, stage, overwrite=overwrite)
            for place, new in places.items():
                say(f"{'wrote' if new else 'kept '} {place}")


@contextmanager
def _showing_progress(name: str) -> Iterator["BeginStage"]:
    """A bar on a terminal, and a line for each tenth in a log."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )

    def begin(stage: str) -> "OnProgress":
        for earlier in bar.task_ids:
            bar.remove_task(earlier)
        task, said = bar.add_task(f"{stage} {name}", total=None), None

        def advance(done: int, total: int | None) -> None:
            nonlocal said
            if said is None:  # so that what an earlier attempt got does not count as speed
                bar.reset(task, completed=done)
            bar.update(task, completed=done, total=total)
            tenth = 10 * done // total if total and stage == "downloading" else 0
            if tenth != said and bar.disable:
                amount = f": {done / 1e6:,.1f} of {total / 1e6:,.1f} MB" if total and tenth else ""
                print(f"{stage} {name}{amount}", file=sys.stderr)
            said = tenth

        return advance

    with bar:
        yield begin
