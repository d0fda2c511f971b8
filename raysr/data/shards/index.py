"""The index of a folder of shards.

`shards.json` has a line for each shard and each class. What is known of each image lies in tables of
fixed-size rows, of which a run reads only those that it needs. So opening a set takes the same time and
memory whatever the number of its images.
"""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from raysr.data.images.shard_folder import INDEX_FILE
from raysr.errors import InputError
from raysr.records.formats import Format
from raysr.storage.paths import StoredPath

SHARD_INDEX = Format("index of shards")
TABLES_FOLDER = "index"
CHANNELS = (3, 1)
"""An image has a digest for each way to read it."""
REINDEX = "Restore it, or run `raysr data prepare` or `raysr data index` again."

# A file inside a shard. `header` is where its tar header starts, and `offset` where its content does.
MEMBER = np.dtype([("header", "<u8"), ("offset", "<u8"), ("size", "<u4"), ("crc", "<u4"), ("suffix", "S8")])
# `side` is the image's shorter one, as far as its LR partner covers it.
IMAGE_ROW = np.dtype(
    [("image", MEMBER), ("lr", MEMBER), ("shard", "<u4"), ("label", "<u4"), ("side", "<u4"), ("check", "<u4")]
)
DIGEST_ROW = np.dtype([("digest", "<u8"), ("image", "<u4"), ("check", "<u4")])

Table = Literal["images", "classes", "digests"]
"""The images in the order of the shards; the same by class; and a hash table of their pixels' digests."""
ROWS: dict[Table, np.dtype[np.void]] = {"images": IMAGE_ROW, "classes": IMAGE_ROW, "digests": DIGEST_ROW}


class Shard(BaseModel):
    name: str
    """Relative to the folder, with `.tar`."""
    size: int
    digest: str
    """Of its bytes, and of which of its files are used."""
    images: int
    per_block: int
    """How many of its images are fetched and decoded together."""
    pixels: int
    shortest_side: int
    tiles: int
    """How many of its images were cut from larger ones."""
    deep: bool
    """Whether any has 16 bits."""
    frames: int | None = None
    """Of each image, if they are clips: strips of so many frames, one below the other."""


class ShardIndex(BaseModel):
    """What `shards.json` holds."""

    format: int = SHARD_INDEX.version
    digest: str
    location: str | None = None
    """The folder of the shards, if it is not that of the index."""
    scale: int | None
    """By which the images exceed their LR partners, if they have any."""
    digest_pages: int
    digest_page_rows: int
    lowest_digests: dict[int, str]
    """Of the images with three channels, and with one: a random sample, in hexadecimal words."""
    sides: dict[int, int]
    """How many images have each shorter side."""
    classes: dict[str, int]
    """How many images each class has, in the order of the labels."""
    shards: list[Shard]

    @classmethod
    def read(cls, folder: StoredPath) -> "ShardIndex":
        file = folder / INDEX_FILE
        try:
            content = _Versioned.model_validate_json(text := file.read())
            SHARD_INDEX.check(content.model_dump(), file)
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise InputError(f"{file} is damaged ({error.errors()[0]['msg']}). {REINDEX}") from None

    def table_file(self, folder: StoredPath, table: Table) -> StoredPath:
        """Named by the digest, so that an index never reads the tables of another."""
        return folder / TABLES_FOLDER / f"{self.digest}.{table}"


class _Versioned(BaseModel):
    format: int | None = None


def row_checks(rows: np.ndarray, first: int = 0) -> np.ndarray:
    """What `check` must be in these rows of a table, of which the first has the number `first`."""
    words = rows.view("<u4").reshape(len(rows), -1)[:, :-1]
    # Odd weights, so that no change to a single word cancels out.
    weights = (2 * np.arange(words.shape[1], dtype=np.uint32) + 1) * np.uint32(0x9E3779B1)
    return words @ weights + np.arange(first + 1, first + len(rows) + 1).astype(np.uint32)


def short_digest(digest: str) -> int:
    """An image's digest as the index holds it."""
    return int(digest[:16], 16)
