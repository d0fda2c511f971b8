"""Keeps the cache, which holds copies of a user's images, from the machine's other users."""

import stat
from pathlib import Path

from raysr.errors import InputError
from raysr.storage.paths import cache_root

_FOLDERS = ("images", "remote", "shards", "locks", "baselines", "features")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def prepare_cache(folder: Path) -> None:
    """Creates one of the cache's folders, and closes all of them to other users.

    A root that exists keeps its mode, since RAYSR_CACHE may name a folder such as /tmp.
    """
    root = cache_root()
    try:
        for each in (root, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        make_private(*(root / name for name in _FOLDERS))
    except OSError as error:
        raise InputError(
            f"cannot write the cache {error.filename}: {error.strerror}. "
            "Set RAYSR_CACHE to a writable folder of your own."
        ) from error


def make_private(*paths: Path) -> None:
    """Takes all rights from the group and from others. A path that does not exist is passed over."""
    for path in paths:
        try:
            mode = path.stat().st_mode
            if mode & _OTHERS:  # chmod alters the change time, and the image cache takes that for a new file
                path.chmod(stat.S_IMODE(mode) & ~_OTHERS)
        except FileNotFoundError:
            continue
