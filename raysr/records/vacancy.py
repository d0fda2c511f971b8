"""A new run begins only in a folder that holds nothing of the user's."""

from collections.abc import Collection
from contextlib import suppress

from raysr.errors import InputError, some_of
from raysr.records import folder as names
from raysr.records.folder import RunFolder
from raysr.records.formats import SETTINGS, STAGE, Format
from raysr.storage.paths import StoredPath, is_partial

# Finder leaves the last in any folder that it has shown.
_WITHOUT_CONTENT = {*names.LOCK_FILES, ".DS_Store", ".gitkeep"}
# A command writes these after its settings, and before its first record.
_AFTER_SETTINGS = {names.EXPERIMENT_FILE, names.FINGERPRINTS_FOLDER, names.LOGS_FOLDER}


def check_vacant(folder: StoredPath, stages: Collection[str] = ()) -> None:
    """Refuse a folder that is no run yet and holds other files, and so for the folder of each of `stages`.

    What a command left when it was killed before its first record is no obstacle.
    """
    run = RunFolder(folder)
    if not run.has_record and not run.has_stages:
        others = [name for name in _other_names(run) if name not in stages]
        if names.FIRST_TRIAL in others:
            raise InputError(
                f"{folder} holds trials but no {run.result.name}. Restore it, or use a new `name`."
            )
        if others:
            raise InputError(
                f"{folder} is no run's folder, and holds files that a run could overwrite: "
                f"{some_of(others)}. Move them away, or choose another `name` or `output`."
            )
    for name in stages:
        check_vacant(folder / name)


def _other_names(run: RunFolder) -> list[str]:
    own = set(_WITHOUT_CONTENT)
    if _is_of(SETTINGS, run.settings):
        own |= {run.settings.name, *_AFTER_SETTINGS}
    if _is_of(STAGE, run.stage_start):
        own.add(run.stage_start.name)
    return [name for name in run.path.names() if name not in own and not is_partial(name)]


def _is_of(kind: Format, file: StoredPath) -> bool:
    with suppress(InputError):
        return file.is_file() and bool(kind.read_json(file))
    return False
