"""One trial of a stored sweep, as the file of a single run."""

from collections.abc import Mapping
from typing import Any

from raysr.config.composition import override
from raysr.config.reader import Document
from raysr.records.folder import TrialFolder, parent_of
from raysr.records.result import RunRecord
from raysr.records.stages import StageStart


def with_trial(values: dict[str, Any], trial: TrialFolder, params: Mapping[str, Any]) -> dict[str, Any]:
    """A sweep's values with the trial's, and with the weights that this very trial started from."""
    changes, folder = dict(params), trial.run.path
    start = StageStart.read(folder)
    if start.each_from_itself:  # the stage's own file names the earlier stage, which gives its winner
        for key in start.inherited:
            if changes.get(key.removesuffix(".weights"), {}) is not None:  # it may be swept away
                changes[key] = str(parent_of(folder) / str(start.source) / trial.path.name)
    return dict(override(Document(values), [(key, value, "") for key, value in changes.items()]).values)


def without_sweep(values: dict[str, Any], record: RunRecord) -> dict[str, Any]:
    """The score that `tune` named still decides."""
    values = dict(values)
    if (values.pop("tune", None) or {}).get("metric"):
        values["train"] = values["train"] | {"metric": record.metric}
    return values
