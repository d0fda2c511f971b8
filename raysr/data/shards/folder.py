"""An indexed folder of shards, read in parts. Every byte that is read is checked."""

import io
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from raysr.data.shards.index import REINDEX, ROWS, ShardIndex, Table, row_checks, short_digest
from raysr.data.shards.indexing import list_files
from raysr.errors import InputError, RunError, TransientError, some_of
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience
from raysr.system.heartbeat import beat

T = TypeVar("T")

_READS_AT_ONCE = 32
_ROWS_AT_ONCE = 100_000


class DamagedShardError(Exception):
    """A shard or a table is not as it was indexed. Unlike an outage, waiting will not mend that."""


def patiently(what: str, read: Callable[[], T]) -> T:
    """Waits out an outage, and reports damage at once. After a longer outage, the trial is restarted."""
    try:
        return Patience().retry(f"read {what}", read)
    except DamagedShardError as error:
        raise RunError(str(error)) from None
    except RunError as error:
        raise TransientError(str(error)) from error


class ShardFolder:
    """Opening one reads `shards.json`, and checks that each of its shards is there at its size."""

    def __init__(self, location: str) -> None:
        self.path = StoredPath(location)
        self.index = ShardIndex.read(self.path)
        self._shards = StoredPath(self.index.location or location)
        self._found: dict[int, int | None] = {}
        self._check_shards()

    def __len__(self) -> int:
        return sum(shard.images for shard in self.index.shards)

    def _check_shards(self) -> None:
        files = list_files(self._shards)
        if missing := [shard.name for shard in self.index.shards if shard.name not in files]:
            raise InputError(f"{self._shards} lacks the shard(s) {some_of(missing)}. {REINDEX}")
        if changed := [shard.name for shard in self.index.shards if files[shard.name].size != shard.size]:
            raise InputError(
                f"in {self._shards}, the size of {some_of(changed)} is not what was indexed. {REINDEX}"
            )

    def shard_file(self, row: np.void) -> StoredPath:
        return self._shards / self.index.shards[row["shard"]].name

    def rows(self, table: Table, first: int, count: int) -> np.ndarray:
        dtype = ROWS[table]

        def is_whole(content: bytes) -> bool:
            rows = np.frombuffer(content, dtype)
            return bool((rows["check"] == row_checks(rows, first)).all())

        file = self.index.table_file(self.path, table)
        return np.frombuffer(_read(file, first * dtype.itemsize, count * dtype.itemsize, is_whole), dtype)

    def files(self, rows: np.ndarray, members: Sequence[str]) -> dict[str, list[bytes]]:
        """The encoded `image` or `lr` of these rows, which are neighbours in one shard. It is one request."""
        spans = {member: rows[member][["offset", "size", "crc"]].tolist() for member in members}
        every = [span for each in spans.values() for span in each]
        start, end = min(span[0] for span in every), max(offset + size for offset, size, _ in every)

        def part(content: bytes, offset: int, size: int) -> bytes:
            return content[offset - start : offset - start + size]

        def is_whole(content: bytes) -> bool:
            return all(zlib.crc32(part(content, offset, size)) == crc for offset, size, crc in every)

        content = _read(self.shard_file(rows[0]), start, end - start, is_whole)
        return {member: [part(content, *span[:2]) for span in each] for member, each in spans.items()}

    def name(self, table: Table, number: int) -> str:
        """An image's shard and its file in that, as `shard.tar:file.png`."""
        (row,) = self.rows(table, number, 1)
        start, end = int(row["image"]["header"]), int(row["image"]["offset"])
        header = _read(self.shard_file(row), start, end - start, lambda read: _member_name(read) is not None)
        return f"{self.index.shards[row['shard']].name}:{_member_name(header)}"

    def labels(self) -> np.ndarray:
        """Of every image, for which the whole table is read."""
        parts, count = [], len(self)
        for first in range(0, count, _ROWS_AT_ONCE):
            beat()
            rows = self.rows("images", first, min(_ROWS_AT_ONCE, count - first))
            parts.append(rows["label"].astype(np.int64))
        return np.concatenate(parts)

    def find(self, digests: Iterable[str]) -> dict[str, int]:
        """The number of each image that has one of these digests, or was cut from one that has."""
        short = {digest: short_digest(digest) for digest in digests if _is_digest(digest)}
        by_page = defaultdict(list)
        for digest in set(short.values()) - self._found.keys():
            by_page[digest % self.index.digest_pages].append(digest)

        def search(page: int) -> None:
            rows = self.rows("digests", page * self.index.digest_page_rows, self.index.digest_page_rows)
            images = dict(rows[["digest", "image"]].tolist())
            self._found |= {digest: images.get(digest) for digest in by_page[page]}
            beat()

        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            list(pool.map(search, by_page))
        return {digest: image for digest, key in short.items() if (image := self._found[key]) is not None}


def _is_digest(text: str) -> bool:
    """A user's dataset has its settings in place of a digest of pixels."""
    return len(text) >= 16 and not text.strip("0123456789abcdef")


def _member_name(header: bytes) -> str | None:
    try:
        with tarfile.open(fileobj=io.BytesIO(header), mode="r:") as archive:
            member = archive.next()
    except tarfile.TarError:
        return None
    return member.name if member else None


def _read(file: StoredPath, start: int, size: int, is_whole: Callable[[bytes], bool]) -> bytes:
    """A second try tells a fault on the way from one in the file."""
    for _ in range(2):
        try:
            content = file.read_range(start, size)
        except FileNotFoundError:
            raise DamagedShardError(f"{file} is missing. {REINDEX}") from None
        if len(content) == size and is_whole(content):
            return content
    raise DamagedShardError(
        f"{file} is damaged, or has changed since it was indexed: its bytes {start:,} to {start + size:,} "
        f"are not what they were. {REINDEX}"
    )
