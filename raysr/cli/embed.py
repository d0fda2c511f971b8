"""`raysr embed`."""

import os
from pathlib import Path, PurePosixPath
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
    from raysr.styles.metric.data_config import InputFormat
    from raysr.styles.metric.embedding_files import FILE_FORMATS, embed_images
    from raysr.training.precision import strict_fp32

    target = stored_path(out)
    encode = FILE_FORMATS.get(PurePosixPath(target.name).suffix.lower())
    if encode is None:
        raise InputError(f"OUT must end in {' or '.join(FILE_FORMATS)}, which {target} does not")
    if target.local is not None:
        _check_writable(target.local)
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
    target.write(encode(embeddings, names))
    print(f"wrote {len(names):,} embedding(s) of {embeddings.shape[1]} numbers to {target}")


def _check_writable(file: Path) -> None:
    """Now, since the file is written only after every image has been embedded."""
    if file.is_dir():
        raise InputError(f"OUT must be a file, but {file} is a folder")
    existing = next(folder for folder in file.parents if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"cannot write {file}: {existing} is not a writable folder")
