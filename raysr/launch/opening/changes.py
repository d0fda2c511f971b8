"""Comparing the images and the code of a run that has begun with those that it has learned with."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.opening.fingerprints import CodeFingerprint
from raysr.records.folder import RunFolder
from raysr.records.result import RunRecord
from raysr.records.started import read_started
from raysr.records.trial import TrialRecord
from raysr.storage.paths import StoredPath, near
from raysr.sweep.plan import Plan, changed_scoring, representative_trials
from raysr.training.fingerprints import DataFingerprint, data_file

log = logging.getLogger(__name__)

DataReader = Callable[[Plan], dict[str, DataFingerprint]]
"""Gives each trial's data as it is now, and leaves out a trial whose files are gone."""


@dataclass
class Inputs:
    """A run's code and data as they are now. Nothing is written before `write`."""

    code: CodeFingerprint
    data: dict[StoredPath, DataFingerprint] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    """A line for each file of code and each set that differs from what the folder has recorded."""
    outdated: list[StoredPath] = field(default_factory=list)

    def write(self, folder: StoredPath) -> None:
        self.code.write(folder)
        for file, fingerprint in self.data.items():
            fingerprint.write(file)
        for file in self.outdated:
            file.delete()


def compare_inputs(
    experiment: Experiment, record: RunRecord, code: CodeFingerprint, read: DataReader, *, accepting: bool
) -> Inputs:
    """This reads a few trials' data. Workers compare that of any other, and record it for a new run."""
    folder = experiment.run_folder
    begun = {
        t.id: t for t in record.included if t.weights or RunFolder(folder).trial(t.id).checkpoint_steps()
    }
    if not begun:
        return Inputs(code, outdated=RunFolder(folder).data_fingerprints())
    recorded = CodeFingerprint.read(folder)
    edits = code.changes_since(recorded)
    inputs = Inputs(CodeFingerprint(files=code.files, edited=recorded.edited or bool(edits)), changes=edits)
    trials: dict[StoredPath, TrialRecord] = {}
    for name, params in representative_trials({name: begun[name].params for name in begun}).items():
        trials.setdefault(data_file(experiment.for_trial(params)), begun[name])
    try:
        found = read({trial.id: trial.params for trial in trials.values()})
    except (InputError, OSError) as error:
        if not all(trial.done for trial in record.included):
            raise
        inputs.changes.append(f"its data cannot be read: {error}")
        return inputs
    for file, trial in trials.items():
        if (now := found.get(trial.id)) is None:
            if trial.done:  # one that goes on is refused by the key of the missing path
                log.warning("Some inputs of %s are gone, so its images were not compared.", near(folder))
            continue
        _check_comparable(record, trial, now, folder)
        if before := DataFingerprint.read(file) or _as_started(folder / trial.id):
            lines = now.changes_since(before, list(experiment.config.objectives()))
            inputs.changes += [line for line in lines if line not in inputs.changes]
        inputs.data[file] = now
    if accepting:
        inputs.outdated = [file for file in RunFolder(folder).data_fingerprints() if file not in trials]
    return inputs


def _as_started(trial: StoredPath) -> DataFingerprint | None:
    started = read_started(trial)
    return DataFingerprint.of_start(started) if started else None


def _check_comparable(
    record: RunRecord, trial: TrialRecord, now: DataFingerprint, folder: StoredPath
) -> None:
    """A sweep's record has the facts of its first trial."""
    is_first = record.kind == "sweep" and trial is record.included[0] and trial.last is not None
    if is_first and now.facts is not None and record.scored_otherwise(now.facts):
        raise changed_scoring(record, now.facts, folder)
