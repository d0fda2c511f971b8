"""Whether a stage's sweep repeats that of the stage before, so that each trial has an earlier self."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from raysr.config.domains import Domain, signature
from raysr.config.search import TuneConfig


class SweptPoints(NamedTuple):
    """The keys of a file that say which trials its sweep has."""

    tune: TuneConfig | None
    seed: int

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + (self.tune.seeds if self.tune else 1))

    def lie_within(self, earlier: "SweptPoints") -> bool:
        """Whether these are the earlier sweep's points and seeds, or a part of its grid."""
        ours, theirs = self.tune, earlier.tune
        if ours is None or theirs is None or not (_has_points(ours) and _has_points(theirs)):
            return False
        if ours.space.keys() != theirs.space.keys() or (ours.seeds > 1) != (theirs.seeds > 1):
            return False
        if not {*self.seeds} <= {*earlier.seeds}:
            return False
        if ours.is_drawn or theirs.is_drawn:
            same = all(_spelled(ours.space[key]) == _spelled(theirs.space[key]) for key in ours.space)
            return same and ours.trials == theirs.trials
        return all(_options(ours.space[key]) <= _options(theirs.space[key]) for key in ours.space)

    def holds(self, params: Mapping[str, Any]) -> bool:
        """Whether a trial of a sweep that these `lie_within` is one of these."""
        assert self.tune is not None
        if self.tune.seeds > 1 and params["seed"] not in self.seeds:
            return False
        space = {} if self.tune.is_drawn else self.tune.space
        return all(domain.branches_with(params[key]) for key, domain in space.items())


def point_of(params: Mapping[str, Any]) -> str:
    """Equal for trials with the same values and seed, in whatever order the keys are swept."""
    return signature(sorted(params.items()))


def _has_points(tune: TuneConfig) -> bool:
    """A population's values change on the way, and a searcher of Ray's has a space of its own."""
    return bool(tune.space or tune.seeds > 1) and tune.scheduler.type != "pbt" and tune.search != "external"


def _spelled(domain: Domain) -> str:
    return signature(domain.model_dump())


def _options(domain: Domain) -> set[str]:
    return {signature(branch.option) for branch in domain.branches}
