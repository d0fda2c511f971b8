"""Opens shards for a section of the file, and refuses the keys that only plain folders can honour."""

from collections.abc import Sequence

from raysr.data.classes import WHOLE, folders_of
from raysr.data.images.shard_folder import holds_shards
from raysr.data.shards.images import ShardedImages
from raysr.errors import InputError
from raysr.storage.paths import StoredPath


def are_shards(locations: Sequence[str]) -> bool:
    sharded = {holds_shards(location): StoredPath(location) for location in locations}
    if len(sharded) > 1:
        raise InputError(
            f"{sharded[True]} holds shards, and {sharded[False]} does not. A set is all shards or all plain "
            "folders. `raysr data prepare --shards` makes shards of a folder."
        )
    return True in sharded


def refuse_folder_keys(**keys: object) -> None:
    for key, value in keys.items():
        if value is not None:
            raise InputError("is for plain folders, and this set is shards. Leave it out.", key=key)


def open_whole_images(
    location: str, split: str | None, *, channels: int, batch_size: int, **folder_keys: object
) -> ShardedImages | None:
    """For the styles of whole images with classes. None if the location, or its split, has no shards."""
    places = [location] if split in (None, WHOLE) else folders_of(location, split)[:1]
    if not are_shards(places):
        return None
    refuse_folder_keys(**folder_keys)
    images = ShardedImages(places, channels=channels, batch_size=batch_size)
    if tiles := sum(shard.tiles for shard in images.shards):
        raise InputError(
            f"{images.label} holds {tiles:,} tiles that were cut from larger images, and this style needs "
            "whole ones. Write the shards with `raysr data prepare --shards --tile 0`."
        )
    return images
