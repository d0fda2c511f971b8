"""`raysr embed`."""

from typing import Annotated

import typer

from raysr.cli.arguments import Trust
from raysr.errors import InputError


def embed(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A `metric` weights file or run folder.")],
    images: Annotated[str, typer.Argument(metavar="IN", help="An image, or a folder and its sub-folders.")],
    out: Annotated[str, typer.Argument(metavar="OUT", help="The .npz or .csv file to write.")],
    batch_size: Annotated[int, typer.Option(min=1, help="Images embedded at once.")] = 64,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Leave out unreadable images.")] = False,
    trust: Trust = None,
) -> None:
    """Write a unit vector for each image, with its name and class."""
    from raysr.config.fields import resolve_location
    from raysr.data.images.problems import rewording_skip_bad
    from raysr.inference.load import load_model, stored_path
    from raysr.storage.destinations import check_writable
    from raysr.styles.metric.data_config import InputFormat
    from raysr.styles.metric.embedding_files import FILE_FORMATS, embed_images
    from raysr.training.precision import strict_fp32

    target = stored_path(out)
    check_writable(target, suffixes=FILE_FORMATS)
    loaded = load_model(model, trust or ())
    if loaded.style != "metric":
        raise InputError(
            f"{loaded.file} is of the style {loaded.style}. Only `metric` models give embeddings."
        )
    shape = InputFormat.model_validate(loaded.description["input"])
    with rewording_skip_bad("add --skip-bad"), strict_fp32():
        embeddings, names = embed_images(
            loaded.module,
            shape,
            resolve_location(images),
            device=loaded.device,
            batch_size=batch_size,
            skip_bad=skip_bad,
        )
    target.write(FILE_FORMATS[target.suffix](embeddings, names))
    print(f"wrote {len(names):,} embedding(s) of {embeddings.shape[1]} numbers to {target}")
