"""Unpacks folders from a zip or tar archive without trusting its paths or sizes."""

import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from raysr.data.download.http import OnProgress
from raysr.errors import RunError

# Image files hardly compress, so an archive of them does not grow by more than this.
_MAX_GROWTH = 20


class _Member(NamedTuple):
    name: str
    size: int
    is_folder: bool
    is_file: bool
    open: Callable[[], IO[bytes] | Any]


def unpack(archive: Path, folders: Sequence[str], destination: Path, advance: OnProgress) -> None:
    """Write the plain files below `folders`, without their owners and modes. All is checked first."""
    try:
        with _members(archive) as members:
            files = _choose(members, folders, archive)
            done, total = 0, sum(file.size for file in files)
            if total > _MAX_GROWTH * archive.stat().st_size:
                raise RunError(f"{archive} would unpack to {total:,} bytes, too many for images of its size.")
            for file in files:
                path = destination / file.name
                path.parent.mkdir(parents=True, exist_ok=True)
                with file.open() as source, path.open("wb") as output:
                    shutil.copyfileobj(source, output)
                done += file.size
                advance(done, total)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise RunError(f"{archive} is not a readable zip or tar archive ({reason}).") from error


def _choose(members: list[_Member], folders: Sequence[str], archive: Path) -> list[_Member]:
    files, filled = [], set()
    for member in members:
        path = PurePosixPath(member.name)
        # `\` and `:` lead elsewhere on Windows.
        if path.is_absolute() or ".." in path.parts or "\\" in member.name or ":" in member.name:
            raise RunError(f"{archive} holds the path {member.name!r}, which leads out of its folder.")
        home = next((folder for folder in folders if path.is_relative_to(folder)), None)
        if home is None or member.is_folder:
            continue
        if not member.is_file:
            raise RunError(f"{archive} holds {member.name!r}, which is a link or a device, not a file.")
        files.append(member)
        filled.add(home)
    if missing := [folder for folder in folders if folder not in filled]:
        raise RunError(f"{archive} has no files in {', '.join(missing)}.")
    return files


@contextmanager
def _members(archive: Path) -> Iterator[list[_Member]]:
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            yield [
                _Member(
                    each.filename,
                    each.file_size,
                    each.is_dir(),
                    stat.S_IFMT(each.external_attr >> 16) in (0, stat.S_IFREG),
                    partial(zipped.open, each),
                )
                for each in zipped.infolist()
            ]
    else:
        with tarfile.open(archive) as tar:
            yield [
                _Member(each.name, each.size, each.isdir(), each.isfile(), partial(tar.extractfile, each))
                for each in tar
            ]
