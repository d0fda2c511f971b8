"""Tells a folder of shards from a folder of images."""

from contextlib import suppress

from raysr.errors import InputError
from raysr.storage.paths import StoredPath

INDEX_FILE = "shards.json"


def holds_shards(location: str) -> bool:
    with suppress(OSError):  # opening the folder says why it cannot be read
        return not location.lower().startswith("builtin:") and (StoredPath(location) / INDEX_FILE).is_file()
    return False


def refuse_shards(location: str) -> None:
    """For what needs every image at hand. Call it before a remote folder is copied."""
    if holds_shards(location):
        raise InputError(
            f"{StoredPath(location)} holds shards, which are only for `data.train`. Name a folder of images, "
            "such as the one that `raysr data prepare --val` writes."
        )
