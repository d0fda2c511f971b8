"""The training loop's link to the driver, on any backend."""

import queue
from collections.abc import Callable

from raysr.records.reports import Report
from raysr.sweep.events import Event, Reported
from raysr.training.loop import Verdict


class TrialChannel:
    """Posts one trial's reports, and keeps the driver's verdicts until the loop asks for them."""

    def __init__(self, group: int, post: Callable[[Event], None], *, waits_for_verdicts: bool) -> None:
        self._group = group
        self._post = post
        self._waits = waits_for_verdicts
        self._verdicts: queue.SimpleQueue[Verdict] = queue.SimpleQueue()
        self._interrupted = False

    def send(self, report: Report, *, group_survives: bool = True) -> None:
        self._post(Reported(self._group, report, group_survives))

    def receive(self, verdict: Verdict) -> None:
        self._interrupted |= verdict == "interrupt"
        self._verdicts.put(verdict)

    def interrupted(self) -> bool:
        return self._interrupted

    def verdict(self) -> Verdict:
        return self._verdicts.get() if self._waits or self._verdicts.qsize() else "continue"
