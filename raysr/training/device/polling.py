"""How the ranks learn that one of them is to stop or save, without all meeting after every step."""

import time

from raysr.training.device.world import World

POLL_SECONDS = 0.5
_MOST_STEPS = 100


class FlagPoll:
    """Shares flags among the ranks about twice a second, or after every step if steps take longer.

    Clocks differ, so each meeting also fixes how many steps pass before the next.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._steps, self._interval = 0, 1
        self._met_at = time.monotonic()

    def any_of_each(self, *flags: bool, now: bool = False) -> list[bool]:
        """Call it after each step. For each flag, whether any rank has it set; between meetings, False."""
        if self._world.size == 1:
            return list(flags)
        self._steps += 1
        if self._steps < self._interval and not now:
            return [False] * len(flags)
        pace = (time.monotonic() - self._met_at) / self._steps
        # It grows by doubling, since the host queues the first steps far faster than a GPU runs them.
        interval = min(int(POLL_SECONDS / max(pace, 1e-9)), 2 * self._interval, _MOST_STEPS)
        *found, shortest = self._world.largest(*flags, -max(1, interval))
        self._steps, self._interval, self._met_at = 0, -shortest, time.monotonic()
        return [bool(each) for each in found]
