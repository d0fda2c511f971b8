"""The files behind the locations that a command reads. None of them may be one of its outputs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from raysr.config.fields import resolve_location
from raysr.data.class_lists import LIST_SUFFIXES, read_list
from raysr.data.images.formats import EXTENSIONS, readable_extensions
from raysr.data.images.left_out import describe_left_out, note_left_out
from raysr.data.images.listing import is_visible, list_images
from raysr.data.images.meta_info import read_meta_info
from raysr.errors import InputError
from raysr.records.folder import parent_of
from raysr.storage.mirror import local_copy
from raysr.storage.paths import StoredPath


def input_files(locations: Iterable[str]) -> Iterator[StoredPath]:
    """Each file, the images in each folder, and the images that each list names.

    What cannot be read is passed over, since the command reports it when it gets there.
    """
    places = [StoredPath(resolve_location(each)) for each in locations if not _is_builtin(each)]
    files = [place for place in places if place.is_file()]
    folders = [place for place in places if place not in files]
    yield from files
    for file in files:
        if file.suffix in LIST_SUFFIXES:
            # A list's names start from its own folder, or from one given beside it, such as `hr` or `root`.
            starts = [parent_of(file), *folders]
            yield from (joined(start, name) for name in _names_in_list(file) for start in starts)
    for folder in folders:
        yield from (joined(folder, name) for name in _images_in(folder))


def files_in(folder: StoredPath, also: tuple[str, ...] = ()) -> dict[str, StoredPath]:
    """A folder's images and the files that end in `also`, sorted by name. A remote one is only listed."""
    if folder.local is None:
        names = [name for name in folder.walk() if is_visible(name)]
        files = {name: folder / name for name in names if name.lower().endswith(readable_extensions() + also)}
        if not files:
            advice = (
                f"It holds only:\n{describe_left_out(names)}" if names else "Check the bucket and the prefix."
            )
            raise InputError(f"there are no images in {folder} or below it. {advice}")
    else:
        names = []
        try:
            files = {file.name: StoredPath(str(file.path)) for file in list_images(folder.local, names)}
        except InputError as error:
            # With a cause, listing failed. Without one, it found no image.
            if error.__cause__ or not any(name.lower().endswith(also) for name in names):
                raise
            files = {}
        files |= {name: joined(folder, name) for name in names if name.lower().endswith(also)}
    note_left_out(folder, sorted(set(names) - set(files)))
    return dict(sorted(files.items()))


def locations_in(values: Any) -> Iterator[str]:
    """The texts among a config's values that name a file or a folder, local or remote."""
    if isinstance(values, dict):
        yield from locations_in(list(values.values()))
    elif isinstance(values, list | tuple):
        for value in values:
            yield from locations_in(value)
    elif isinstance(values, str) and values.strip():
        with suppress(InputError, OSError, ValueError):  # it is some other text
            place = StoredPath(resolve_location(values))
            if not values.startswith(("http:", "https:")) and (place.is_file() or place.names()):
                yield values


def _is_builtin(location: str) -> bool:
    return location.lower().startswith("builtin:")


def _images_in(folder: StoredPath) -> list[str]:
    if folder.local is None:  # `list_images` would download it
        return [name for name in folder.walk() if name.lower().endswith(EXTENSIONS)]
    try:
        return [image.name for image in list_images(folder.local, others=[])]
    except InputError:
        return []


def _names_in_list(file: StoredPath) -> set[str]:
    names: set[str] = set()
    with suppress(InputError):
        names.update(row.path for row in read_list(file.root).rows)
    with suppress(InputError):
        for line in read_meta_info(Path(local_copy(file.root))):
            names.update(filter(None, (line.image, line.partner)))
    return names


def joined(folder: StoredPath, name: str) -> StoredPath:
    """Unlike `/`, it takes a name that is absolute or holds `..`, as a list's can."""
    if folder.local:
        return StoredPath(str(folder.local / name))
    return StoredPath(folder.root, tuple(name.split("/")))
