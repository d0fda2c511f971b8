"""`raysr clean`."""

from typing import TYPE_CHECKING, Annotated

import typer

from raysr.cli.printing import say
from raysr.errors import RunError

if TYPE_CHECKING:
    from raysr.launch.cleaning import Cleaning

_IDS_LISTED = 8


def clean(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder, or one of its stages.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also free the checkpoints of trials that have steps left.")
    ] = False,
) -> None:
    """Free a run's checkpoints and validation outputs. Its weights and records stay."""
    from raysr.config.fields import resolve_location
    from raysr.launch.cleaning import cleanings_of
    from raysr.storage.paths import StoredPath
    from raysr.views.wording import format_bytes

    with cleanings_of(StoredPath(resolve_location(run)), unfinished=unfinished) as cleanings:
        sizes = [size for cleaning in cleanings for size in _describe(cleaning)]
        if not sizes:
            say("There is nothing to free.")
        else:
            say(f"This would free {format_bytes(sum(sizes))}. The weights, pictures and records stay.")
            say("Without its checkpoints, a trial cannot be made longer or forked.")
            if not (yes or _confirmed()):
                say("Nothing was deleted. To free it without being asked, add --yes.")
                return
        for cleaning in cleanings:  # also with nothing to delete, since a record may name files that are gone
            cleaning.carry_out()
    if faults := dict.fromkeys(each.untracked for each in cleanings if each.untracked):
        raise RunError(f"{' '.join(faults)} It may still hold checkpoints: run this again when it answers.")
    if sizes:
        say(f"Freed {format_bytes(sum(sizes))}.")


def _describe(cleaning: "Cleaning") -> list[int]:
    """Prints what would go and what stays, and gives the bytes of each kind that would go."""
    from raysr.storage.paths import near
    from raysr.views.wording import format_bytes

    sizes = cleaning.sizes()
    if sizes or cleaning.kept or cleaning.untracked:
        say(f"{near(cleaning.folder)}:")
    for kind, (count, size) in sizes.items():
        say(f"  {kind}: {count:,} file(s)" + (f", {format_bytes(size)}" if size else ""))
    for reason, trials in cleaning.kept.items():
        listed = ", ".join(trials[:_IDS_LISTED]) + (", ..." if trials[_IDS_LISTED:] else "")
        say(f"  Checkpoints of {listed} stay: {reason}.")
    if cleaning.untracked:
        say(f"  {cleaning.untracked}")
    return [size for _, size in sizes.values()]


def _confirmed() -> bool:
    try:
        return typer.confirm("Delete them?")
    except typer.Abort:  # Ctrl-C, or there is no one to ask
        print()
        return False
