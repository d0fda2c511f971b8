"""`raysr init`."""

from pathlib import Path
from typing import Annotated

import typer

from raysr.storage.destinations import check_writable
from raysr.storage.paths import StoredPath


def _examples_folder() -> Path:
    """Inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "examples" if (package / "examples").is_dir() else package.parent / "experiments"


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Default: here.")] = Path()) -> None:
    """Write the example experiments into DIR/experiments. Files that exist are kept."""
    source, destination = _examples_folder(), folder.expanduser() / "experiments"
    for example in sorted([*source.rglob("*.yml"), *source.glob("*.py"), *source.glob("*.ipynb")]):
        target = destination / example.relative_to(source)
        if target.exists():
            print(f"kept  {target}")
            continue
        file = StoredPath(str(target.absolute()))
        check_writable(file)
        file.write(example.read_bytes())
        print(f"wrote {target}")
    print(f"Next: raysr tune {destination / 'gan.yml'}")
