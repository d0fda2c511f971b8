"""One image of the pile: where it is, what was measured, and what becomes of it."""

import hashlib
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from raysr.data.prepare.measures import Measures
from raysr.data.prepare.rules import KEPT
from raysr.errors import RunError
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience

T = TypeVar("T")
R = TypeVar("R")

_BATCH_FILES, _BATCH_BYTES, _FEWEST_BATCHES = 128, 64 * 2**20, 64
_REQUESTS_AT_ONCE = 16
RETRY_SECONDS = 60


class Entry(NamedTuple):
    """A file, a member of an archive or a frame of a video."""

    source: str
    """What the user knows it as, such as `/pile/old.zip/a.png`. It holds no credentials."""
    name: str
    """The path that it is to have in a set."""
    stamp: str
    """Changes whenever the file does."""
    file: StoredPath
    size: int
    offset: int | None = None
    """Where its bytes begin, if they are not the whole of `file`."""
    video: str = ""
    """Of a frame, the `source` of its video."""
    is_lr: bool = False
    """Whether it came through `--lr`."""
    group: int = 0
    """Only files of one group can be partners."""
    problem: str = ""

    @property
    def key(self) -> str:
        return short_hash(self.source, self.stamp)

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def extension(self) -> str:
        """With its dot."""
        return self.name[len(self.stem) :]

    def read(self) -> bytes:
        """Storage that is briefly away is waited for. What is wrong with the file itself is an OSError."""
        if self.file.local is not None:
            return self._read_once()
        return Patience(RETRY_SECONDS).retry(f"read {self.source}", self._read_once)

    def _read_once(self) -> bytes:
        if self.offset is None:
            return self.file.read()
        with self.file.open() as stream:
            stream.seek(self.offset)
            return stream.read(self.size)


class Original(NamedTuple):
    """An entry that has been measured."""

    entry: Entry
    checksum: int

    def read(self) -> bytes:
        try:
            content = self.entry.read()
        except OSError as error:
            raise RunError(f"cannot read {self.entry.source}: {error.strerror}. Run this again.") from error
        if zlib.crc32(content) != self.checksum:
            raise RunError(f"{self.entry.source} has changed since it was measured. Run this again.")
        return content


@dataclass(slots=True, eq=False)
class Item:
    entry: Entry
    measures: Measures = field(default_factory=Measures)
    fate: str = KEPT
    reason: str = ""
    twin: "Item | None" = None
    """The image that it is too like."""
    similarity: float | None = None
    lr: "Item | None" = None
    frames: "Sequence[Item]" = ()
    """Of the middle frame of a clip, all the clip's."""
    split: str = ""
    stem: str = ""
    """Its path in its set, without the extension."""
    output: str = ""
    """The file that holds it, from the output folder."""

    @property
    def is_kept(self) -> bool:
        return self.fate == KEPT

    @property
    def original(self) -> Original:
        return Original(self.entry, self.measures.checksum)

    def leave_out(self, fate: str, reason: str) -> None:
        self.fate, self.reason = fate, reason
        if self.lr is not None:
            self.lr.leave_out(fate, f"goes with {self.entry.source}")


def short_hash(*words: str) -> str:
    return hashlib.sha256("\0".join(words).encode(errors="surrogateescape")).hexdigest()[:24]


def in_batches(
    things: Sequence[T], size_of: Callable[[T], int], most_bytes: int = _BATCH_BYTES, most: int | None = None
) -> Iterator[list[T]]:
    """By default, large enough to be worth sending to a process, and small enough to keep all busy."""
    most = most or min(_BATCH_FILES, math.ceil(len(things) / _FEWEST_BATCHES))
    batch: list[T] = []
    total = 0
    for thing in things:
        if batch and (len(batch) == most or total + size_of(thing) > most_bytes):
            yield batch
            batch, total = [], 0
        batch.append(thing)
        total += size_of(thing)
    if batch:
        yield batch


def overlapped(function: Callable[[T], R], things: Sequence[T], *, only_if: bool = True) -> list[R]:
    """Several at a time, for a function that mostly waits for storage."""
    if not only_if:
        return [function(thing) for thing in things]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, things))
