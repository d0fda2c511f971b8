"""Runs `raysr data prepare` as a user does."""

import csv
import subprocess
import sys
from pathlib import Path


def read_table(out: Path) -> list[dict[str, str]]:
    with (out / "files.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def prepare(pile: Path, out: Path, *flags: str) -> list[dict[str, str]]:
    """The rows of `files.csv`."""
    command = [sys.executable, "-m", "raysr", "data", "prepare", pile, out, *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return read_table(out)
