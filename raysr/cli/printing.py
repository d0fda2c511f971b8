"""Printing text that holds a user's names and paths."""

import sys

from raysr.redaction import printable, redact


def say(text: str, *, stderr: bool = False) -> None:
    """Print without credentials, and with escape codes written out."""
    print(printable(redact(text)), file=sys.stderr if stderr else sys.stdout)
