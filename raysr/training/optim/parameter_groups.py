"""Some of an optimizer's parameters, chosen by name, with a rate of their own or steps at which they rest."""

import copy
import fnmatch
import math
from collections.abc import Mapping

from pydantic import Field
from torch import nn, optim

from raysr.config.fields import NonNegative
from raysr.config.gates import Gate
from raysr.errors import InputError


class ParameterGroup(Gate):
    """Some of an optimizer's parameters. At steps where the group is not active, they stay as they are."""

    match: str | list[str] = "*"
    """Patterns for their names in the network, such as `spynet.*`."""
    exclude: str | list[str] = Field(default=[])
    """Patterns for names to leave out of those."""
    lr_factor: NonNegative = 1.0
    """Multiplies the optimizer's `lr`. With 0 they are never trained."""

    def holds(self, name: str) -> bool:
        return _fits(name, self.match) and not _fits(name, self.exclude)


def _fits(name: str, patterns: str | list[str]) -> bool:
    listed = [patterns] if isinstance(patterns, str) else patterns
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in listed)


class GroupedParameters:
    """The groups of one module. A parameter in several gets all their factors, and rests if one does."""

    def __init__(self, groups: Mapping[str, ParameterGroup], module: nn.Module) -> None:
        named = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        self._members: list[tuple[ParameterGroup, set[nn.Parameter]]] = []
        for key, group in groups.items():
            members = {parameter for name, parameter in named.items() if group.holds(name)}
            # A misspelt `exclude` would quietly put what it was meant to spare into the group.
            if not members or (group.exclude and not any(_fits(name, group.exclude) for name in named)):
                starts = ", ".join(dict.fromkeys(name.partition(".")[0] for name in named))
                raise InputError(
                    f"the patterns of `parameter_groups.{key}` fit none of its parameters. One must fit "
                    f"the whole name, as `NAME.*` does. The names begin with: {starts:.400}."
                )
            self._members.append((group, members))

    def resting(self, step: int) -> set[nn.Parameter]:
        closed = (
            members for group, members in self._members if not (group.lr_factor and group.is_open(step))
        )
        return set().union(*closed)

    def _factor(self, parameter: nn.Parameter) -> float:
        factors = (group.lr_factor for group, members in self._members if parameter in members)
        return math.prod(factors) or 1.0  # what always rests needs no rate

    def split(self, optimizer: optim.Optimizer, rates: list[float]) -> list[float]:
        """Splits the optimizer's own groups, which have these rates, by factor. Gives the new groups' rates.

        It is done after building, since an optimizer may expect a plain list, or read meaning into its order.
        """
        groups, split_rates = [], []
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            factors = {parameter: self._factor(parameter) for parameter in group["params"]}
            if set(factors.values()) <= {1.0}:
                groups.append(group)
                split_rates.append(rate)
                continue
            settings = {key: value for key, value in group.items() if key != "params"}
            for factor in sorted(set(factors.values()), key=lambda factor: (factor != 1, factor)):
                members = [parameter for parameter in factors if factors[parameter] == factor]
                groups.append(copy.deepcopy(settings) | {"params": members, "lr": rate * factor})
                split_rates.append(rate * factor)
        optimizer.param_groups[:] = groups
        return split_rates
