"""Lists the image files of a folder, an LMDB database or a built-in set."""

import importlib.util
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from raysr.data.images.formats import readable_extensions
from raysr.data.images.left_out import describe_left_out, note_left_out
from raysr.data.images.lmdb_folder import DATA_FILE, database_names, is_database
from raysr.data.images.shard_folder import refuse_shards
from raysr.errors import InputError, suggest
from raysr.storage.mirror import Wanted, local_copy
from raysr.storage.paths import StoredPath
from raysr.system.long_tasks import with_progress

log = logging.getLogger(__name__)

RAW_EXTENSIONS = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2", ".rwl"),
    *(".pef", ".srw", ".3fr", ".fff", ".iiq", ".erf", ".kdc", ".dcr", ".mos", ".mrw"),
)

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_SYSTEM_FILES = ("Thumbs.db", "desktop.ini")

# Files inside scikit-image's wheel. The two sets share no scene.
_BUILTIN = {
    "builtin:photos/train": (
        "astronaut.png",
        "brick.png",
        "camera.png",
        "coins.png",
        "grass.png",
        "gravel.png",
        "hubble_deep_field.jpg",
        "ihc.png",
        "motorcycle_left.png",
        "motorcycle_right.png",
        "rocket.jpg",
    ),
    "builtin:photos/val": ("chelsea.png", "coffee.png"),
}


class ImageFile(NamedTuple):
    """One image in a folder or a database."""

    folder: Path
    name: str
    """Relative to the folder, with `/` and the extension."""
    stamp: str
    """Its size and times, which change whenever the file does."""

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @property
    def stem(self) -> str:
        """The name without its extension."""
        return self.name.rpartition(".")[0]

    def is_untouched(self) -> bool:
        """Whether the file is still as it was listed."""
        return (
            stamp_of((self.folder / DATA_FILE if is_database(self.folder) else self.path).stat())
            == self.stamp
        )


class Listing(NamedTuple):
    """Images that share one entry of the cache."""

    label: str
    files: list[ImageFile]


class ImageFolder:
    """A folder, a database or a `builtin:` set. A remote one is copied to this machine.

    With `extensions`, a folder gives only such files. Those of `held_out` that lie inside it are left out.
    Of a remote folder, `only` chooses the files to fetch, and no others may be used.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        extensions: Sequence[str] | None = None,
        held_out: Iterable[str] = (),
        only: Wanted | None = None,
    ) -> None:
        self.location = location = os.fspath(location)
        self._builtin = location.lower().startswith("builtin:")
        self._extensions = extensions
        self._only = only if StoredPath(location).local is None else None
        self._left_out: set[str] = set()
        self._not_fetched: set[str] = set()
        if self._builtin:
            self.path, self.place = self.files[0].folder, location
        else:
            refuse_shards(location)
            whole = is_database(Path(StoredPath(location).name))
            self.path = Path(local_copy(location, None if whole else only or self._is_no_tar)).absolute()
            with _listing_errors(self.path):
                os.scandir(self.path).close()
            self.place = str(self.path.resolve())
        self.hold_out(subfolders(location, held_out))

    def _is_no_tar(self, name: str) -> bool:
        """Shards that lack their index could take hours to copy, and none would be read."""
        if is_tar := name.endswith(".tar"):
            self._not_fetched.add(name)
        return not is_tar

    @cached_property
    def files(self) -> list[ImageFile]:
        """Sorted by name. Empty only if none of a remote folder's files was chosen."""
        if self._builtin:
            return list_images(self.location)
        if is_database(self.path):
            names = sorted(database_names(self.path))
            stamp = stamp_of((self.path / DATA_FILE).stat())
            return [ImageFile(self.path, name, stamp) for name in names]
        if self._only and not any(walk_folder(self.path)):
            return []
        others = sorted(self._not_fetched)
        files, prefixes = list_images(self.path, others, extensions=self._extensions), tuple(self._left_out)
        kept = [file for file in files if not file.name.startswith(prefixes)]
        if not kept:
            raise InputError(
                f"{self.path} has no images outside {', '.join(sorted(self._left_out))}, which another key "
                "names. Give each a folder of its own."
            )
        note_left_out(self.path, [name for name in others if not name.startswith(prefixes)])
        return kept

    @property
    def listing(self) -> Listing:
        without = "".join(f", without {prefix}" for prefix in sorted(self._left_out))
        only = f", only {' '.join(self._extensions)}" if self._extensions else ""
        return Listing(self.place + without + only, self.files)

    def leave_out(self, prefixes: Iterable[str]) -> None:
        """Drops the files of these `subfolders`. Call it before `files` is read."""
        self._left_out.update(prefixes)

    def hold_out(self, prefixes: Sequence[str]) -> None:
        """Leaves out the subfolders of validation sets, and says so."""
        if prefixes:
            log.info(
                f"Not training on {', '.join(sorted(set(prefixes)))} of {self.path}, which is for validation."
            )
        self.leave_out(prefixes)

    def find(self, name: str) -> ImageFile | None:
        """Looks up one image without listing the folder. The name may be absolute or hold `..`."""
        if self._builtin or is_database(self.path):
            return self._by_stem.get(name.rpartition(".")[0])
        try:
            return ImageFile(self.path, name, stamp_of((self.path / name).stat()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"cannot look for {self.path / name}: {error.strerror}.") from error

    @cached_property
    def _by_stem(self) -> dict[str, ImageFile]:
        return {file.stem: file for file in self.files}


def subfolders(outer: str, locations: Iterable[str]) -> list[str]:
    """Those of `locations` that lie inside `outer`, as relative paths that end in `/`."""
    found = []
    for inner in locations:
        # As written, for links and remote folders; and resolved, for two ways to one folder.
        for spelling in (_without_options, _resolved):
            start, path = (spelling(each).rstrip("/") + "/" for each in (outer, inner))
            if path != start and path.startswith(start):
                found.append(path.removeprefix(start))
                break
    return found


def _resolved(location: str) -> str:
    return _without_options(location) if "://" in location else Path(os.path.realpath(location)).as_posix()


def _without_options(location: str) -> str:
    return location.partition("?")[0] if "://" in location else location


def list_images(
    location: str | os.PathLike[str],
    others: list[str] | None = None,
    *,
    extensions: Sequence[str] | None = None,
) -> list[ImageFile]:
    """The images in a folder and its subfolders, or of a `builtin:` set, sorted by name. Never empty.

    The names of the visible files that are not images are added to `others`, or else given in a note.
    """
    location = os.fspath(location)
    if location.lower().startswith("builtin:"):
        return _list_builtin(location.lower())
    refuse_shards(location)
    folder = Path(local_copy(location)).absolute()
    endings = tuple(each for each in readable_extensions() if not extensions or each[1:] in extensions)
    unread = [] if others is None else others
    files = []
    with _listing_errors(folder):
        for name, entry in with_progress(_walk(folder), f"Listing the images of {folder}"):
            if name.lower().endswith(endings):
                files.append(ImageFile(folder, name, _stamp_of_entry(entry)))
            else:
                unread.append(name)
    if not files:
        advice = f"It holds only:\n{describe_left_out(unread)}" if unread else "Check the path."
        if any(name.endswith(".tar") for name in unread):
            advice += "\nTo train on WebDataset shards, first run `raysr data index` on their folder."
        if (folder / DATA_FILE).is_file() and not is_database(folder):
            advice = "To have it read as an LMDB database, end its name in .lmdb."
        raise InputError(f"there are no images in {folder} or below it. {advice}")
    if others is None:
        note_left_out(folder, unread)
    return sorted(files, key=lambda file: file.name)


@contextmanager
def _listing_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"the folder {error.filename} does not exist.{_hint(folder)}") from error
    except NotADirectoryError as error:
        raise InputError(f"{folder} is not a folder. Name the folder that holds the images.") from error
    except OSError as error:
        raise InputError(f"cannot list {error.filename}: {error.strerror}.") from error


def walk_folder(folder: Path) -> Iterator[tuple[str, str]]:
    """The name and stamp of each visible file in a folder and below it, in any order."""
    with _listing_errors(folder):
        for name, entry in _walk(folder):
            yield name, _stamp_of_entry(entry)


def is_visible(name: str) -> bool:
    """Whether a path with `/` is neither hidden nor one of an operating system's own files."""
    *folders, file = parts = name.split("/")
    if any(part.startswith(".") for part in parts):
        return False
    return file not in _SYSTEM_FILES and not any(folder in _SYSTEM_FOLDERS for folder in folders)


def _walk(
    folder: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    real = folder.resolve()
    if real in ancestors:  # a link back to a parent
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".")]
    for entry in visible:
        if entry.is_dir():
            if entry.name not in _SYSTEM_FOLDERS:
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
        elif entry.name not in _SYSTEM_FILES:
            yield prefix + entry.name, entry


def _stamp_of_entry(entry: os.DirEntry[str]) -> str:
    # A broken link is listed, so that it is reported with the other unreadable files.
    return stamp_of(entry.stat(follow_symlinks=entry.is_file()))


def stamp_of(status: os.stat_result) -> str:
    # The change time catches what keeps the size and modification time: `cp -p`, `chmod`.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _hint(missing: Path) -> str:
    siblings = [path.name for path in missing.parent.glob("*/")]
    offer = suggest(missing.name, siblings)
    return f" {offer}" if offer.startswith("Did you mean") else " Check the path."


def _list_builtin(location: str) -> list[ImageFile]:
    if location not in _BUILTIN:
        raise InputError(f"'{location}' is not a built-in set of images. {suggest(location, _BUILTIN)}")
    package = importlib.util.find_spec("skimage")
    assert package is not None and package.origin is not None, "scikit-image is a dependency"
    folder = Path(package.origin).parent / "data"
    missing = [name for name in _BUILTIN[location] if not (folder / name).is_file()]
    if missing:
        raise InputError(f"{folder} lacks {', '.join(missing)}. Install scikit-image's wheel from PyPI.")
    return [ImageFile(folder, name, stamp_of((folder / name).stat())) for name in _BUILTIN[location]]
