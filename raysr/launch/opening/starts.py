"""Keeping, in a run's own folder, the files of other runs that its trials start from.

A run that goes on replaces its weights and deletes its checkpoints, and a trial may start days later.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.launch.opening.folder import has_learned
from raysr.records.folder import FIRST_TRIAL, RunFolder, TrialFolder
from raysr.records.kept_starts import Origin
from raysr.records.result import RunRecord
from raysr.records.stages import whole_run
from raysr.records.started import read_started
from raysr.redaction import MASK
from raysr.storage.paths import StoredPath, near
from raysr.sweep.plan import Plan
from raysr.tracking.local_store import link_or_copy
from raysr.training.checkpoint.files import read_checkpoint
from raysr.training.optim.continuing import saved_plans
from raysr.training.origins import starting_weights
from raysr.weights.reference import WeightsRef


def forget_unused_starts(folder: StoredPath) -> None:
    """Until a trial has saved, a run starts from what a path means today, if that is still there."""
    run = RunFolder(folder)
    kept = [
        (each, origin)
        for each in (run.fork_copies, *run.all_weights_copies())
        if (origin := Origin.find(each))
    ]
    if kept and not has_learned(RunRecord.find(folder), folder):
        for copies, origin in kept:
            if MASK in origin.named or _find(StoredPath(origin.named)):
                drop_copies(copies)


def drop_copies(copies: StoredPath) -> None:
    RunFolder.origin_of(copies).delete()  # first, so that after a kill it names no file that is gone
    copies.delete_folder()


def keep_starts(experiment: Experiment, remaining: Plan, resume_from: StoredPath | None) -> None:
    """Copy what the remaining trials start from. What is kept already stays as it is."""
    run = RunFolder(experiment.run_folder)
    if resume_from and not all(run.trial(name).checkpoint_steps() for name in remaining):
        _keep_checkpoint(run, resume_from)
    for place, networks in _starting_places(experiment, remaining).items():
        _keep_weights(run, place, networks)


def _starting_places(experiment: Experiment, plan: Plan) -> dict[StoredPath, set[str]]:
    """Each path that a `weights` key of a trial has, with the names of the networks that are sought there."""
    # Only these values can name weights, and a large sweep has few combinations of them.
    naming = {
        repr([(key, value) for key, value in params.items() if "weights" in f"{key} {value}"]): params
        for params in plan.values()
    }
    places: dict[StoredPath, set[str]] = defaultdict(set)
    for params in naming.values():
        with suppress(InputError):  # that trial fails by itself, and says why
            for place, network in starting_weights(experiment.for_trial(params).config).values():
                places[place].update([network] if network else [])
    return places


def _find(place: StoredPath) -> WeightsRef | None:
    """None where it is gone, or only the workers can read it. A trial that cannot read it says so."""
    try:
        found = WeightsRef.find(place)
        return found if found.file.is_file() else None
    except (InputError, RunError):
        return None


def _keep_checkpoint(run: RunFolder, file: StoredPath) -> None:
    origin = Origin.find(run.fork_copies)
    if (origin and origin.named == str(file)) or MASK in file.uri or not _find(file):
        return
    drop_copies(run.fork_copies)
    name = _copy(file, run.fork_copies)
    if trial := TrialFolder.holding(file):
        state = read_checkpoint(run.fork_copies / name)
        plans = saved_plans(state).values()
        # A longer `wsd` trial starts before the cool-down. Without plans, only the history has the rates.
        ends = {end for plan in plans if (end := plan.constant_until) and end < state["progress"]["step"]}
        _copy_present([*map(trial.checkpoint, ends)] if plans else trial.history_files(), run.fork_copies)
    Origin(named=str(file), file=name).write(run.fork_copies)


def _keep_weights(run: RunFolder, place: StoredPath, networks: Collection[str]) -> None:
    copies = run.weights_copies(place)
    # Its own earlier stages cannot change once it has begun, and a file outside any run is the user's.
    is_own = _address(place).startswith(f"{_address(whole_run(run.path))}/")
    if is_own or Origin.find(copies) or not (found := _find(place)):
        return
    trial = found.trial or TrialFolder.holding(found.file)
    if trial is None or not trial.run.has_record:
        return
    files = [trial.started] if found.trial else []
    started = read_started(trial.path) if found.trial else None
    for network in {*networks, *(started.parameters if started else ())}:
        with suppress(InputError):  # it is lost already, which only a trial that seeks it need be told
            files.append(found.holding(network))
    if any(file.suffix == ".pt" for file in (found.file, *files)):
        files.append(trial.weights("last"))  # a checkpoint without a card of its own takes that one's
    drop_copies(copies)
    name = _copy(found.file, copies)
    _copy_present({*files} - {found.file}, copies)
    Origin(named=str(place), file=name, chosen=found.trial is not None).write(copies)


def _copy_present(files: Iterable[StoredPath], copies: StoredPath) -> None:
    for file in files:
        if file.is_file():
            _copy(file, copies)


def _copy(file: StoredPath, copies: StoredPath) -> str:
    """Gives the copy's name, which is the file's in its own run."""
    trial = TrialFolder.holding(file)
    name = _address(file).rpartition(f"/{trial.path.name}/")[2] if trial else file.name
    name = f"{trial.path.name if trial else FIRST_TRIAL}/{name}"
    target = copies / name
    try:
        if file.local and target.local:  # a run replaces its files, and never writes into one
            link_or_copy(file.local, target.local)
        else:
            target.write(file.read())
    except OSError as error:
        raise RunError(f"could not keep a copy of {near(file)} in {near(copies)}: {error}") from error
    return name


def _address(path: StoredPath) -> str:
    """Without a remote one's options."""
    return str(path) if path.local else str(path).partition("?")[0]
