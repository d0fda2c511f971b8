"""Choosing how progress is shown: in a notebook, on a terminal, or as plain lines."""

from raysr.records.listener import Listener
from raysr.views.console import make_console
from raysr.views.live.terminal import LiveTable, PlainLines


def make_display() -> Listener:
    console = make_console()
    if console.is_jupyter:
        from raysr.views.live.notebook import NotebookTable

        return NotebookTable()
    return LiveTable(console) if console.is_terminal and not console.is_dumb_terminal else PlainLines(console)
