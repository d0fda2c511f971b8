"""A video's frames in any order. They are decoded once, into blocks of the cache that a node shares."""

import functools
import hashlib
import io
import itertools
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from raysr.data.images import cache
from raysr.data.images.codec import to_8_bits, with_channels
from raysr.data.images.pack import DamagedPackError, Pack, to_planes, write_pack
from raysr.data.images.resize import shrink_pixels
from raysr.data.video.formats import NEEDS_PYAV, has_pyav
from raysr.errors import InputError, RunError
from raysr.storage.cache_budget import cache_limit, fetch_and_hold, hold, locks_folder, room, shards_folder
from raysr.storage.private_cache import prepare_cache
from raysr.system.heartbeat import beat
from raysr.system.long_tasks import holding_lock, with_progress

log = logging.getLogger(__name__)

_FRAME = np.dtype([("digest", "V16"), ("seconds", "<f8"), ("is_cut", "?"), ("size", "<i4", 2)])
_BLOCK_BYTES, _FEWEST_PER_BLOCK, _MOST_PER_BLOCK = 4 * 2**20, 4, 32
_OPEN_BLOCKS = 4
_LONGEST_WAY_FROM_A_KEY_FRAME = 1000


class Video:
    """A sequence of read-only HWC frames in 8 bits. Opening one raises `InputError` if it is unreadable."""

    def __init__(self, path: Path, stamp: str, *, channels: int, shrink: int = 1) -> None:
        from raysr.data.video import cuts  # which imports OpenCV

        self.path, self._channels, self._shrink = path, channels, shrink
        self._identity = repr((cache.VERSION, cuts.VERSION, str(path.resolve()), stamp, channels, shrink))
        self._frames = self._open_index()
        self._per_block = _frames_per_block(*self.size_of(0))

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> np.ndarray:
        block, row = divmod(index, self._per_block)
        pixels = _open_block(self, block).pixels(row)
        assert pixels is not None
        return pixels

    def size_of(self, index: int) -> tuple[int, int]:
        """A frame's height and width. They can change only at a cut."""
        return tuple(self._frames["size"][index].tolist())

    @property
    def shots(self) -> list[range]:
        ends = [0, *np.flatnonzero(self._frames["is_cut"]).tolist(), len(self)]
        return [range(start, stop) for start, stop in itertools.pairwise(ends)]

    @property
    def digests(self) -> list[str]:
        """Of each frame before it is shrunk, as an `ImageSet` would have it."""
        return [digest.hex() for digest in self._frames["digest"].tolist()]

    def _file(self, part: object) -> Path:
        name = hashlib.sha256(f"{self._identity} {part}".encode(errors="surrogateescape")).hexdigest()
        return shards_folder() / f"{name[:32]}.{'npy' if part == 'index' else 'pack'}"

    def _open_index(self) -> np.ndarray:
        file = self._file("index")
        prepare_cache(locks_folder())
        with holding_lock(locks_folder() / f"video-{file.name[:2]}.lock", f"decoding {self.path}"):
            try:
                with hold(file) as stored:
                    return np.asarray(np.load(stored))
            except (FileNotFoundError, ValueError, EOFError):
                file.unlink(missing_ok=True)
            frames, content = self._decode_all(), io.BytesIO()
            np.save(content, frames)
            _store(file, content.getvalue())
            return frames

    def _decode_all(self) -> np.ndarray:
        """Finds the cuts, and stores as many blocks as the cache has room for."""
        from raysr.data.video.cuts import CutDetector

        detector, left = CutDetector(), room()
        records, block, numbers = [], [], itertools.count()
        for seconds, pixels in with_progress(self._read(), f"Decoding {self.path}"):
            size = [side // self._shrink for side in pixels.shape[:2]]
            records.append((to_planes(pixels).digest, seconds, detector.is_cut(pixels), size))
            if left > 0:
                block.append(self._shrunk(pixels))
                left -= block[-1].nbytes
            if len(block) == _frames_per_block(*records[0][-1]):
                _store(self._file(next(numbers)), _packed(block))
                block = []
        if not records:
            raise InputError("has no frames")
        if block and left > 0:
            _store(self._file(next(numbers)), _packed(block))
        return np.array(records, _FRAME)

    def _read(self, seconds: float = 0) -> Iterator[tuple[float, np.ndarray]]:
        """Each frame's time and pixels, from about `seconds` on."""
        if not has_pyav():
            raise RunError(f"cannot read {self.path}: {NEEDS_PYAV}")
        import av

        from raysr.data.video.reading import open_clip

        with open_clip(self.path) as clip:
            if seconds > 0 and clip.container is not None:
                try:
                    clip.container.seek((clip.container.start_time or 0) + round(seconds * av.time_base))
                except av.FFmpegError:  # a bare stream has no index
                    return
            for frame in clip.frames():
                beat()
                yield (
                    float(frame.start * clip.time_base),
                    with_channels(to_8_bits(frame.pixels[..., :3]), self._channels),
                )

    def _shrunk(self, pixels: np.ndarray) -> np.ndarray:
        return pixels if self._shrink == 1 else shrink_pixels(pixels, self._shrink)

    def load_block(self, number: int) -> Pack:
        file = self._file(number)
        try:
            return Pack(fetch_and_hold(file, lambda: self._decode_block(number)))
        except DamagedPackError:
            file.unlink(missing_ok=True)
            return Pack(self._decode_block(number))

    def _decode_block(self, number: int) -> bytes:
        """Seeking is not exact in every kind of file, so the frames are known by their hashes."""
        log.warning(
            "Frames of videos that the cache had no room for are decoded again, which is slow. Raise "
            f"RAYSR_CACHE_GB (now {cache_limit() / 1e9:g}), or train on shards from "
            "`raysr data prepare --frames N --shards`.",
            extra={"topic": ("videos beyond the cache",)},
        )
        first = number * self._per_block
        wanted = self._frames["digest"][first : first + self._per_block].tolist()
        # From a frame earlier, which a deinterlacer reads too.
        near = float(self._frames["seconds"][max(first - 2, 0)])
        for seconds, most in ((near, len(wanted) + _LONGEST_WAY_FROM_A_KEY_FRAME), (0, first + len(wanted))):
            found = {}
            with closing(self._read(seconds)) as frames:  # type: ignore[type-var]
                for _, pixels in itertools.islice(frames, most):
                    if (digest := to_planes(pixels).digest) in wanted:
                        found[digest] = self._shrunk(pixels)
                        if found.keys() >= set(wanted):
                            return _packed([found[each] for each in wanted])
        raise RunError(f"{self.path} changed during the run. Put it back as it was.")


@functools.lru_cache(maxsize=_OPEN_BLOCKS)
def _open_block(video: Video, number: int) -> Pack:
    """Only a few stay mapped, so a process's memory does not grow with the footage."""
    return video.load_block(number)


def are_unrelated(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether there would be a cut between two frames."""
    from raysr.data.video.cuts import CutDetector

    detector = CutDetector()
    detector.is_cut(first)
    return detector.is_cut(second)


def _frames_per_block(height: int, width: int) -> int:
    return min(max(_BLOCK_BYTES // max(3 * height * width, 1), _FEWEST_PER_BLOCK), _MOST_PER_BLOCK)


def _packed(frames: Sequence[np.ndarray]) -> bytes:
    content = io.BytesIO()
    write_pack(content, map(to_planes, frames), [""] * len(frames), sys.maxsize, {})
    return content.getvalue()


def _store(file: Path, content: bytes) -> None:
    """If there is room."""
    held = fetch_and_hold(file, lambda: content)
    if not isinstance(held, bytes):
        held.close()
