"""`raysr convert`."""

from pathlib import Path
from typing import Annotated

import typer

from raysr.cli.arguments import Overrides
from raysr.errors import InputError


def convert(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A BasicSR or Real-ESRGAN training file.")],
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option("--out", "-o", metavar="OUT", help="The file to write. Default: print it.")
    ] = None,
) -> None:
    """Translate a BasicSR option file into an experiment. The data need not be present."""
    from raysr.config import composition
    from raysr.experiment import load_sweep
    from raysr.importers.basicsr.translation import is_option_file, translate
    from raysr.importers.basicsr.writing import experiment_text
    from raysr.inference.load import stored_path
    from raysr.storage.destinations import check_writable, identity

    folder, source = Path.cwd(), Path(str(stored_path(file)))
    options = composition.read_file(source, folder)
    if not is_option_file(options):
        raise InputError(
            f"{file} has no `model_type`, so it is no BasicSR option file and needs no converting"
        )
    destination = stored_path(out) if out else None
    if destination is not None:
        check_writable(destination)
        if identity(destination) == identity(stored_path(file)):
            raise InputError(f"{out} is the option file itself. Give the experiment another name.")
    experiment = load_sweep(file, overrides or ())  # validates the translation, and logs its notes
    text = experiment_text(experiment.document.values, file.name, translate(options, folder)[1])
    if destination is None:
        print(text, end="")
    else:
        destination.write(text.encode())
        print(f"wrote {destination}\nNext: raysr check {out}")
