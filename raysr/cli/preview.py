"""`raysr preview`."""

from typing import Annotated

import typer

from raysr.cli.arguments import File, Overrides


def preview(
    file: File,
    overrides: Overrides = None,
    out: Annotated[str, typer.Option("--out", "-o", metavar="PNG", help="The sheet.")] = "preview.png",
    count: Annotated[int, typer.Option(min=1, max=256, help="How many samples.")] = 16,
    stage: Annotated[str | None, typer.Option(help="Of a file with `stages`. Default: the first.")] = None,
) -> None:
    """Write a sheet of the first training samples, as the network will see them."""
    from raysr.data.images.codec import encode_png
    from raysr.experiment import load
    from raysr.inference.load import stored_path
    from raysr.launch.preview import choose_stage, preview_samples
    from raysr.storage.destinations import check_writable

    destination = stored_path(out)
    check_writable(destination, suffixes=[".png"])
    experiment = choose_stage(load(file, overrides or ()), stage)
    destination.write(encode_png(preview_samples(experiment, count)))
    print(f"wrote {count} sample{'s' if count > 1 else ''} to {destination}")
