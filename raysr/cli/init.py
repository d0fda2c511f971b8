"""`raysr init`."""

from pathlib import Path
from typing import Annotated

import typer

from raysr.errors import InputError


def _examples_folder() -> Path:
    """Inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "examples" if (package / "examples").is_dir() else package.parent / "experiments"


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Default: here.")] = Path()) -> None:
    """Write the example experiments into DIR/experiments. Files that exist are kept."""
    source, destination = _examples_folder(), folder.expanduser() / "experiments"
    for example in sorted([*source.rglob("*.yml"), *source.glob("*.ipynb")]):
        target = destination / example.relative_to(source)
        if target.exists():
            print(f"kept  {target}")
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(example.read_bytes())
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from None
        print(f"wrote {target}")
    print(f"Next: raysr tune {destination / 'gan.yml'}")
