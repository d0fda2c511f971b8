"""Which checkpoint is meant, where `--resume-from` names a run's or a trial's folder."""

from raysr.errors import InputError
from raysr.records.folder import TRIAL_ID, RunFolder, TrialFolder
from raysr.records.stages import Run, is_run
from raysr.storage.paths import StoredPath, near


def trial_in(place: StoredPath) -> TrialFolder | None:
    """That of a checkpoint, the trial itself, or the best trial of the stage that trained last."""
    if place.is_file():
        return TrialFolder.holding(place)
    if not is_run(place):
        return TrialFolder(place) if TRIAL_ID.fullmatch(place.name) else None
    run = Run.read(place)
    if (stage := run.latest) is None:
        raise InputError(f"no stage of {near(place)} has begun yet")
    folder, record = RunFolder(run.folder_of(stage)), run.begun[stage]
    if record.kind == "sweep" and record.best_trial is None:
        raise InputError(f"no trial in {near(folder.path)} has a score yet. Name one trial's folder.")
    return folder.trial(record.best_trial) if record.best_trial else folder.trial()


def checkpoint_in(place: StoredPath) -> StoredPath:
    """A folder's newest. Anything else is left for the reader of checkpoints to judge."""
    if place.is_file() or (trial := trial_in(place)) is None:
        return place
    if not (steps := trial.checkpoint_steps()):
        raise InputError(
            f"{near(trial.path)} has no checkpoint to resume from. To start from its weights alone, name it "
            "under a network's `weights`."
        )
    return trial.checkpoint(steps[-1])
