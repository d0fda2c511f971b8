"""Taking a trial's folder back to the checkpoint before its cool-down, as if it had gone no further."""

from raysr.records.folder import TrialFolder
from raysr.records.history import read_readable_reports
from raysr.records.reports import Pictured
from raysr.records.rewind import Rewind
from raysr.storage.paths import StoredPath


def begin_rewind(trial: TrialFolder, step: int, reached: int) -> Rewind:
    """Keeps a copy of the cooled weights, which are a model in their own right."""
    earlier = Rewind.find(trial)
    rewind = Rewind(count=earlier.count + 1 if earlier else 1, step=step, reached=reached)
    for file in (trial.weights("best"), trial.weights("last")):
        _set_weights_aside(trial, file, rewind)
    rewind.write(trial)
    return rewind


def remove_later_steps(trial: TrialFolder, rewind: Rewind) -> None:
    """It can be repeated after a kill. The weights of the cool-down are set aside with its history."""
    for step in reversed(trial.checkpoint_steps()):
        if step > rewind.step:
            trial.checkpoint(step).delete()
    for step in (step for step in trial.kept_steps() if step > rewind.step):
        _set_weights_aside(trial, file := trial.kept_weights(step), rewind)
        trial.partner(file).delete()
        file.delete()
    for file in trial.history_files(since=rewind.step + 1):
        for report in read_readable_reports(file):
            if isinstance(report, Pictured) and report.step > rewind.step:
                for name in report.files.values():
                    (trial.path / name).delete()
        _copy(file, trial.cooled(rewind.reached, rewind.count) / file.name)
        file.delete()
    for step in (step for step in trial.validated_steps() if step > rewind.step):
        trial.validation_outputs(step).delete_folder()


def _set_weights_aside(trial: TrialFolder, file: StoredPath, rewind: Rewind) -> None:
    cooled = TrialFolder(trial.cooled(rewind.reached, rewind.count))
    _copy(file, cooled.path / file.name)
    _copy(trial.partner(file), cooled.partner(file))


def _copy(file: StoredPath, to: StoredPath) -> None:
    if file.is_file():
        to.write(file.read())
