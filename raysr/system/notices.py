"""Notes for the user. Any module logs them, and the running command shows each one once."""

import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from raysr.redaction import printable, redact


class _Notices(logging.Handler):
    """A log handler that drops repeats, since every trial and rank would say the same things.

    Two notes are the same if their texts are, or if they were logged with the same `extra={"topic": ...}`.
    """

    def __init__(self, show: Callable[[str], None], said: dict[Hashable, str]) -> None:
        super().__init__(logging.INFO)
        self._show = show
        self.said = said

    def handle(self, record: logging.LogRecord) -> bool:
        # Without the handler's lock, which could deadlock with a lock that `show` takes.
        text = printable(redact(record.getMessage()))
        topic = getattr(record, "topic", text)
        if topic not in self.said:
            self.said[topic] = text
            self._show(text)
        return True


def notes_so_far() -> dict[Hashable, str]:
    """What the running command has said, by topic."""
    handlers = logging.getLogger("raysr").handlers
    return next((handler.said for handler in handlers if isinstance(handler, _Notices)), {})


@contextmanager
def forwarding_logs(show: Callable[[str], None], *, forget: bool = False) -> Iterator[None]:
    """Inside the block, what raysr's modules log goes to `show`, without credentials and without repeats.

    With `forget`, what is said inside can be said again afterwards.
    """
    logger = logging.getLogger("raysr")
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = (
        [_Notices(show, dict(notes_so_far()) if forget else notes_so_far())],
        False,
    )
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
