"""The keys `after`, `before` and `every`, which limit a loss or an optimizer to some of the steps."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

from pydantic import ConfigDict, model_validator

from raysr.config.fields import Interval, Section, Start, in_epochs, sections_in
from raysr.config.parts import Part
from raysr.errors import InputError


class Gate(Section):
    """The steps at which something is active. By default, all of them."""

    after: Start = 0
    """Active from this step on, counting from 1. `2 epochs` is the first step of the third epoch."""
    before: Interval | None = None
    """Active up to and including this step."""
    every: Interval = 1
    """Active only at multiples of this step."""

    @model_validator(mode="after")
    def _check_ever_open(self) -> Self:
        if not in_epochs(self.after, self.before, self.every) and not self.is_open(self.first_step):
            raise InputError("with this `after`, `before` and `every` it is active at no step")
        return self

    @property
    def first_step(self) -> int:
        return _round_up(self.after, self.every)

    def spans(self, step: int) -> bool:
        """Whether the step lies between `after` and `before`, whatever `every` says."""
        return step >= self.after and (self.before is None or step <= self.before)

    def is_open(self, step: int) -> bool:
        return self.spans(step) and step % self.every == 0


class GatedPart(Part, Gate):
    """A part that can be limited to some of the steps."""

    model_config = ConfigDict(extra="allow")


def _round_up(step: int, multiple: int) -> int:
    return math.ceil(max(step, 1) / multiple) * multiple


def gates_in(value: Any) -> Iterator[tuple[str, Gate]]:
    """Every gate anywhere in a config, with its dotted key."""
    return ((key, section) for key, section in sections_in(value) if isinstance(section, Gate))


def busiest_steps(gates: Sequence[Gate], total: int) -> list[int]:
    """A few steps that together exercise every gate, each with as many gates open at once as possible."""
    period = math.lcm(*(gate.every for gate in gates))
    steps = set()
    for gate in gates:
        together = _round_up(gate.after, period)
        steps.add(together if together <= total and gate.is_open(together) else gate.first_step)
    return sorted(step for step in steps if step <= total) or [1]
