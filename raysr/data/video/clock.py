"""A file's timestamps as one time that starts at 0 and runs on, also where the recorder's clock did not."""

import logging
from fractions import Fraction
from typing import NamedTuple

import av
from av.container import InputContainer

log = logging.getLogger(__name__)

# In seconds. The first two are those of the `ffmpeg` command.
_LONGEST_PAUSE, _LONGEST_STEP_BACK = 10, Fraction(1, 10)
_LONGEST_OVERLAP = 1
_LONGEST_LAG = 2
"""Of one track behind another in the file."""


class _Track(NamedTuple):
    """In seconds."""

    offset: Fraction
    start: Fraction
    end: Fraction
    """Both are of its last packet, once moved."""


class Clock:
    """Is given all packets in the file's order.

    The first track that meets a jump goes on from its own end. The others then move by as much, so that
    sound and picture stay together.
    """

    def __init__(self, container: InputContainer) -> None:
        self._name = container.name
        # Other containers store a pause on purpose, as that of a slide show.
        self._may_jump = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        self._offset = -Fraction(max(container.start_time or 0, 0), av.time_base)
        self._jumped_at = Fraction(0)
        self._tracks: dict[int, _Track] = {}

    @property
    def end(self) -> Fraction:
        """Of the sound and the pictures so far, in seconds."""
        return max((each.end for each in self._tracks.values()), default=Fraction(0))

    def moved(self, time: int, time_base: Fraction) -> int:
        return time + round(self._offset / time_base)

    def move(self, packet: av.Packet) -> None:
        time_base, offset = packet.time_base, self._offset
        assert time_base is not None
        index = packet.stream.index
        # At an edit, an MP4 goes back for packets that are decoded and not shown.
        if packet.dts is not None and packet.stream.type in ("video", "audio") and not packet.is_discard:
            stored = packet.dts * time_base
            offset = self._offset_at(stored, self._tracks.get(index))
            start = stored + offset
            self._tracks[index] = _Track(offset, start, start + (packet.duration or 1) * time_base)
        elif index in self._tracks:
            offset = self._tracks[index].offset
        ticks = round(offset / time_base)
        packet.pts, packet.dts = (None if each is None else each + ticks for each in (packet.pts, packet.dts))

    def _offset_at(self, stored: Fraction, track: _Track | None) -> Fraction:
        if track is None:
            return self._offset
        if self._follows(stored + track.offset, track, _LONGEST_STEP_BACK):
            # Where another track has stepped back alone, this one waits for it.
            left_behind = track.offset < self._offset and track.end > self._jumped_at + _LONGEST_LAG
            return self._offset if left_behind else track.offset
        if track.offset == self._offset or not self._follows(stored + self._offset, track, _LONGEST_OVERLAP):
            self._offset, self._jumped_at, self._may_jump = track.end - stored, track.end, True
            text = f"The clock of {self._name} jumps at {float(track.end):.2f} s. The parts are joined."
            log.warning(text, extra={"topic": ("clock", self._name)})
        return self._offset

    def _follows(self, time: Fraction, track: _Track, step_back: Fraction | int) -> bool:
        return time >= track.start - step_back and not (self._may_jump and time > self.end + _LONGEST_PAUSE)
