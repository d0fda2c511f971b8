"""`raysr embed`."""

from itertools import chain
from typing import Annotated

import typer

from raysr.cli.arguments import Address, Overwrite, Trust, Weights
from raysr.cli.printing import say


def embed(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A weights file or a run folder.")],
    images: Annotated[str, typer.Argument(metavar="IN", help="An image, or a folder and its sub-folders.")],
    out: Annotated[str, typer.Argument(metavar="OUT", help="The .npz or .csv file to write.")],
    batch_size: Annotated[int, typer.Option(min=1, help="Images embedded at once.")] = 64,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Leave out unreadable images.")] = False,
    overwrite: Overwrite = False,
    weights: Weights = None,
    trust: Trust = None,
    address: Address = None,
) -> None:
    """Write a vector for each image, with its name and class."""
    from raysr.config.fields import resolve_location
    from raysr.data.images.problems import rewording_skip_bad
    from raysr.data.seeding import CPU
    from raysr.launch.mapping import open_cluster
    from raysr.models.embed import write_embeddings
    from raysr.models.input_files import input_files
    from raysr.models.load import load_model, stored_path
    from raysr.records.outputs import check_outputs

    loaded, source, target = (
        load_model(
            model, trust or (), detect=False, weights=weights, device=None if address is None else CPU
        ),
        resolve_location(images),
        stored_path(out),
    )
    check_outputs([target], chain([loaded.file], input_files([source])), overwrite=overwrite)
    with rewording_skip_bad("add --skip-bad"), open_cluster(address) as cluster:
        count, size = write_embeddings(
            loaded, source, target, batch_size=batch_size, skip_bad=skip_bad, cluster=cluster
        )
    say(f"wrote {count:,} embedding(s) of {size} numbers to {target}")
