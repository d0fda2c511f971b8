"""`raysr cache`."""

import re
from pathlib import Path

import typer

from raysr.cli.printing import say

commands = typer.Typer(no_args_is_help=True, help="List or clear this machine's cache of decoded images.")


def _computed_files() -> list[Path]:
    from raysr.metrics.cache import baselines_folder, features_folder

    files = [*baselines_folder().glob("*.json"), *features_folder().glob("*.safetensors")]
    # The cache can lie in a folder that holds the user's files too, and raysr names its own by a hash.
    return [file for file in files if re.fullmatch("[0-9a-f]{16,}", file.stem)]


@commands.command("list")
def show() -> None:
    """Show each entry and its size."""
    from raysr.data.images.cache import list_cache
    from raysr.storage.cache_budget import cache_limit, entries, shards_folder
    from raysr.storage.mirror import list_mirrors
    from raysr.storage.paths import cache_root

    computed = _computed_files()
    for entry in list_cache():
        held = f"{entry.stored:,} of " if entry.stored < entry.images else ""
        say(f"{entry.size / 1e6:10,.1f} MB  {held}{entry.images:,} images  {entry.label}")
    for source, size in list_mirrors():
        say(f"{size / 1e6:10,.1f} MB  a copy of {source}")
    if shards := entries(shards_folder()):
        print(f"{sum(each.size for each in shards) / 1e6:10,.1f} MB  {len(shards):,} files of shards")
    if computed:
        size = sum(file.stat().st_size for file in computed)
        print(f"{size / 1e6:10,.1f} MB  {len(computed):,} stored baselines and sets of features")
    used = sum(entry.size for entry in entries())
    say(f"Images take {used / 1e9:.2f} of {cache_limit() / 1e9:g} GB in {cache_root()}")


@commands.command()
def clear() -> None:
    """Delete every entry. Runs in progress go on, unless they read remote files at each step."""
    from raysr.data.images.cache import clear_cache
    from raysr.storage.cache_budget import clear_shards
    from raysr.storage.mirror import clear_mirrors

    freed = clear_cache() + clear_mirrors() + clear_shards()
    for file in _computed_files():
        freed += file.stat().st_size
        file.unlink()
    print(f"Freed {freed / 1e6:,.1f} MB")
