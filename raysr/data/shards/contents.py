"""Reads one shard from end to end, and describes its images for the index."""

import hashlib
import io
import itertools
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from raysr.data.images.codec import BadImageError, read_image, with_channels
from raysr.data.images.formats import EXTENSIONS
from raysr.data.images.pack import to_planes
from raysr.data.images.pair_names import fits_scale
from raysr.data.shards.index import CHANNELS, IMAGE_ROW, TABLES_FOLDER, Shard, short_digest
from raysr.errors import InputError
from raysr.storage.paths import StoredPath

LR_FIELD, CLASS_FIELD, TILE_FIELD = "lr", "class.txt", "tile.json"
CONTENTS_SUFFIX = ".npz"

_BLOCK_BYTES = 4 * 2**20
_MOST_PER_BLOCK = 64
_FEWEST_BLOCKS = 32
# WebDataset's rule: a sample's files share their name up to its first dot.
_KEY_AND_FIELD = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)")


class Fields(NamedTuple):
    """Which of a sample's files are used, by what follows the key. None finds the usual ones."""

    image: str | None = None
    lr: str | None = None
    label: str | None = None
    """A text file, or `json:NAME` for a value of a JSON file."""


@dataclass
class Contents:
    """What one shard holds. It is stored beside the tables, so that a shard is read only once."""

    shard: Shard
    rows: np.ndarray
    """An `IMAGE_ROW` for each image. `label` counts in this shard's `classes`."""
    digests: np.ndarray
    """Two for each image: of its pixels as RGB and as grey. A tile has those of the whole image."""
    classes: list[str]
    scales: list[int]
    """Of its pairs. 0 stands for images without a partner."""
    problems: dict[str, str]
    """Why samples were left out, by their keys."""
    stamp: str = ""
    """Of a shard that another program wrote: what tells that it is still as it was read."""

    def write(self, folder: StoredPath) -> None:
        about = {key: getattr(self, key) for key in ("classes", "scales", "problems", "stamp")}
        text = json.dumps(about | {"shard": self.shard.model_dump()})
        stored = io.BytesIO()
        np.savez(stored, rows=self.rows, digests=self.digests, about=np.frombuffer(text.encode(), np.uint8))
        contents_file(folder, self.shard.name).write(stored.getvalue())

    @classmethod
    def read(cls, folder: StoredPath, name: str) -> "Contents":
        with np.load(io.BytesIO(contents_file(folder, name).read())) as stored:
            about = json.loads(stored["about"].tobytes())
            return cls(Shard(**about.pop("shard")), stored["rows"], stored["digests"], **about)


def contents_file(folder: StoredPath, name: str) -> StoredPath:
    return folder / TABLES_FOLDER / f"{name}{CONTENTS_SUFFIX}"


def pixel_digests(pixels: np.ndarray) -> list[int]:
    """Those that an `ImageSet` gives these RGB pixels when it reads three channels, and one."""
    return [short_digest(to_planes(with_channels(pixels, channels)).digest.hex()) for channels in CHANNELS]


def pair_scale(image: np.ndarray, lr: np.ndarray, path: str) -> int:
    (height, width), (low, narrow) = image.shape[:2], lr.shape[:2]
    scale = max(1, min(height // low, width // narrow))
    if not fits_scale((height, width), (low, narrow), scale):
        raise BadImageError(path, f"is {width}x{height}, which is no multiple of its {narrow}x{low} partner")
    return scale


class _File(NamedTuple):
    member: tarfile.TarInfo
    content: bytes

    @property
    def pixels(self) -> np.ndarray:
        return read_image(self.member.name, content=self.content)

    @property
    def record(self) -> tuple[Any, ...]:
        """As a `MEMBER`."""
        member, suffix = self.member, Path(self.member.name).suffix.lower()
        return member.offset, member.offset_data, member.size, zlib.crc32(self.content), suffix.encode()[:8]


def read_contents(stream: IO[bytes], name: str, shown: str, fields: Fields) -> Contents:
    """Decodes every image of the shard `name`, which errors call `shown`."""
    rows, digests, scales, problems, unlabelled = [], [], set(), {}, []
    classes: dict[str, int] = {}
    pixels = decoded = tiles = 0
    deep = False
    lengths: set[int | None] = set()
    for key, files in _samples(stream, shown):
        try:
            image, lr = _image_files(files, fields, f"{shown}: {key}")
            label = _label(files, fields.label, key)
            large = image.pixels
            small = large if lr is None else lr.pixels
            whole, frames = _origin_of_tile(files)
            hr_frame, lr_frame = (each[: len(each) // (frames or 1)] for each in (large, small))
            scale = pair_scale(hr_frame, lr_frame, key)
        except BadImageError as error:
            problems[key] = error.reason
            continue
        number = 0 if label is None else classes.setdefault(label, len(classes))
        partner = (0, 0, 0, 0, b"") if lr is None else lr.record
        rows.append((image.record, partner, 0, number, scale * min(lr_frame.shape[:2]), 0))
        lengths.add(frames)
        digests.append(whole or pixel_digests(large))
        scales.add(0 if lr is None else scale)
        tiles += whole is not None
        pixels += large.shape[0] * large.shape[1]
        decoded += large.nbytes
        deep |= large.itemsize == 2 or small.itemsize == 2
        if label is None:
            unlabelled.append(key)
    if classes and unlabelled:
        raise InputError(f"{shown}: {unlabelled[0]} has no class, though other samples have one.")
    if len(lengths) > 1:
        raise InputError(f"{shown} mixes images and clips, or clips of several lengths. Pack them apart.")
    stream.seek(0)
    content = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
    table = np.array(rows, IMAGE_ROW)
    content.update(table.tobytes() + json.dumps(list(classes)).encode())
    size = stream.seek(0, io.SEEK_END)
    per_block = min(len(rows) * _BLOCK_BYTES // max(decoded, size), len(rows) // _FEWEST_BLOCKS)
    shard = Shard(
        name=name,
        size=size,
        digest=content.hexdigest()[:32],
        images=len(rows),
        per_block=max(1, min(per_block, _MOST_PER_BLOCK)),
        pixels=pixels,
        shortest_side=min(table["side"].tolist(), default=0),
        tiles=tiles,
        deep=deep,
        frames=next(iter(lengths), None),
    )
    hashes = np.array(digests, np.uint64).reshape(-1, 2)
    return Contents(shard, table, hashes, list(classes), sorted(scales), problems)


def _samples(stream: IO[bytes], shown: str) -> Iterator[tuple[str, dict[str, _File]]]:
    """Each key with its files by their fields, as the `webdataset` library groups them."""
    seen = set()
    for key, files in itertools.groupby(_files(stream, shown), lambda each: each[0]):
        if key in seen:  # or an image would lose its partner or its class
            raise InputError(f"{shown}: the files of {key} are not together. Pack it with `tar --sort=name`.")
        seen.add(key)
        yield key, {field: file for _, field, file in files}


def _files(stream: IO[bytes], shown: str) -> Iterator[tuple[str, str, _File]]:
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                parts = _KEY_AND_FIELD.fullmatch(member.name)
                if member.islnk() or member.issym():
                    raise InputError(f"{shown}: {member.name} is a link. Pack the files themselves.")
                if member.isfile() and parts and not re.match(r"__[^/]*__($|/)", member.name):
                    file = archive.extractfile(member)
                    assert file is not None
                    yield parts[1], parts[2].lower(), _File(member, file.read())
            # `tarfile` takes a damaged header, or a cut between two files, for the end.
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"no header at byte {archive.offset:,}")
    except tarfile.TarError as error:
        raise InputError(
            f"{shown} is truncated, damaged or compressed ({error}). Replace it with a whole, plain tar file."
        ) from error


def _image_files(files: dict[str, _File], fields: Fields, shown: str) -> tuple[_File, _File | None]:
    images = {field: file for field, file in files.items() if f".{field}".endswith(EXTENSIONS)}

    def named(wanted: str) -> list[str]:
        """`hr` names `hr.png` and `hr.jpg` alike."""
        return [field for field in images if wanted.lower() in (field, field.rpartition(".")[0])]

    small = named(fields.lr or LR_FIELD)
    large = named(fields.image) if fields.image else [field for field in images if field not in small]
    if len(large) > 1 or len(small) > 1:
        raise InputError(
            f"{shown} has several images: {', '.join(images)}. Choose one with --image, as in "
            f"`--image {large[0] if large else small[0]}`, and its LR partner, if it has one, with --lr."
        )
    for found, wanted in ((large, fields.image or "image"), (small, fields.lr)):
        if wanted and not found:
            raise BadImageError(shown, f"has no {wanted}, only {', '.join(files)}")
    return images[large[0]], images[small[0]] if small else None


def _origin_of_tile(files: dict[str, _File]) -> tuple[list[int] | None, int | None]:
    """The digests of the image that raysr cut this tile from, and its frames if it is a strip of a clip.

    Another program's `tile.json` says other things.
    """
    try:
        origin = json.loads(files[TILE_FIELD].content)
        return list(origin["digests"]), origin.get("frames")
    except (KeyError, ValueError, TypeError):
        return None, None


def _label(files: dict[str, _File], wanted: str | None, key: str) -> str | None:
    field, _, value = (wanted or (CLASS_FIELD if CLASS_FIELD in files else "cls")).partition(":")
    if (file := files.get(field.lower())) is None:
        if wanted:
            raise BadImageError(key, f"has no {field}, only {', '.join(files)}")
        return None
    if not value:
        return file.content.decode(errors="backslashreplace").strip()
    try:
        return str(json.loads(file.content)[value])
    except (ValueError, KeyError, TypeError):
        raise BadImageError(key, f"has no value '{value}' in its {field}") from None
