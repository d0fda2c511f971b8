"""`raysr data index`."""

from typing import Annotated

import typer

from raysr.cli.printing import say
from raysr.errors import InputError
from raysr.system.signals import exiting_on_interrupt


def index(
    shards: Annotated[
        str, typer.Argument(metavar="FOLDER", help="Holds .tar files, here or in remote storage.")
    ],
    match: Annotated[
        str | None, typer.Option(metavar="GLOB", help="Only the shards with such names, as in '*train*'.")
    ] = None,
    image: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="Which of a sample's images to use: hr for KEY.hr.png."),
    ] = None,
    lr: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="Which is its LR partner. Default: lr, if it is there."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD", help="A text file with its class, or json:NAME. Default: cls, if it is there."
        ),
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write the index here, and train on this folder.")
    ] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Leave out samples that cannot be read, with a warning.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier index.")] = False,
) -> None:
    """Index WebDataset shards for training. The shards are not changed. Run it again to continue."""
    from raysr.config.fields import resolve_location
    from raysr.data.images.shard_folder import INDEX_FILE
    from raysr.data.shards.contents import Fields
    from raysr.data.shards.indexing import index_shards
    from raysr.records.outputs import check_outputs
    from raysr.storage.paths import StoredPath, near

    if not shards.strip() or (to is not None and not to.strip()):
        raise InputError("a folder's name is empty. Write . for the current one.")
    source, folder = (StoredPath(resolve_location(each)) for each in (shards, to or shards))
    if source.local is not None and not source.local.is_dir():
        raise InputError(f"{source} is not a folder. Name the folder that holds the .tar files.")
    advice = " Only the shards that have changed are then read again."
    check_outputs([folder / INDEX_FILE], [], overwrite=overwrite, advice=advice)
    with exiting_on_interrupt():
        found = index_shards(source, folder, Fields(image, lr, label), match=match, skip_bad=skip_bad)
    images, size = (sum(getattr(shard, key) for shard in found.shards) for key in ("images", "size"))
    kind = f"pairs at scale {found.scale}" if found.scale else "images"
    classes = f" of {len(found.classes):,} classes" if found.classes else ""
    say(f"Indexed {images:,} {kind}{classes} in {len(found.shards):,} shard(s), {size / 1e6:,.1f} MB.")
    say(f"To train on them, name {near(folder)} in `data.train`.")
