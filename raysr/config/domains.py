"""The values that a swept key takes: a range, or options that can hold ranges of their own."""

import copy
import itertools
import json
import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationError, model_validator

from raysr.config.fields import Number, Positive, Section, as_mistake
from raysr.config.reader import KeyPath, value_at
from raysr.errors import InputError
from raysr.redaction import redact_values

DOMAIN_KINDS = ("choice", "grid", "uniform", "loguniform", "randint")
_REDRAWN_SHARE, _NUDGE = 0.25, 0.15

Options = Annotated[list[Any], Field(min_length=1)]


class Domain(Section):
    """The values that one key takes in a sweep. Give exactly one of these."""

    reads_variables: ClassVar[bool] = False

    choice: Options | None = None
    """One of these, at random. An option can hold ranges of its own."""
    grid: Options | None = None
    """Each of these, combined with each value of every other grid. An option can hold ranges and grids."""
    uniform: tuple[Number, Number] | None = None
    """A number from `[low, high]`."""
    loguniform: tuple[Positive, Positive] | None = None
    """A number from `[low, high]`, uniform in its logarithm."""
    randint: tuple[int, int] | None = None
    """A whole number from `[low, high]`; as in Ray Tune, `high` itself is left out."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in DOMAIN_KINDS) != 1:
            raise InputError(f"give exactly one of {', '.join(DOMAIN_KINDS)}")
        bounds = self.uniform or self.loguniform or self.randint
        if bounds and bounds[0] >= bounds[1]:
            raise InputError(f"the first bound must be below the second, not {list(bounds)}")
        for index, option in enumerate(self.choice or self.grid or ()):
            key = ("choice" if self.choice else "grid", str(index))
            for path, inner in _ranges_in(option, key):
                if self.choice and inner.grid:
                    raise InputError(
                        "a `grid` inside a `choice` would run only in part. Make this a `choice` too, or "
                        "the outer one a `grid`.",
                        key=".".join(path),
                    )
        return self

    @cached_property
    def branches(self) -> list["Branch"]:
        """Each option, with an inner grid spread out into one option for each of its points."""
        return [branch for option in self.choice or self.grid or () for branch in _branches_of(option)]

    @property
    def grid_size(self) -> int:
        """How many branches a grid has, without making them, as it may be far too large."""
        sizes = ([inner.grid_size for _, inner in _ranges_in(option)] for option in self.grid or [None])
        return sum(map(math.prod, sizes))

    @property
    def is_conditional(self) -> bool:
        return any(branch.ranges for branch in self.branches)

    @property
    def is_drawn(self) -> bool:
        """Without making the branches, as a grid may be far too large."""
        return not self.grid or any(inner.is_drawn for each in self.grid for _, inner in _ranges_in(each))

    @property
    def is_continuous(self) -> bool:
        numbers = all(type(value) in (int, float) for value in self.choice or ())
        fractions = numbers and any(isinstance(value, float) for value in self.choice or ())
        return bool(self.uniform or self.loguniform or fractions)

    def draw(self, generator: random.Random) -> Any:
        # Only random() is promised to give the same numbers in every Python version.
        share = generator.random()
        if self.uniform:
            return self.uniform[0] + share * (self.uniform[1] - self.uniform[0])
        if self.loguniform:
            return self.loguniform[0] * (self.loguniform[1] / self.loguniform[0]) ** share
        if self.randint:
            return self.randint[0] + int(share * (self.randint[1] - self.randint[0]))
        return self.branches[int(share * len(self.branches))].draw(generator)

    def perturb(self, value: float, generator: random.Random) -> Any:
        """The next value under `pbt`: usually a small step from this one, sometimes a new draw."""
        if generator.random() < _REDRAWN_SHARE:
            return self.draw(generator)
        way = 1 if generator.random() < 0.5 else -1
        if self.choice:
            beyond = [option for option in self.choice if way * option > way * value]
            return min(beyond, key=lambda option: abs(option - value), default=value)
        low, high = self.extremes()
        moved = (
            value * (high / low) ** (way * _NUDGE) if self.loguniform else value + way * _NUDGE * (high - low)
        )
        return min(max(moved, low), high)

    def extremes(self) -> list[Any]:
        """Both ends of a range; or every option, at each end of each range that it holds."""
        if self.randint:
            return [self.randint[0], self.randint[1] - 1]
        return list(self.uniform or self.loguniform or ()) or [
            value for branch in self.branches for value in branch.varied(Domain.extremes)
        ]

    def examples(self) -> list[Any]:
        """The values that are validated before a sweep starts."""
        if self.branches:
            return [value for branch in self.branches for value in branch.varied(Domain.examples)]
        low, high = self.extremes()
        # A fraction too, which a key that takes whole numbers refuses.
        return [low, high] if self.randint else [low, high, low + (high - low) / 3.1416]

    def holds(self, value: Any) -> bool:
        if self.branches:
            return bool(self.branches_with(value))
        low, high = self.extremes()
        return type(value) in (int, float) and low <= value <= high and not (self.randint and value % 1)

    def branches_with(self, value: Any) -> list[int]:
        """The positions of the branches that can give this value."""
        plain, ranged = self._index
        return plain.get(signature(value), []) + [at for at in ranged if self.branches[at].holds(value)]

    @cached_property
    def _index(self) -> tuple[dict[str, list[int]], list[int]]:
        plain: dict[str, list[int]] = {}
        ranged: list[int] = []
        for position, branch in enumerate(self.branches):
            (ranged if branch.ranges else plain.setdefault(signature(branch.option), [])).append(position)
        return plain, ranged


@dataclass(frozen=True)
class Branch:
    """One option of a `choice` or a `grid`, and the ranges inside it by their paths."""

    option: Any
    ranges: dict[KeyPath, Domain]

    def filled(self, values: Mapping[KeyPath, Any]) -> Any:
        """The option with these values in place of its ranges."""
        option = self.option
        for path, value in values.items():
            option = _replaced(option, path, value)
        return option

    def draw(self, generator: random.Random) -> Any:
        return self.filled({path: inner.draw(generator) for path, inner in self.ranges.items()})

    def varied(self, values_of: Callable[[Domain], list[Any]]) -> list[Any]:
        """The option with one range at a time at each of its `values_of`, and the others at their first."""
        values = {path: values_of(inner) for path, inner in self.ranges.items()}
        first = {path: each[0] for path, each in values.items()}
        others = [first | {path: value} for path, each in values.items() for value in each[1:]]
        return [self.filled(each) for each in (first, *others)]

    def inner_values(self, value: Any) -> dict[KeyPath, Any]:
        """What a value has where this option has ranges."""
        return {path: value_at(value, path) for path in self.ranges}

    def holds(self, value: Any) -> bool:
        inner = self.inner_values(value)
        fits = all(domain.holds(inner[path]) for path, domain in self.ranges.items())
        return fits and signature(self.filled(inner)) == signature(value)


def signature(value: Any) -> str:
    """Equal for equal values, also once one of them has been through `result.json`."""
    return json.dumps(_normalised(redact_values(value)), default=repr)


def _normalised(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _normalised(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_normalised(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _ranges_in(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Domain]]:
    if isinstance(value, dict) and value and value.keys() <= set(DOMAIN_KINDS):
        try:
            yield path, Domain.model_validate(value)
        except ValidationError as error:
            mistake = as_mistake(error.errors()[0])
            raise InputError(mistake.message, key=".".join(filter(None, [*path, mistake.key]))) from None
    elif isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for name, each in items:
            yield from _ranges_in(each, (*path, str(name)))


def _branches_of(option: Any) -> Iterator[Branch]:
    whole = Branch(option, dict(_ranges_in(option)))
    grids = {path: inner.branches for path, inner in whole.ranges.items() if inner.grid}
    for point in itertools.product(*grids.values()):
        spread = whole.filled({path: branch.option for path, branch in zip(grids, point, strict=True)})
        yield Branch(spread, dict(_ranges_in(spread))) if grids else whole


def _replaced(container: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    changed, slot = copy.copy(container), int(path[0]) if isinstance(container, list) else path[0]
    changed[slot] = _replaced(container[slot], path[1:], value)
    return changed
