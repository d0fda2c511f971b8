"""Telling whether this process is getting on with its work."""

import itertools

_counter = itertools.count(1)
beats = 0


def beat() -> None:
    """Call this in any long loop, so that slow work is not taken for a stall."""
    global beats
    beats = next(_counter)
