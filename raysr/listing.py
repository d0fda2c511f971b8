"""The runs of an output folder as a data frame. This imports no torch."""

import os
from typing import TYPE_CHECKING

from raysr.config.fields import resolve_location
from raysr.errors import InputError
from raysr.records.stages import is_run
from raysr.storage.paths import StoredPath
from raysr.views.status import RunStatus, runs_in

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = (
    "name status kind style network scale deciding_set metric best_score mean deviation seeds best_trial "
    "steps done_trials planned_trials age folder error"
)


def list_runs(output: str | os.PathLike[str] = "runs") -> "DataFrame":
    """A row for each run in a local or remote folder, the newest first, as `raysr status --json` has it.

    Each score on a test set is a column `test/<set>/<metric>`. A run in stages shows its latest stage.
    """
    from pandas import DataFrame

    folder = StoredPath(resolve_location(os.fspath(output)))
    if folder.local is not None and not folder.local.is_dir():
        raise InputError(f"there is no folder {folder}. Name the folder that `output` names.")
    runs = [RunStatus.read(folder)] if is_run(folder) else runs_in(folder)
    tests = [{f"test/{key}": score for key, score in run.test_scores.items()} for run in runs]
    columns = [*_COLUMNS.split(), *dict.fromkeys(key for scores in tests for key in scores)]
    return DataFrame(
        [run.as_json() | scores for run, scores in zip(runs, tests, strict=True)], columns=columns
    )
