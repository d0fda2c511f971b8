"""What becomes of the rates when a trial goes on from a checkpoint that was trained under another plan.

A rate that the user gives is that of the next step, and the schedule begins anew from there. Otherwise a
schedule keeps counting from where it began, and so a longer run stretches it.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from raysr.training.optim.scheduled import RatePlan, ScheduledOptimizer
from raysr.training.optim.schedules import Plateau, Wsd

LoggedRates = Callable[[], tuple[int, dict[str, float]]]
"""Gives the last step up to a checkpoint's at which rates were logged, and those by optimizer."""


@dataclass(frozen=True)
class RateRequest:
    """What the command says about the rates, beyond the file's values. Optimizers are named."""

    overridden: Collection[str] = ()
    """Those whose `lr` is an override."""
    swept: Collection[str] = ()
    scales: bool = False
    """Whether another `lr` only scales a schedule, as it does when `pbt` explores."""
    forks_scale: bool = False
    """Likewise for a fork that began under the first defaults, so that all its trials are alike."""


def saved_plans(state: dict[str, Any]) -> dict[str, RatePlan]:
    """By optimizer, the plans that a checkpoint holds."""
    updaters = state["components"]["updaters"].values()
    optimizers = {name: each for updater in updaters for name, each in updater["optimizers"].items()}
    return {name: RatePlan(**each["plan"]) for name, each in optimizers.items() if "plan" in each}


def has_cooled(state: dict[str, Any]) -> bool:
    """Whether a checkpoint is past the constant rate of a `wsd` schedule."""
    ends = (plan.constant_until for plan in saved_plans(state).values())
    return any(end and end < state["progress"]["step"] for end in ends)


def step_to_redo_from(optimizers: Sequence[ScheduledOptimizer], state: dict[str, Any]) -> int | None:
    """The last step at a constant rate, if the checkpoint has cooled since and the run is now longer."""
    plans, step = saved_plans(state), state["progress"]["step"]
    ends = (
        plan.constant_until
        for each in optimizers
        if (plan := plans.get(each.name)) and isinstance(each.schedule, Wsd) and each.steps > plan.steps
    )
    return min((end for end in ends if end and end < step), default=None)


def continue_schedules(
    optimizers: Sequence[ScheduledOptimizer],
    state: dict[str, Any],
    request: RateRequest,
    logged: LoggedRates,
    *,
    restart: bool | str,
    forked: bool,
) -> dict[str, str]:
    """Call it once the checkpoint is loaded. For each optimizer whose plan changed, it says what it did."""
    plans, step, remarks = saved_plans(state), state["progress"]["step"], {}
    for each in (each for each in optimizers if step < each.steps):
        before, now = plans.get(each.name), each.plan
        if before is None:  # only the history tells how this checkpoint was trained
            changed = moved = _differs_from_history(each, logged)
            new_rate = False
        else:
            new_rate = before.lr != now.lr
            changed = new_rate or (before.steps, before.schedule) != (now.steps, now.schedule)
            moved = changed and each.depends_on_length and before.steps != now.steps
        changed |= restart is True and not state.get("restart_schedule")
        given = new_rate or (changed and each.name in request.overridden)
        if forked:  # its file is a new one, and that file's `lr` is given
            given = (given or moved or each.name in request.swept) and not request.forks_scale
        else:
            given &= not request.scales
        anew = given if restart == "auto" else bool(restart) and (changed or forked)
        # A cool-down that was to begin before now would otherwise set in with a drop.
        cools_late = isinstance(each.schedule, Wsd) and before and step <= (before.constant_until or -1)
        reduced = step >= each.config.schedule.warmup and not each.is_at_full_rate(step + 1)
        if reduced and (anew or (changed and cools_late)):
            each.restart_schedule(step)
            remarks[each.name] = "Its schedule begins anew, over the steps that are left."
        elif reduced and changed and not request.scales:
            remarks[each.name] = (
                f"That is not its `lr` of {each.config.lr:.3g}, since its schedule counts from step "
                f"{now.origin + 1}. To go on at `lr`, add train.restart_schedule=true."
            )
        elif forked or (changed and not request.scales):
            remarks[each.name] = ""
    return remarks


def _differs_from_history(optimizer: ScheduledOptimizer, logged: LoggedRates) -> bool:
    step, rates = logged()
    if optimizer.name not in rates or isinstance(optimizer.schedule, Plateau):  # that may have fallen since
        return False
    return not math.isclose(rates[optimizer.name], optimizer.rate(step), rel_tol=1e-9)


def describe_rates(optimizer: ScheduledOptimizer, step: int) -> str:
    """The rates of the steps after this one: the first, the last, and a few between."""
    first, last, subject = step + 1, optimizer.steps, f"The rate of '{optimizer.name}' is"
    if isinstance(optimizer.schedule, Plateau) and first >= optimizer.config.schedule.warmup:
        return f"{subject} {optimizer.rate(first):.3g} from step {first}, until the loss stops falling."
    turns = (optimizer.config.schedule.warmup, optimizer.plan.constant_until or 0)
    steps = {first + (last - first) * part // 4 for part in range(5)}
    rates = {each: optimizer.rate(each) for each in sorted(steps | {t for t in turns if first < t < last})}
    if len(set(rates.values())) == 1 and optimizer.config.schedule.type == "constant":
        return f"{subject} {rates[first]:.3g} from step {first} to {last}."
    return f"{subject} {', '.join(f'{rate:.3g} at step {each}' for each, rate in rates.items())}."
