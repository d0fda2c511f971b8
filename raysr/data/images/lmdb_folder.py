"""BasicSR's LMDB layout: `NAME.lmdb/data.mdb` holds encoded images, and `meta_info.txt` names them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from raysr.data.images.meta_info import read_meta_info
from raysr.errors import InputError

DATA_FILE = "data.mdb"
_NAMES_FILE = "meta_info.txt"

# LMDB allows a process one handle on a database, and none that crosses a fork. So each read opens its own.
_one_handle = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_one_handle.acquire, after_in_parent=_one_handle.release, after_in_child=_one_handle.release
    )


def is_database(folder: Path) -> bool:
    return folder.suffix.lower() == ".lmdb"


def database_names(folder: Path) -> list[str]:
    """The images' names. Without its extension a name is the key."""
    missing = [name for name in (DATA_FILE, _NAMES_FILE) if not (folder / name).is_file()]
    if missing:
        raise InputError(
            f"{folder} lacks {' and '.join(missing)}. A folder that ends in .lmdb is read as a database in "
            "BasicSR's layout. Copy it again, or rename it if it holds image files."
        )
    with _opened(folder):
        return list(dict.fromkeys(line.image for line in read_meta_info(folder / _NAMES_FILE)))


def read_record(folder: Path, key: str) -> bytes | None:
    with _opened(folder) as database, database.begin() as transaction:
        record: bytes | None = transaction.get(key.encode())
        return record


@contextmanager
def _opened(folder: Path) -> Iterator[Any]:
    try:
        import lmdb
    except ImportError:
        raise InputError(f'{folder} is an LMDB database, which needs: pip install "raysr[lmdb]"') from None
    try:
        # Without a lock file, so that read-only and network disks work.
        with _one_handle, lmdb.open(str(folder), readonly=True, lock=False, readahead=False) as database:
            # Reading a page beyond the end of the mapped file would kill the process.
            needed = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
            if (size := (folder / DATA_FILE).stat().st_size) < needed:
                raise InputError(f"{folder / DATA_FILE} has {size:,} of its {needed:,} bytes. Copy it again.")
            yield database
    except lmdb.Error as error:
        raise InputError(f"cannot read the database {folder} ({error}). Copy or make it again.") from error
