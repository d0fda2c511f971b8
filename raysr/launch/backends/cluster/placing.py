"""Worker groups that wait for their nodes."""

import threading
from collections.abc import Callable

from raysr.launch.backends.cluster.room import Request, shortage_of
from raysr.sweep.resources import Allocation
from raysr.sweep.waiting import Shortage

_FIRST_POLL_SECONDS = 0.01  # where there is room, Ray places a group in milliseconds
_LONGEST_POLL_SECONDS = 1.0


class Placer:
    """Asks for each group's nodes, and from a thread of its own calls `on_placed` when it has them."""

    def __init__(
        self, on_placed: Callable[[int, Request], None], on_error: Callable[[Exception], None]
    ) -> None:
        self._on_placed = on_placed
        self._on_error = on_error
        self._pending: dict[int, Request] = {}
        self._lock = threading.Lock()
        """Held during `on_placed`, so that a group is either pending or has been handed on."""
        self._woken = threading.Event()
        self._closed = False
        threading.Thread(target=self._watch, daemon=True).start()

    def ask(self, group: int, allocation: Allocation) -> None:
        with self._lock:
            self._pending[group] = Request(allocation)
        self._woken.set()

    def withdraw(self, group: int) -> bool:
        """Whether it was still pending."""
        with self._lock:
            request = self._pending.pop(group, None)
        if request is not None:
            request.withdraw()
        return request is not None

    def shortage(self) -> Shortage | None:
        with self._lock:
            pending = list(self._pending.values())
        return shortage_of(pending)

    def close(self) -> None:
        self._closed = True
        self._woken.set()
        for group in list(self._pending):
            self.withdraw(group)
        with self._lock:  # the thread must be through with Ray before that shuts down
            pass

    def _watch(self) -> None:
        pause = _FIRST_POLL_SECONDS
        try:
            while not self._closed:
                if self._woken.wait(pause if self._pending else None):
                    self._woken.clear()
                    pause = _FIRST_POLL_SECONDS
                else:
                    pause = min(2 * pause, _LONGEST_POLL_SECONDS)
                for group in list(self._pending):
                    with self._lock:
                        if group in self._pending and self._pending[group].is_placed():
                            self._on_placed(group, self._pending.pop(group))
        except Exception as error:
            self._on_error(error)
