"""Which file is meant, where a run's folder, a trial's folder or a file is given as weights."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, Self

from raysr.errors import InputError
from raysr.records.card import ModelCard
from raysr.records.folder import WEIGHTS_FILES, RunFolder, TrialFolder
from raysr.records.kept_starts import Origin
from raysr.records.reports import Role
from raysr.records.result import RunRecord
from raysr.records.stages import default_stage
from raysr.records.started import read_started
from raysr.storage.paths import StoredPath, near
from raysr.weights.files import read_card

log = logging.getLogger(__name__)

_starting: ContextVar[tuple[StoredPath, ...]] = ContextVar("starting", default=())


@contextmanager
def with_starts_of(*runs: StoredPath) -> Iterator[None]:
    """In the block, `WeightsRef.starting` gives the copies that these runs or stages keep."""
    token = _starting.set(runs)
    try:
        yield
    finally:
        _starting.reset(token)


class HeldStep(NamedTuple):
    """A step whose weights a trial still has."""

    step: int
    file: StoredPath
    """A weights file, or a checkpoint where there is none."""
    roles: tuple[Role, ...] = ()

    def __str__(self) -> str:
        return f"{self.step} ({', '.join(self.roles)})" if self.roles else str(self.step)


@dataclass(frozen=True)
class WeightsRef:
    """One weights file or checkpoint."""

    file: StoredPath
    trial: TrialFolder | None = None
    """The trial that it was chosen from. None where the file itself was named."""

    @classmethod
    def find(cls, place: StoredPath) -> Self:
        """The file itself, or the weights that a run or a trial gives by default."""
        if place.is_file():
            return cls(place)
        run = RunFolder(default_stage(place))
        if not run.has_record:
            trial = TrialFolder(run.path)
            return cls(trial.weights(_default_role(trial)), trial)
        try:
            record = RunRecord.read(run.path)
        except InputError as error:
            raise InputError(f"{error} To use its weights, name one of its trials' folders.") from None
        if record.best_trial is None or (file := record.best_weights(run.path)) is None:
            raise InputError(f"no trial in {run.path} has scored weights yet")
        return cls(file, run.trial(record.best_trial))

    @classmethod
    def starting(cls, place: StoredPath) -> Self:
        """What a `weights` key means: the run's copy of what it meant at first, or else as `find` has it."""
        for copies in (RunFolder(run).weights_copies(place) for run in _starting.get()):
            if origin := Origin.find(copies):
                file = copies / origin.file
                return cls(file, TrialFolder.holding(file) if origin.chosen else None)
        return cls.find(place)

    def choose(self, choice: str | None) -> Self:
        """The trial's `best` or `last` weights, those of a step, or with None these. It logs which."""
        if self.trial is None:
            if choice is None:
                return self
            raise InputError(
                f"--weights chooses among a run folder's files, and {self.file} is one file. Leave it out."
            )
        held = self.held_steps()
        files = {str(each.step): each.file for each in held}
        files |= {role: self.trial.weights(role) for role in WEIGHTS_FILES}
        file = self.file if choice is None else files.get(choice.lstrip("0") or "0")
        if file is None or not file.is_file():
            listing = f"It has the steps {', '.join(map(str, held))}." if held else "It has no weights."
            wanted = file.name if file else f"step {choice}"
            raise InputError(f"{near(self.trial.path)} has no {wanted}. {listing} Choose one with --weights.")
        taken = next(
            (each for each in held if file in (each.file, *map(self.trial.weights, each.roles))), None
        )
        last = next((each for each in held if "last" in each.roles), taken)
        later = f" `--weights last` gives step {last.step}." if last and last != taken and not choice else ""
        log.info("Using %s%s.%s", near(file), f", step {taken}" if taken else "", later)
        return type(self)(file, self.trial)

    def held_steps(self) -> list[HeldStep]:
        """Those of its trial, in order."""
        if (trial := self.trial) is None:
            return []
        files = {step: trial.checkpoint(step) for step in trial.checkpoint_steps()}
        files |= {step: trial.kept_weights(step) for step in trial.kept_steps()}
        roles: dict[int, tuple[Role, ...]] = {}
        for role in WEIGHTS_FILES:
            try:
                step = card_if_any(trial.weights(role)).step
            except InputError as error:  # the other steps are the way out
                log.warning("%s", error)
                continue
            if step is not None:
                files[step], roles[step] = trial.weights(role), (*roles.get(step, ()), role)
        return [HeldStep(step, files[step], roles.get(step, ())) for step in sorted(files)]

    def holding(self, network: str) -> StoredPath:
        """The file with the named network at this step. If the trial had none of that name, this file."""
        if self.trial is None:
            return self.file
        card = card_if_any(self.file)
        if card.step is None or card.prefix_of(network) is not None:
            return self.file
        partner = self.trial.partner(self.file)
        beside = card_if_any(partner)
        # A crash can leave the two files at different steps.
        if beside.step == card.step and beside.prefix_of(network) is not None:
            return partner
        if (checkpoint := self.trial.checkpoint(card.step)).is_file():
            return checkpoint
        started = read_started(self.trial.path)
        if started is None or network in started.parameters:
            raise InputError(
                f"{self.file} holds no '{network}', and {checkpoint}, which would, is gone. "
                "Name another checkpoint, or a weights file."
            )
        return self.file


def card_if_any(file: StoredPath) -> ModelCard:
    """An empty card where the file is missing or has none."""
    return (read_card(file) if file.is_file() else None) or ModelCard()


def last_card(trial: TrialFolder) -> ModelCard:
    """That of what a trial last saved. An empty one if it has saved nothing."""
    try:
        return card_if_any(trial.weights("last"))
    except InputError:  # a trial goes on from its checkpoint, and writes a damaged file anew
        return ModelCard()


def _default_role(trial: TrialFolder) -> Role:
    held = [role for role in WEIGHTS_FILES if trial.weights(role).is_file()]
    if not held:
        raise InputError(
            f"cannot open {trial.path}: it is not a weights file, a run folder or a trial's folder"
        )
    if "best" not in held:
        return "last"
    with suppress(InputError):  # naming a trial's folder is the way around a damaged record
        record = RunRecord.read(trial.run.path)
        for entry in record.trials:
            if entry.id == trial.path.name and entry.best:
                return record.shipped_role(entry)
    asked = last_card(trial).config.get("train", {}).get("ship", "auto")
    if asked != "auto":
        return "last" if asked == "last" else "best"
    with suppress(InputError):
        if started := read_started(trial.path):
            return started.auto_ship
    return "best"
