"""Use `raysr.weights.reference`."""

from raysr.storage.paths import StoredPath
from raysr.weights.reference import WeightsRef


def find_trial(folder: StoredPath) -> tuple[StoredPath, StoredPath]:
    found = WeightsRef.find(folder)
    assert found.trial is not None
    return found.trial.path, found.file
