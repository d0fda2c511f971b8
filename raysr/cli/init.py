"""`raysr init`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from raysr.storage.destinations import check_writable
from raysr.storage.paths import StoredPath

_EXAMPLES = ("*.yml", "*.py", "*.ipynb")


def _examples_folder() -> Path:
    """Inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "examples" if (package / "examples").is_dir() else package.parent / "experiments"


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Default: here.")] = Path(),
    style: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:CLASS", help="A style of your own for the schema. Can be repeated."),
    ] = None,
) -> None:
    """Write the example experiments, and a JSON schema for editors, into DIR/experiments.

    Examples that exist are kept. The schema is written anew, for the installed version.
    """
    source, destination = _examples_folder(), folder.expanduser() / "experiments"
    for example in sorted(file for pattern in _EXAMPLES for file in source.rglob(pattern)):
        target = destination / example.relative_to(source)
        if target.exists():
            print(f"kept  {target}")
        else:
            _write(target, example.read_bytes())
    from raysr.styles.schema import SCHEMA_FILE, experiment_schema

    sys.path.append(str(folder.expanduser().absolute()))  # where the user's modules lie
    _write(destination / SCHEMA_FILE, json.dumps(experiment_schema(style or ())).encode() + b"\n")
    print(f"Next: raysr tune {destination / 'gan.yml'}")


def _write(target: Path, content: bytes) -> None:
    file = StoredPath(str(target.absolute()))
    check_writable(file)
    file.write(content)
    print(f"wrote {target}")
