"""The console that raysr prints to."""

from rich.console import Console


def make_console(*, stderr: bool = False) -> Console:
    """User-given text is never read as markup, and a log file's tables are never squeezed."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal and not console.is_jupyter:
        console.width = 200
    return console
