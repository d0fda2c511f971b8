"""Takes the images out of archives and videos, so that any process can read any of them at once.

They go end to end into a few large files in the output's `.prepare` folder, with an index that is written
last. The members of a tar file without compression are read where they lie.
"""

import json
import posixpath
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from raysr.data.archives import ARCHIVE_EXTENSIONS, DAMAGE, Member, describe_damage, open_members
from raysr.data.images.formats import readable_extensions
from raysr.data.images.listing import is_visible
from raysr.data.prepare.clips import frames_of_clips
from raysr.data.prepare.items import Entry, short_hash
from raysr.data.prepare.measures import VERSION
from raysr.data.prepare.sources import files_in
from raysr.data.prepare.workers import Workers
from raysr.data.video.formats import CLIP_EXTENSIONS, NEEDS_PYAV, has_pyav
from raysr.errors import InputError, RunError
from raysr.storage.mirror import fetched
from raysr.storage.paths import StoredPath

_PACK_BYTES = 64 * 2**20
_LARGEST_IMAGE = 2**30
_CANNOT_OPEN = (FileNotFoundError, PermissionError)
# An archive may grow by this factor and this much more, which is ample for BMP and TIFF files.
_MAX_GROWTH, _SPARE_BYTES = 100, 2**28


class _Content(NamedTuple):
    """A line of an index."""

    member: str
    """Its path in an archive. It is empty for a video, and for the archive itself."""
    frame: int | None = None
    pack: str | None = None
    """None for the container itself."""
    offset: int = 0
    size: int = 0
    problem: str = ""


class Taking(NamedTuple):
    """What is taken from a video: a frame, or a clip of so many `frames`, about every so many `seconds`."""

    seconds: float
    frames: int | None = None


def is_image(name: str) -> bool:
    return name.lower().endswith(readable_extensions())


def _is_video(name: str) -> bool:
    return name.lower().endswith(CLIP_EXTENSIONS) and not is_image(name)


def _archive_stem(name: str) -> str | None:
    return next((name[: -len(each)] for each in ARCHIVE_EXTENSIONS if name.lower().endswith(each)), None)


def open_containers(
    entries: Sequence[Entry], folder: StoredPath, taking: Taking, named: set[str], workers: Workers
) -> list[Entry]:
    """The entries, with each archive and video replaced by what it holds. Only new ones are read.

    `named` has the sources that the user named, as against those that were found in a folder.
    """
    # Only readable formats are unpacked, and installing a package can add one.
    keys = {
        entry: short_hash(
            entry.key, repr(taking if taking.frames else taking.seconds), str(VERSION), *readable_extensions()
        )
        for entry in entries
        if _archive_stem(entry.name) is not None or _is_video(entry.name)
    }
    present, wanted = files_in(folder), set(keys.values())
    for name in present:
        if name.partition(".")[0] not in wanted:
            (folder / name).delete()
    new = [(entry, key) for entry, key in keys.items() if f"{key}.json" not in present]
    workers.do(partial(_unpack, folder, taking), new, "Opening archives and videos")
    opened = []
    for entry in entries:
        if entry in keys:
            contents = [_Content(*each) for each in json.loads((folder / f"{keys[entry]}.json").read())]
            opened += _entries_of(entry, contents, folder, entry.source in named)
        else:
            opened.append(entry)
    return opened


def _entries_of(container: Entry, contents: list[_Content], folder: StoredPath, named: bool) -> list[Entry]:
    # An archive that was found stands for a folder of its name, and one that was named for a source.
    prefix = "" if named else f"{_archive_stem(container.name)}/"
    wrapper = _wrapper(
        [each.member for each in contents if is_image(each.member) or each.frame is not None], named
    )
    entries = []
    for number, each in enumerate(contents):
        source, name, video = container.source, container.name, ""
        if each.member:
            source, name = f"{source}/{each.member}", prefix + each.member.removeprefix(wrapper)
        if each.frame is not None:
            video, source = source, f"{source}#{each.frame}"
            name = f"{posixpath.splitext(name)[0]}_{each.frame:06d}.png"
        entries.append(
            container._replace(
                source=source,
                name=name,
                stamp=f"{container.stamp}:{number}",  # a tar file can hold a name twice
                file=container.file if each.pack is None else folder / each.pack,
                offset=each.offset,
                size=each.size,
                video=video,
                problem=each.problem,
            )
        )
    return entries


def _wrapper(members: list[str], named: bool) -> str:
    """The one folder that holds all of an archive, unless it can be a class beside those of other sources."""
    tops = {member.partition("/")[0] for member in members}
    if len(tops) != 1 or any(member.count("/") < (2 if named else 1) for member in members):
        return ""
    return f"{tops.pop()}/"


def _unpack(folder: StoredPath, taking: Taking, task: tuple[Entry, str]) -> None:
    container, key = task
    unpacker = _Unpacker(folder, key, taking)
    with fetched(container.file) as path:
        if _is_video(container.name):
            unpacker.add_video(path)
        else:
            unpacker.add_archive(path)
    unpacker.finish()


class _Unpacker:
    def __init__(self, folder: StoredPath, key: str, taking: Taking) -> None:
        self._folder, self._key, self._taking = folder, key, taking
        self._contents: list[_Content] = []
        self._pack, self._packs = bytearray(), 0

    def add_video(self, path: Path, member: str = "") -> None:
        if not has_pyav():
            raise InputError(f"cannot read {member or path.name}: {NEEDS_PYAV}")
        from raysr.data.prepare.frames import choose_frames

        (seconds, length), before = self._taking, len(self._contents)
        try:
            chosen = frames_of_clips(path, length, seconds) if length else choose_frames(path, seconds)
            for number, content in chosen:
                self._add(member, content, number)
            if length and len(self._contents) == before:
                raise InputError(f"has no {length} frames without a cut")
        except InputError as error:
            self._contents.append(_Content(member, problem=error.message))

    def add_archive(self, path: Path) -> None:
        """What comes before any damage is used."""
        try:
            room = _MAX_GROWTH * path.stat().st_size + _SPARE_BYTES
            with open_members(path) as members:
                for member in members:
                    if (room := room - member.size) < 0:
                        problem = f"unpacks to over {_MAX_GROWTH} times its size. Unpack it, if you trust it"
                        self._contents.append(_Content("", problem=problem))
                        break
                    self._add_member(member)
        except (*DAMAGE, OSError) as error:
            if isinstance(error, OSError) and error.errno and not isinstance(error, _CANNOT_OPEN):
                raise RunError(f"could not unpack {path}: {error.strerror}") from error
            self._contents.append(_Content("", problem=describe_damage(error)))

    def _add_member(self, member: Member) -> None:
        name = str(PurePosixPath(member.name))
        if member.is_folder or not (member.leads_out or is_visible(name)):
            return
        problem = ""
        if member.leads_out:
            problem = "has a path that leads out of the archive"
        elif not member.is_file:
            problem = "is a link or a device"
        elif is_image(name) and member.size > _LARGEST_IMAGE:
            problem = "is too large for an image"
        else:
            try:
                self._add_file(name, member)
            except RunError:
                raise
            except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:  # the last is for a password
                problem = f"cannot be unpacked ({error})"
        if problem:
            self._contents.append(_Content(name, problem=problem))

    def _add_file(self, name: str, member: Member) -> None:
        if _is_video(name):
            with member.open() as stream, tempfile.NamedTemporaryFile(suffix=Path(name).suffix) as copy:
                shutil.copyfileobj(stream, copy)
                copy.flush()
                self.add_video(Path(copy.name), name)
        elif not is_image(name):
            self._contents.append(_Content(name))
        elif member.offset is not None:
            self._contents.append(_Content(name, offset=member.offset, size=member.size))
        else:
            with member.open() as stream:
                self._add(name, stream.read())

    def _add(self, member: str, content: bytes, frame: int | None = None) -> None:
        self._contents.append(_Content(member, frame, self._pack_name, len(self._pack), len(content)))
        self._pack += content
        if len(self._pack) >= _PACK_BYTES:
            self._write_pack()

    @property
    def _pack_name(self) -> str:
        return f"{self._key}.{self._packs}.bin"

    def _write_pack(self) -> None:
        (self._folder / self._pack_name).write(bytes(self._pack))
        self._pack, self._packs = bytearray(), self._packs + 1

    def finish(self) -> None:
        self._write_pack()
        contents = self._contents or [_Content("", problem="holds no files")]
        (self._folder / f"{self._key}.json").write(json.dumps(contents).encode())
