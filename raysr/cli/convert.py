"""`raysr convert`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from raysr.cli.arguments import Archs, Overrides, Overwrite
from raysr.cli.printing import say
from raysr.errors import InputError
from raysr.redaction import printable

# What an experiment cannot do without, with an example of each.
_NEEDED = {"generator": '{type: "my_package.archs:MyNet"}', "losses": "{pixel: l1}"}


def convert(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="An option file of BasicSR, a fork of it, or traiNNer-redux."),
    ],
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option("--out", "-o", metavar="OUT", help="The file to write. Default: print it.")
    ] = None,
    skip_unsupported: Annotated[
        bool,
        typer.Option(
            "--skip-unsupported",
            help="Leave out what cannot be carried over, though that changes the training.",
        ),
    ] = False,
    overwrite: Overwrite = False,
    archs: Archs = None,
) -> None:
    """Translate an option file into an experiment, or one for testing into a command. No data is needed."""
    from raysr.experiment.importers.reading import read_known_file
    from raysr.experiment.importers.translation import (
        is_for_testing,
        is_option_file,
        translate,
        translate_test,
    )
    from raysr.experiment.importers.writing import experiment_text
    from raysr.experiment.load import load_sweep
    from raysr.models.load import stored_path
    from raysr.records.outputs import check_outputs
    from raysr.storage.paths import near

    folder, source = Path.cwd(), Path(str(stored_path(file)))
    options = read_known_file(source, folder)
    if not is_option_file(options):
        raise InputError(
            f"{file} has no `network_g`, so it is no BasicSR option file, nor one of traiNNer-redux, "
            "and needs no converting"
        )
    destination = stored_path(out) if out else None
    if destination is not None:
        check_outputs([destination], map(stored_path, options.files), overwrite=overwrite)
    elif overwrite:
        raise InputError("--overwrite is for the file of --out. Name one, or leave it out.")
    if is_for_testing(options):
        if overrides:
            raise InputError(f"{file} is for testing and becomes a command, which takes no overrides")
        text, following = (
            translate_test(options, folder, archs=archs, skip_unsupported=skip_unsupported),
            "sh",
        )
    else:
        translated, notes = translate(options, folder, archs=archs, skip_unsupported=skip_unsupported)
        for key, example in _NEEDED.items():
            if not translated.values.get(key) and not any(each.startswith(key) for each in overrides or ()):
                raise InputError(f"nothing is left of `{key}`. Give it as an override: '{key}={example}'")
        experiment = load_sweep(translated, overrides or ())  # validates the translation
        text, following = experiment_text(experiment.document.values, file.name, notes), "raysr check"
    if destination is None:
        print(printable(text), end="")
    else:
        destination.write(text.encode())
        say(f"wrote {destination}\nNext: {following} {shlex.quote(near(destination))}")
