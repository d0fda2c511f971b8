"""raysr's schedules. A file that names one from here makes its workers import this, which starts the clock.

A loss could tick too, but raysr takes some shortcuts only where every loss is its own.
"""

import weakref

from benchmarks.speed.clock import Clock
from raysr.training import loop
from raysr.training.optim.schedules import Cosine as cosine
from raysr.training.optim.schedules import Linear as linear

__all__ = ["cosine", "linear"]

_take_step, _clock, _clocked = loop.take_step, Clock(), weakref.WeakSet()


def _take_clocked_step(style, step, batches):
    _clock.tick(new_trial=style not in _clocked)  # one that goes on after a pause is built anew
    _clocked.add(style)
    _take_step(style, step, batches)


loop.take_step = _take_clocked_step
