"""A folder of recorded bursts as a training or validation set, checked in full before it is used."""

import hashlib
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from raysr.data.images.cache import open_pack
from raysr.data.images.codec import BadImageError
from raysr.data.images.listing import stamp_of
from raysr.data.images.pack import Pack
from raysr.data.images.problems import Problem, report_problems
from raysr.data.sets import fingerprint
from raysr.data.source import Batch, sample_generator, shuffled_indices
from raysr.errors import InputError
from raysr.styles.burst.data.layouts import BurstLayout
from raysr.styles.burst.data.photos import BurstPair
from raysr.system.long_tasks import with_progress


class RecordedBursts:
    """A layout's bursts: a `BatchSource` of random crops, and a validation set of central ones."""

    def __init__(
        self,
        layout: BurstLayout,
        *,
        frames: int,
        scale: int,
        patch: int | None,
        skip_bad: bool,
        seed: int = 0,
    ) -> None:
        self.layout = layout
        self.aligned = layout.aligned
        self._frames = frames
        self._block = 2 * scale
        self._patch = patch
        self._seed = seed
        self._counts = {name: layout.frame_count(name) for name in layout.names()}
        if 0 < (most := max(self._counts.values())) < frames:
            raise InputError(
                f"no burst in {layout.root} has more than {most} frames, but {frames} are "
                "asked for. Lower `data.frames`, or `--frames` in `raysr eval`."
            )
        scan = _scan(layout, self._counts, scale)
        problems, self.names, self.digests = {}, [], []
        for row, (name, record) in enumerate(zip(self._counts, scan.records, strict=True)):
            if problem := scan.problems.get(row) or self._problem(name, record["height"], record["width"]):
                problems[layout.folder(name)] = problem
            else:
                self.names.append(name)
                self.digests.append(bytes(record["digest"]).hex())
        report_problems(problems, usable=len(self.names), skip_bad=skip_bad)
        self.fingerprint = fingerprint(repr((self.digests, patch, None)))
        self.by_digest = {
            digest: str(layout.folder(name)) for digest, name in zip(self.digests, self.names, strict=True)
        }

    @cached_property
    def named_digests(self) -> list[tuple[str, str]]:
        """Of all the files of each burst, where `digests` has only one plane of its first frame."""
        layout, counts = self.layout, {name: self._counts[name] for name in self.names}

        def hashes(row: int) -> np.ndarray:
            files = (
                file for file in layout.files(self.names[row], counts[self.names[row]]) if file.is_file()
            )
            joined = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)
            return np.frombuffer(joined, np.uint8).reshape(-1, 32, 1)

        pack = open_pack(
            f"{layout.root.resolve()} (hashes of recorded bursts)", _keys(layout, counts), hashes
        )
        return [(name, bytes(each["digest"]).hex()) for name, each in zip(counts, pack.records, strict=True)]

    def _problem(self, name: str, rows: int, columns: int) -> Problem | str | None:
        """Why a sound burst of this packed size cannot serve these settings."""
        if self._counts[name] < self._frames:
            return f"{self.layout.frame_file(name, self._counts[name])} is missing"
        height, width = rows * self._block, columns * self._block
        if self._patch and self._patch > min(height, width):
            reason = f"is {width}x{height} in HR pixels, less than the patch of {self._patch}"
            return Problem(reason, "Lower `patch`.")
        return None

    def __len__(self) -> int:
        return len(self.names)

    def load(self, index: int, device: torch.device) -> BurstPair:
        pair = self._crop(self.layout.read(self.names[index], range(self._frames)), (0.5, 0.5))
        return pair._replace(burst=pair.burst.to(device), hr=pair.hr.to(device))

    def batch(self, positions: range) -> Batch:
        pairs = []
        for position, index in zip(
            positions, shuffled_indices(self._seed, positions, len(self)), strict=True
        ):
            name, random = self.names[index], sample_generator(self._seed, position, "burst")
            corner = random.random(2).tolist()
            others = 1 + random.permutation(self._counts[name] - 1)[: self._frames - 1]
            pairs.append(self._crop(self.layout.read(name, [0, *others.tolist()]), corner))
        return {key: torch.stack([getattr(pair, key) for pair in pairs]) for key in ("burst", "hr")}

    def _crop(self, pair: BurstPair, corner: Sequence[float]) -> BurstPair:
        """`corner` says, from 0 to 1 along each axis, where the patch lies."""
        if self._patch is None:
            return pair
        size, block, side = pair.burst.shape[-2:], self._block, self._patch // self._block
        top, left = (int(share * (length - side + 1)) for share, length in zip(corner, size, strict=True))
        return pair._replace(
            burst=pair.burst[..., top : top + side, left : left + side],
            hr=pair.hr[:, top * block : (top + side) * block, left * block : (left + side) * block],
        )


def _scan(layout: BurstLayout, counts: dict[str, int], scale: int) -> Pack:
    """Each burst's size and hash, or its fault. The image cache keeps these until a file changes."""
    label = f"{layout.root.resolve()} (recorded bursts at scale {scale})"
    inspect = partial(_inspect, layout, list(counts.items()), scale)
    return open_pack(label, _keys(layout, counts), inspect)


def _keys(layout: BurstLayout, counts: dict[str, int]) -> list[str]:
    return [
        "\0".join(f"{file.relative_to(layout.root)}\0{_stamp(file)}" for file in layout.files(name, count))
        for name, count in with_progress(counts.items(), f"Listing the bursts of {layout.root}", len(counts))
    ]


def _stamp(file: Path) -> str:
    try:
        return stamp_of(file.stat())
    except OSError:
        return "missing"


def _inspect(layout: BurstLayout, bursts: list[tuple[str, int]], scale: int, row: int) -> np.ndarray:
    """Reads all of a burst, and gives the cache one plane of frame 0."""
    name, count = bursts[row]
    try:
        pair = layout.read(name, range(max(count, 1)))
    except InputError as error:
        raise BadImageError(layout.folder(name), error.message) from None
    (rows, columns), (height, width) = pair.burst.shape[-2:], pair.hr.shape[-2:]
    if (height, width) != (2 * rows * scale, 2 * columns * scale):
        raise BadImageError(
            layout.folder(name),
            f"its ground truth is {width}x{height} and its mosaics are {2 * columns}x{2 * rows}, "
            f"which is not the scale {scale}. Check `scale`.",
        )
    return (pair.burst[0, 1, ..., None].clamp(0, 1) * 65535).numpy().astype(np.uint16)
