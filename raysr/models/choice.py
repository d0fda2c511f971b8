"""Which weights a command takes from a run folder: the run's own default, or those of `--weights`."""

import logging
from typing import NamedTuple

from raysr.errors import InputError
from raysr.records.formats import BEST_WEIGHTS, KEPT_WEIGHTS, LAST_WEIGHTS, checkpoint_name
from raysr.storage.paths import StoredPath, near
from raysr.training.checkpoint.files import checkpoint_steps
from raysr.weights.run_folders import find_trial, saved_step

log = logging.getLogger(__name__)

_ROLES = {"best": BEST_WEIGHTS, "last": LAST_WEIGHTS}


class HeldStep(NamedTuple):
    """A step whose weights a trial still has."""

    step: int
    file: StoredPath
    """A weights file, or a checkpoint where there is none."""
    roles: tuple[str, ...] = ()
    """`best`, `last`, both or neither."""

    def __str__(self) -> str:
        return f"{self.step} ({', '.join(self.roles)})" if self.roles else str(self.step)


def held_steps(trial: StoredPath) -> list[HeldStep]:
    """In order of step."""
    files = {step: trial / checkpoint_name(step) for step in checkpoint_steps(trial)}
    for name in (trial / "weights").names():
        if kept := KEPT_WEIGHTS.fullmatch(name):
            files[int(kept[1])] = trial / f"weights/{name}"
    roles: dict[int, tuple[str, ...]] = {}
    for role, name in _ROLES.items():
        try:
            step = saved_step(trial / name)
        except InputError as error:  # the other steps are the way out
            log.warning("%s", error)
            continue
        if step is not None:
            files[step], roles[step] = trial / name, (*roles.get(step, ()), role)
    return [HeldStep(step, files[step], roles.get(step, ())) for step in sorted(files)]


def choose_weights(folder: StoredPath, choice: str | None) -> StoredPath:
    """The file that `choice` (`best`, `last` or a step) names in a run's or a trial's folder. It is said."""
    trial, default = find_trial(folder)
    held = held_steps(trial)
    listing = f"It has the steps {', '.join(map(str, held))}." if held else "It has no weights."
    if choice is None or choice in _ROLES:
        file = default if choice is None else trial / _ROLES[choice]
        step = saved_step(file)
    else:
        file, step = next(
            ((each.file, each.step) for each in held if each.step == int(choice)), (trial, None)
        )
    if not file.is_file():
        wanted = f"step {choice}" if choice and choice not in _ROLES else file.name
        raise InputError(f"{near(trial)} has no {wanted}. {listing} Choose one with --weights.")
    taken = next((each for each in held if each.step == step), None)
    last = next((each.step for each in held if "last" in each.roles), step)
    later = f" `--weights last` gives step {last}." if choice is None and last != step else ""
    log.info("Using %s%s.%s", near(file), f", step {taken}" if taken else "", later)
    return file
