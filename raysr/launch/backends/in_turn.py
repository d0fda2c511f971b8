"""Running trials one at a time, which needs no Tune."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from raysr.launch.driver import Driver, Engine
from raysr.sweep import events as ev
from raysr.sweep.resources import Capacity

if TYPE_CHECKING:
    from raysr.launch.backends.cluster.early_stopping import EarlyStopper


def run_in_turn(driver: Driver, capacity: Capacity, workers: Engine, work: Callable[[], None]) -> None:
    """`workers` carries out the actions that concern them. `work` returns when their trial has ended."""
    sweep, stopper, offered = driver.sweep, _stopper(driver), list[str]()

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
    while not sweep.exhausted:
        driver.send(ev.TrialWanted())
        if offered:
            trial = offered.pop()
            if stopper is not None and (step := stopper.recall_by_name(trial, driver)):
                driver.send(ev.StoppedEarlier(trial, step))
            driver.send(ev.Advance(trial))
            work()


def _stopper(driver: Driver) -> "EarlyStopper | None":
    """`asha` and `median` are Tune's own schedulers here too. They need no running Ray."""
    sweep = driver.sweep
    if sweep.tune.scheduler.type not in ("asha", "median"):
        return None
    from raysr.launch.backends.cluster.early_stopping import EarlyStopper

    stopper = EarlyStopper(sweep.tune.scheduler, sweep.experiment.config.objectives())
    stopper.recall_ended(driver)
    return stopper
