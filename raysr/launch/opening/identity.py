"""Telling a copy of a run folder, which becomes a run of its own, from a folder that was moved or renamed."""

import logging
import re
import uuid

from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.records.folder import RunFolder
from raysr.records.result import RunRecord
from raysr.records.settings import Settings
from raysr.storage.paths import StoredPath

log = logging.getLogger(__name__)


def settle_identity(record: RunRecord, experiment: Experiment, *, shared_store: bool) -> bool:
    """Give the record the name and id that fit where its folder now is. True if it has moved.

    `shared_store` says that runs in other output folders can write to the same MLflow store.
    """
    here, output = experiment.run_folder, StoredPath(experiment.config.output)
    if record.output is None:
        settings = Settings.find(here)
        record.output = (settings and settings.values.get("output")) or output.root
    home = (
        output if _same_place(StoredPath(record.output), output) else StoredPath(record.output)
    ) / record.name
    if _same_place(home, here):
        return False
    renamed = record.name != here.name
    # The original may have been renamed as well, or have moved here together with its copy.
    beside = [output / name for name in output.names()] if renamed else []
    copied = _holds_run(home, record.id) is not False or any(
        _holds_run(folder, record.id) for folder in beside if not _same_place(folder, here)
    )
    if copied and not renamed and not shared_store:
        return False  # it has a store to itself, and needs another id only if it ever leaves that
    if copied:
        log.info("%s is a copy of the run '%s', and goes on as a run of its own", here, record.name)
        record.id, record.first_name, record.mlflow_run_id = uuid.uuid4().hex, None, None
        for trial in record.trials:
            trial.mlflow_run_id = None
    elif renamed:
        record.first_name = record.first_name or record.name
    record.name, record.output = here.name, output.root
    return True


def _same_place(first: StoredPath, second: StoredPath) -> bool:
    if first.local is not None and second.local is not None:
        try:
            return first.local.samefile(second.local)
        except OSError:
            return False
    # A remote folder stays the same under other credentials and options.
    return len({re.sub(r"(?<=://)[^/]*@|/*(\?.*)?$", "", str(each)) for each in (first, second)}) == 1


def _holds_run(folder: StoredPath, run_id: str) -> bool | None:
    """None where the folder cannot be read. Taking that for a copy risks a second record, not a wrong one."""
    try:
        return run_id.encode() in RunFolder(folder).result.read()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except (OSError, InputError, RunError):
        return None
