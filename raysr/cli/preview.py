"""`raysr preview`."""

from typing import Annotated

import typer

from raysr.cli.arguments import File, Overrides
from raysr.errors import InputError


def preview(
    file: File,
    overrides: Overrides = None,
    out: Annotated[str, typer.Option("--out", "-o", metavar="PNG", help="The sheet.")] = "preview.png",
    count: Annotated[int, typer.Option(min=1, max=256, help="How many samples.")] = 16,
) -> None:
    """Write a sheet of the first training samples, as the network will see them."""
    if not out.lower().endswith(".png"):
        raise InputError(f"the sheet is a PNG image, so give --out a name that ends in .png, not '{out}'")
    from raysr.data.images.codec import encode_png
    from raysr.experiment import load
    from raysr.inference.load import stored_path
    from raysr.launch.preview import preview_samples

    destination = stored_path(out)
    destination.write(encode_png(preview_samples(load(file, overrides or ()), count)))
    print(f"wrote {count} sample{'s' if count > 1 else ''} to {destination}")
