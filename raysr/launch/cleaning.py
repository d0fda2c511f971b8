"""Freeing the space that a run needs only to go on training. Its weights and records stay."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from raysr.errors import InputError, RunError
from raysr.launch.opening.folder import has_learned
from raysr.launch.opening.starts import drop_copies
from raysr.records.card import ModelCard
from raysr.records.folder import TRIAL_ID, RunFolder, TrialFolder, parent_of
from raysr.records.kept_starts import Origin
from raysr.records.lock import is_locked, locked
from raysr.records.result import RunRecord
from raysr.records.settings import Settings
from raysr.records.stages import Run, is_run
from raysr.records.trial import TrialRecord
from raysr.storage.paths import StoredPath, near
from raysr.tracking.cleaning import TrackedCheckpoints, store_of
from raysr.training.checkpoint.files import read_checkpoint, weights_are_whole
from raysr.weights.files import read_card


@dataclass
class Cleaning:
    """What can be freed in one stage, or in a run without stages."""

    folder: StoredPath
    record: RunRecord
    trials: list[TrialRecord] = field(default_factory=list)
    """Those whose checkpoints go."""
    checkpoints: list[StoredPath] = field(default_factory=list)
    outputs: list[StoredPath] = field(default_factory=list)
    """The folders of `train.save_outputs`."""
    fork_copies: StoredPath | None = None
    """Its copy of the checkpoint that it was forked from, if that goes too."""
    kept: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By the reason, the trials that keep some checkpoints."""
    tracked: TrackedCheckpoints | None = None
    untracked: str | None = None
    """Why MLflow could not be asked."""

    def sizes(self) -> dict[str, tuple[int, int]]:
        """For each kind of file, their number and the bytes that they free."""
        links, remote = (self.tracked.local_files, self.tracked.remote_sizes) if self.tracked else ([], [])
        own = [file.local for file in self.checkpoints if file.local is not None]
        size = sum(file.size() for file in self.checkpoints if file.local is None)
        shared = {_identity(file) for file in own}
        linked = [file for file in links if _identity(file) in shared]
        copies = [file for file in links if _identity(file) not in shared]
        outputs = [each for folder in self.outputs for each in _sizes_in(folder)]
        found = {
            "checkpoints": (len(self.checkpoints), size + _freed_by([*own, *linked])),
            "MLflow's links to them": (len(linked), 0),
            "MLflow's copies of checkpoints": (len(copies) + len(remote), _freed_by(copies) + sum(remote)),
            "validation outputs": (len(outputs), sum(outputs)),
        }
        return {kind: each for kind, each in found.items() if each[0]}

    def carry_out(self) -> None:
        """The record goes first, so after a kill it names no file that is gone."""
        # One that has not ended keeps the names, by which the next command knows not to train it anew.
        if ended := [trial for trial in self.trials if trial.done and not trial.pruned]:
            gone = {str(file) for file in self.checkpoints}
            for trial in ended:
                files = {role: self.folder / name for role, name in trial.checkpoints.items()}
                spared = [role for role, file in files.items() if str(file) not in gone and file.is_file()]
                trial.pruned, trial.checkpoints = True, {role: trial.checkpoints[role] for role in spared}
            self.record.write(self.folder)
        if self.fork_copies is not None:
            drop_copies(self.fork_copies)
        for file in self.checkpoints:
            file.delete()
        for folder in self.outputs:
            folder.delete_folder()
        try:
            if self.tracked is not None:
                self.tracked.delete()
        except RunError as error:
            self.untracked = str(error)


def _identity(file: Path) -> tuple[int, int]:
    found = file.stat()
    return found.st_dev, found.st_ino


def _freed_by(files: list[Path]) -> int:
    """A file's space is free only once the last of its hard links is gone."""
    names: dict[tuple[int, int], list[os.stat_result]] = defaultdict(list)
    for file in files:
        names[_identity(file)].append(file.stat())
    return sum(each[0].st_size for each in names.values() if len(each) >= each[0].st_nlink)


def _sizes_in(folder: StoredPath) -> list[int]:
    if folder.local is None:
        return [file.size for file in folder.walk().values()]
    return [file.stat().st_size for file in folder.local.rglob("*") if file.is_file()]


@contextmanager
def cleanings_of(folder: StoredPath, *, unfinished: bool) -> Iterator[list[Cleaning]]:
    """One for each stage that has begun. The run is locked during the block, so that they stay true."""
    places = [run.folder_of(name) for run in [Run.read(folder)] for name in run.begun]
    whole = parent_of(folder) if RunFolder(parent_of(folder)).has_stages else folder
    held = {str(place): place for place in (whole, *places)}.values()
    if any(map(is_locked, held)):
        raise InputError(f"{near(whole)} is in use by a command. Wait for it to end, or stop it first.")
    with ExitStack() as locks:
        for place in held:
            locks.enter_context(locked(place, lambda: None))
        output = parent_of(whole)
        others = _unfinished_runs(output)
        yield [_plan(place, output, others, unfinished=unfinished) for place in places]


def _unfinished_runs(output: StoredPath) -> dict[str, str]:
    """By name, their settings as JSON, without the checkpoints and weights of which they have a copy."""
    found = {}
    for folder in filter(is_run, (output / name for name in output.names())):
        try:
            run = Run.read(folder)
        except InputError:  # `raysr status` shows it as damaged
            continue
        if run.status != "finished":
            found[folder.name] = "".join(_without_copied(run.folder_of(name)) for name in run.records)
    return found


def _without_copied(stage: StoredPath) -> str:
    settings, run = Settings.find(stage), RunFolder(stage)
    text = json.dumps([settings.resume_from, settings.values]) if settings else ""
    for origin in filter(None, map(Origin.find, (run.fork_copies, *run.all_weights_copies()))):
        text = text.replace(json.dumps(origin.named), "")
    return text


def _plan(folder: StoredPath, output: StoredPath, others: dict[str, str], *, unfinished: bool) -> Cleaning:
    record = RunRecord.read(folder)
    cleaning = Cleaning(folder, record)
    for trial in record.trials:
        files = RunFolder(folder).trial(trial.id)
        cleaning.outputs += map(files.validation_outputs, files.validated_steps())
        found = files.checkpoint_files()
        paths = [json.dumps(str(file)) for file in found]
        user = next((name for name, text in others.items() if any(path in text for path in paths)), None)
        why = f"{user} starts from one, and has not finished" if user else None
        if found and (why := why or _why_all_stay(trial, files, unfinished=unfinished)):
            cleaning.kept[why].append(trial.id)
            continue
        if needed := _needed_by_weights(record, trial, files):
            cleaning.kept["their weights files lack a part that only a checkpoint has"].append(trial.id)
        cleaning.trials.append(trial)
        cleaning.checkpoints += [file for file in found if file not in needed]
    # A sweep can still be given further trials, which start where the others did.
    if (
        record.kind == "single"
        and cleaning.trials
        and has_learned(record, folder)
        and Origin.find(copies := RunFolder(folder).fork_copies)
    ):
        cleaning.fork_copies = copies
        trials = (RunFolder(copies).trial(name) for name in copies.names() if TRIAL_ID.fullmatch(name))
        cleaning.checkpoints += [file for trial in trials for file in trial.checkpoint_files()]
    run_ids = [trial.mlflow_run_id for trial in cleaning.trials if trial.mlflow_run_id]
    try:
        if run_ids and (uri := store_of(record, folder, output)):
            cleaning.tracked = TrackedCheckpoints(uri, run_ids)
    except RunError as error:
        cleaning.untracked = str(error)
    return cleaning


def _why_all_stay(trial: TrialRecord, files: TrialFolder, *, unfinished: bool) -> str | None:
    if trial.pruned:
        return None
    if trial.stopped_by_user:
        return "they were stopped by hand, and `raysr trials add` can take them up again"
    if (not trial.done or trial.stopped_by) and not unfinished:
        return "they have steps left. --unfinished frees theirs too, and then they cannot go on"
    if not (
        trial.weights and all(weights_are_whole(files.run.path / each) for each in trial.weights.values())
    ):
        return "a weights file is missing or damaged, and only a checkpoint can restore it"
    return None


def _needed_by_weights(record: RunRecord, trial: TrialRecord, files: TrialFolder) -> list[StoredPath]:
    """Its weights' checkpoints, if they hold a style's own state or a discriminator's only copy."""
    needed = []
    for weights in (files.run.path / name for name in trial.weights.values()):
        card = read_card(weights) if weights_are_whole(weights) else None
        if card is None or card.step is None or not (file := files.checkpoint(card.step)).is_file():
            continue
        is_own_style, has_partner = ":" in record.style, weights_are_whole(files.partner(weights))
        if not is_own_style and (has_partner or not _has_discriminator(card)):
            continue
        state = read_checkpoint(file)
        others = {name for name in state["components"]["networks"] if "." not in name} - {
            *card.holds.values()
        }
        if (is_own_style and state["style_state"]) or (others and not has_partner):
            needed.append(file)
    return needed


def _has_discriminator(card: ModelCard) -> bool:
    """Where the card has no keys to tell by, it may have one."""
    return not card.config or any(value for key, value in card.config.items() if "discriminator" in key)
