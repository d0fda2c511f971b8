"""`raysr sample`."""

from typing import Annotated

import typer

from raysr.cli.arguments import Trust
from raysr.errors import InputError


def sample(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A weights file or a run folder.")],
    out: Annotated[
        str, typer.Argument(metavar="OUT", help="A .png file for one grid, or a folder for single images.")
    ],
    count: Annotated[int, typer.Option(min=1, help="How many images.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other images.")] = 0,
    only: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="Default: each class in turn.")
    ] = None,
    trust: Trust = None,
) -> None:
    """Draw images from a generative model."""
    from raysr.inference.load import load_model, stored_path
    from raysr.styles.generative.drawing import write_samples
    from raysr.styles.generative.sampler import Sampler

    loaded = load_model(model, trust or ())
    if loaded.style != "generative":
        raise InputError(
            f"{loaded.file} is a model of the {loaded.style} style, which does not draw from noise"
        )
    class_names = loaded.description["class_names"]
    sampler = Sampler(loaded.module, loaded.device, loaded.description["noise_size"], len(class_names))
    destination = stored_path(out)
    write_samples(sampler, class_names, destination, count=count, seed=seed, only=only)
    print(f"wrote {count:,} image{'s' if count > 1 else ''} to {destination}")
