"""Noticing that a trial's workers have stalled, and which of them is to blame."""

from raysr.system.heartbeat import Activity

_RANKS_NAMED = 4


class Watchdog:
    """Counts the seconds since any rank of one trial made progress."""

    def __init__(self, ranks: int, limit: float) -> None:
        self._limit = limit
        self._now = self._moved_at = 0.0
        self._heard: dict[int, tuple[float, Activity] | None] = dict.fromkeys(range(ranks))

    def reset(self) -> None:
        self._moved_at = self._now

    def hear(self, rank: int, activity: Activity) -> None:
        self._heard[rank] = self._now, activity
        if activity.moved:
            self.reset()

    def wait(self, seconds: float) -> str | None:
        """Let time pass. Once it is too much, say what has stalled."""
        self._now += seconds
        if self._now - self._moved_at <= self._limit:
            return None
        recent = self._now - self._limit / 2
        answers = {rank: heard[1] for rank, heard in self._heard.items() if heard and heard[0] >= recent}
        culprits = [f"rank {rank} does not answer" for rank in self._heard if rank not in answers]
        for waiting in (False, True):
            culprits = culprits or [
                f"rank {rank} is stuck at {each.place}"
                for rank, each in answers.items()
                if each.waiting == waiting
            ]
        named = ", ".join(culprits[:_RANKS_NAMED])
        return f"made no progress for {self._limit:g} s (resources.max_stall): {named}"
