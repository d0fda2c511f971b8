"""torch's own schedulers as schedules.

One runs on a stand-in for the optimizer, and is replayed up to the step that is asked for. So it is a
function of the step like any other schedule, and has no state to save.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from pydantic import model_validator
from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LRScheduler

from raysr.config.fields import Count
from raysr.config.parts import Catalog, Factory, Part, named_parameters
from raysr.errors import InputError, under_key

SCHEDULED_KEYS = ("lr", "betas", "momentum", "weight_decay")
"""The settings of a parameter group that a scheduler can change."""

_NAMES = [name for name in lr_scheduler.__all__ if name != "LRScheduler"]
_VANISHED = 1e-6  # of the highest rate
_tried: set[str] = set()
_TAKES_A_FUNCTION = "takes a function. Name that as the `type` itself: it gives the factor of `lr` at a step."
_REFUSALS = {
    lr_scheduler.ReduceLROnPlateau: "needs a score after each of its steps. Use `type: plateau`, which "
    "applies the same rule to the training loss, with `factor`, `patience`, `threshold` and `eta_min`.",
    lr_scheduler.LambdaLR: _TAKES_A_FUNCTION,
    lr_scheduler.MultiplicativeLR: _TAKES_A_FUNCTION,
}


@dataclass(frozen=True)
class CatalogWithTorch(Catalog):
    """Also finds the classes of `torch.optim.lr_scheduler` by their bare names."""

    def names(self) -> list[str]:
        return [*self.entries, *(name for name in _NAMES if getattr(lr_scheduler, name) not in _REFUSALS)]

    def find(self, name: str) -> Factory:
        known = next((each for each in _NAMES if each.lower() == name.lower()), None)
        factory = getattr(lr_scheduler, known) if known else super().find(name)
        for refused, reason in _REFUSALS.items():
            # A subclass of LambdaLR that brings its own function is fine.
            inherits = refused is lr_scheduler.ReduceLROnPlateau and refused in getattr(
                factory, "__mro__", ()
            )
            if factory is refused or inherits:
                raise InputError(f"{refused.__name__} {reason}")
        return _COMBINATIONS.get(factory, factory)


def is_torch_scheduler(section: Part) -> bool:
    return section.is_a(LRScheduler) or "optimizer" in named_parameters(section.factory)


class InnerSchedulerConfig(Part):
    """One of the `schedulers` of `SequentialLR` or `ChainedScheduler`."""

    catalog: ClassVar[Catalog] = CatalogWithTorch(
        "scheduler", {}, frozenset({"optimizer", "total_steps", "steps_per_epoch"})
    )

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if not is_torch_scheduler(self):
            raise InputError("must be one of torch's schedulers, or take an `optimizer` as they do", "type")
        return self


def _create(section: Part, optimizer: Optimizer, length: int, steps_per_epoch: int) -> LRScheduler:
    """A scheduler that will be stepped `length` times."""
    in_epochs = "epochs" in section.arguments and section.is_a(lr_scheduler.OneCycleLR)
    supplied = {"total_steps": None if in_epochs else length, "steps_per_epoch": steps_per_epoch}
    scheduler = Part.build(section, optimizer=optimizer, **supplied)
    if not isinstance(scheduler, LRScheduler):
        raise InputError(f"'{section.type}' gives a {type(scheduler).__name__}, not a torch LRScheduler")
    if isinstance(scheduler, lr_scheduler.OneCycleLR) and scheduler.total_steps < length:
        raise InputError(
            f"the cycle ends after {scheduler.total_steps} steps, but {length} will be taken. "
            "Leave out `total_steps`, `epochs` and `steps_per_epoch`: the length is filled in."
        )
    return scheduler


def _create_all(
    sections: list[InnerSchedulerConfig], optimizer: Optimizer, lengths: list[int], steps_per_epoch: int
) -> list[LRScheduler]:
    schedulers = []
    for index, (section, length) in enumerate(zip(sections, lengths, strict=True)):
        with under_key(f"schedulers.{index}"):
            schedulers.append(_create(section, optimizer, length, steps_per_epoch))
    return schedulers


def _sequential(
    optimizer: Optimizer,
    schedulers: list[InnerSchedulerConfig],
    milestones: list[Count],
    total_steps: int,
    steps_per_epoch: int,
) -> LRScheduler:
    if len(milestones) != len(schedulers) - 1 or milestones != sorted(set(milestones)):
        raise InputError("needs rising steps, one for each of the `schedulers` but the first", "milestones")
    lengths = [max(1, end - start) for start, end in itertools.pairwise([0, *milestones, total_steps])]
    built = _create_all(schedulers, optimizer, lengths, steps_per_epoch)
    return lr_scheduler.SequentialLR(optimizer, built, milestones)


def _chained(
    optimizer: Optimizer, schedulers: list[InnerSchedulerConfig], total_steps: int, steps_per_epoch: int
) -> LRScheduler:
    lengths = [total_steps] * len(schedulers)
    return lr_scheduler.ChainedScheduler(_create_all(schedulers, optimizer, lengths, steps_per_epoch))


_COMBINATIONS: Mapping[Factory, Factory] = {
    lr_scheduler.SequentialLR: _sequential,
    lr_scheduler.ChainedScheduler: _chained,
}


class _StandIn(Optimizer):
    def step(self) -> None:  # type: ignore[override]
        return None


class TorchSchedule:
    """Gives each parameter group's settings at any step. The scheduler steps once in `every` steps."""

    def __init__(self, section: Part, every: int | None, total_steps: int, steps_per_epoch: float) -> None:
        self._section = section
        self._unit_is_stated = every is not None
        self._every = every = every or 1
        self._lengths = math.ceil(total_steps / every), math.ceil(steps_per_epoch / every)

    def start(self, groups: list[dict[str, Any]]) -> None:
        """`groups` has the settings of each parameter group, before any schedule."""
        self._initial = [{key: group[key] for key in SCHEDULED_KEYS if key in group} for group in groups]
        self._rewind()
        # A trial builds its optimizers several times, and a long run takes seconds to go through.
        if (key := repr((self._section, self._initial, self._lengths))) not in _tried:
            self._try_whole_run()
            _tried.add(key)

    def _try_whole_run(self) -> None:
        """So that a scheduler which fails at some step, or is meant for epochs, shows before step 1."""
        name, length = self._section.type, self._lengths[0]
        rates = [self.settings(0)[0]["lr"]]
        for elapsed in range(self._every, length * self._every, self._every):
            try:
                rates.append(self.settings(elapsed)[0]["lr"])
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise InputError(f"'{name}' would fail at step {elapsed + 1}: {error}") from error
        if not self._unit_is_stated and max(rates[length // 2 :]) < _VANISHED * max(rates):
            raise InputError(
                f"'{name}' leaves next to no learning rate for the second half of the run, since it is "
                "stepped after every training step. If it counts epochs, add `every: 1 epoch`. If that is "
                "meant, add `every: 1`."
            )

    def _rewind(self) -> None:
        groups = [{**group, "params": [torch.empty(0)]} for group in self._initial]
        self._optimizer = _StandIn(groups, self._initial[0].copy())
        self._scheduler = _create(self._section, self._optimizer, *self._lengths)
        self._optimizer.step()  # or torch warns of the order of the calls
        self._taken = 0

    def settings(self, elapsed: int) -> list[dict[str, Any]]:
        """After `elapsed` whole steps."""
        if elapsed // self._every < self._taken:
            self._rewind()
        while self._taken < elapsed // self._every:
            self._scheduler.step()
            self._taken += 1
        groups = zip(self._optimizer.param_groups, self._initial, strict=True)
        return [{key: group[key] for key in initial} for group, initial in groups]
