"""With `--frames`, the pile becomes clips of one length. Each is judged and placed as its middle frame."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from raysr.data.images.codec import to_8_bits
from raysr.data.images.png import png_of
from raysr.data.pairs.clips.names import clip_and_number, unbroken_runs
from raysr.data.prepare.items import Item
from raysr.data.prepare.rules import IGNORED


def frames_of_clips(video: Path, length: int, seconds: float) -> Iterator[tuple[int, bytes]]:
    """Each frame's number and its PNG. No clip spans a cut, and their starts lie `seconds` apart."""
    from raysr.data.video.cuts import shots
    from raysr.data.video.reading import open_clip

    with open_clip(video) as opened:
        for shot in shots(enumerate(opened.frames()), lambda each: each[1].pixels):
            due = 0.0
            for number, first in shot:
                if (now := float(first.start * opened.time_base)) >= due:
                    due = now + seconds
                    frames = itertools.chain([(number, first)], itertools.islice(shot, length - 1))
                    clip = [(at, png_of(to_8_bits(frame.pixels[..., :3]))) for at, frame in frames]
                    yield from clip if len(clip) == length else ()


def gather_clips(items: Sequence[Item], length: int) -> list[Item]:
    """The middle frame of each clip, which gets its `frames`. Images that are in no clip are left out."""
    takes: dict[tuple[object, ...], dict[int, Item]] = defaultdict(dict)
    for item in (each for each in items if each.is_kept):
        entry, (name, number) = item.entry, clip_and_number(item.entry.name)
        size = item.measures.width, item.measures.height
        other = takes[entry.group, entry.is_lr, entry.video, name, size].setdefault(number, item)
        if other is not item:
            item.leave_out(IGNORED, f"has the same number in its clip as {other.entry.source}")
    middles = []
    for take in takes.values():
        whole = take[min(take)].entry
        for run in unbroken_runs(sorted(take)):
            for first in range(0, len(run), length):
                frames = [take[number] for number in run[first : first + length]]
                if len(frames) < length:
                    for item in frames:
                        item.leave_out(IGNORED, f"is in no run of {length} frames of one size")
                    continue
                middles.append(middle := frames[length // 2])
                middle.frames = frames
                # The split keeps a video together, and so it does a folder of frames.
                middle.entry = middle.entry._replace(video=whole.video or whole.source)
    return middles


def share_fates(middles: Sequence[Item]) -> None:
    for middle in middles:
        for item in middle.frames:
            if item is not middle:
                item.fate, item.split, item.output = middle.fate, middle.split, item.output or middle.output
                item.reason = middle.reason and f"goes with {middle.entry.source}"
