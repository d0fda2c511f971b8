"""`raysr init`."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from raysr.cli.printing import say
from raysr.records.outputs import check_outputs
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
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the examples that exist.")] = False,
) -> None:
    """Write the example experiments, and a JSON schema for editors, into DIR/experiments.

    Examples that exist are kept. The schema is written anew, for the installed version.
    """
    from raysr.styles.schema import SCHEMA_FILE, experiment_schema

    source, destination = _examples_folder(), folder.expanduser() / "experiments"
    found = sorted(file for pattern in _EXAMPLES for file in source.rglob(pattern))
    examples = {destination / example.relative_to(source): example for example in found}
    new = [target for target in examples if overwrite or not os.path.lexists(target)]
    check_outputs(list(map(_stored, new)), map(_stored, found), overwrite=overwrite)
    sys.path.append(str(folder.expanduser().absolute()))  # where the user's modules lie
    schema, schema_file = experiment_schema(style or ()), destination / SCHEMA_FILE
    is_earlier_schema = _title_of(schema_file) == schema["title"]
    check_outputs([_stored(schema_file)], (), overwrite=overwrite or is_earlier_schema)
    for target, example in examples.items():
        if target in new:
            _write(target, example.read_bytes())
        else:
            say(f"kept  {target}")
    _write(schema_file, json.dumps(schema).encode() + b"\n")
    say(f"Next: raysr tune {shlex.quote(str(destination / 'gan.yml'))}")


def _title_of(schema_file: Path) -> object:
    try:
        return json.loads(schema_file.read_bytes())["title"]
    except (OSError, ValueError, KeyError, TypeError):  # it is missing, or is no schema
        return None


def _stored(path: Path) -> StoredPath:
    return StoredPath(str(path.absolute()))


def _write(target: Path, content: bytes) -> None:
    _stored(target).write(content)
    say(f"wrote {target}")
