"""Running trials one at a time, which needs no Tune."""

from collections.abc import Callable
from typing import Any, Protocol

from raysr.launch.driver import Driver, Engine
from raysr.sweep import events as ev
from raysr.sweep.resources import Capacity


class Stopper(Protocol):
    """A scheduler that stops poor trials."""

    def stops(self, name: str, result: dict[str, Any]) -> bool: ...

    def recall_by_name(self, name: str, driver: Driver) -> int | None:
        """The step at which its stored scores would have stopped it, if any."""


def run_in_turn(
    driver: Driver,
    capacity: Capacity,
    workers: Engine,
    work: Callable[[], None],
    stopper: Stopper | None = None,
) -> None:
    """`workers` carries out the actions that concern them. `work` returns when their trial has ended."""
    sweep, offered = driver.sweep, list[str]()

    def perform(action: ev.Action) -> ev.Event | None:
        match action:
            case ev.AddTrial(trial):
                offered.append(trial)
            case ev.SendResult(trial, dict() as result):
                poor = stopper is not None and stopper.stops(trial, result)
                return ev.Release(trial) if poor or result.get("done") else ev.Advance(trial)
            case ev.SendResult(trial):  # it has failed
                return ev.Release(trial)
            case _:
                return workers(action)
        return None

    driver.engine = perform
    driver.send(ev.Start(capacity, early_stopping=stopper is not None))
    while True:
        driver.send(ev.TrialWanted())  # also after the last trial, or the sweep would go on taking requests
        if offered:
            trial = offered.pop()
            if stopper is not None and (step := stopper.recall_by_name(trial, driver)):
                driver.send(ev.StoppedEarlier(trial, step))
            driver.send(ev.Advance(trial))
            work()
        elif sweep.exhausted:
            return
