"""`raysr sample`."""

from typing import Annotated

import typer

from raysr.cli.arguments import Overwrite, Trust, Weights
from raysr.cli.printing import say


def sample(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A weights file or a run folder.")],
    out: Annotated[
        str, typer.Argument(metavar="OUT", help="A .png file for one grid, or a folder for single images.")
    ],
    count: Annotated[int, typer.Option(min=1, max=10**7, help="How many images.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other images.")] = 0,
    only: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="Default: each class in turn.")
    ] = None,
    overwrite: Overwrite = False,
    weights: Weights = None,
    trust: Trust = None,
) -> None:
    """Generate images with a `generative` model, or one of your own that can."""
    from raysr.models.load import load_model, stored_path
    from raysr.models.sample import write_samples

    destination = stored_path(out)
    loaded = load_model(model, trust or (), detect=False, weights=weights)
    write_samples(loaded, destination, count=count, seed=seed, only=only, overwrite=overwrite)
    say(f"wrote {count:,} image{'s' if count > 1 else ''} to {destination}")
