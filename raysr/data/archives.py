"""The members of a zip or tar archive."""

import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
"""What reading a damaged archive raises."""


class Member(NamedTuple):
    name: str
    size: int
    is_folder: bool
    is_file: bool
    open: Callable[[], IO[bytes] | Any]
    offset: int | None = None
    """Where its bytes lie in the archive, if that is a tar file without compression."""

    @property
    def leads_out(self) -> bool:
        path = PurePosixPath(self.name)
        return path.is_absolute() or ".." in path.parts


def describe_damage(error: Exception) -> str:
    reason = str(error).partition("\n")[0].rstrip(":")
    return f"is not a readable zip or tar archive ({reason})"


@contextmanager
def open_members(archive: Path) -> Iterator[Iterator[Member]]:
    """In the archive's order. A tar file is read as they are taken, so damage can show only then."""
    with archive.open("rb") as file:
        is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")  # a tar file begins with a name, which can be PK01
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            yield (
                Member(
                    each.filename,
                    each.file_size,
                    each.is_dir(),
                    stat.S_IFMT(each.external_attr >> 16) in (0, stat.S_IFREG),
                    partial(zipped.open, each),
                )
                for each in zipped.infolist()
            )
    else:
        with tarfile.open(archive) as tar:
            plain = isinstance(tar.fileobj, io.BufferedReader)
            yield (
                Member(
                    each.name,
                    each.size,
                    each.isdir(),
                    each.isfile(),
                    partial(tar.extractfile, each),
                    each.offset_data if plain and not each.issparse() else None,
                )
                for each in tar
            )
