"""A new run begins only in a folder that holds nothing of the user's."""

from collections.abc import Collection
from contextlib import suppress

from raysr.errors import InputError, some_of
from raysr.records import folder as names
from raysr.records.folder import RunFolder
from raysr.records.formats import SETTINGS, STAGE, Format
from raysr.records.stages import ONLY_STAGE, is_run
from raysr.storage.paths import StoredPath, is_partial

# Finder leaves the last in any folder that it has shown.
_WITHOUT_CONTENT = {*names.LOCK_FILES, ".DS_Store", ".gitkeep"}
# A command writes these after its settings, and before its first record.
_AFTER_SETTINGS = {
    names.EXPERIMENT_FILE,
    names.FINGERPRINTS_FOLDER,
    names.LOGS_FOLDER,
    names.STARTS_FOLDER,
    *names.PROVENANCE_NAMES,
}


def check_vacant(folder: StoredPath, stages: Collection[str] = (ONLY_STAGE,)) -> None:
    """Refuse a folder that a run of these stages cannot use: one laid out otherwise, or with other files.

    What a command left when it was killed before its first record is no obstacle.
    """
    run, inner = RunFolder(folder), [name for name in stages if name != ONLY_STAGE]
    if run.has_stages and not inner:
        message = f"{folder} holds a run in stages, and this file has none. Give it another `name`."
        raise InputError(message, key="name")
    if inner and run.has_record:
        raise InputError(
            f"{folder} holds a run without stages. To keep it as the stage '{inner[0]}', move all that it "
            f"holds into {folder / inner[0]}. To continue it as it is, run {run.experiment}. "
            f"Or give this run a new `name`, as in name={folder.name}-2",
            key="stages",
        )
    if not is_run(folder):
        others = [name for name in _other_names(run) if name not in inner]
        if names.FIRST_TRIAL in others:
            raise InputError(
                f"{folder} holds trials but no {run.result.name}. Restore it, or use a new `name`."
            )
        if others:
            raise InputError(
                f"{folder} is no run's folder, and holds files that a run could overwrite: "
                f"{some_of(others)}. Move them away, or choose another `name` or `output`."
            )
    for name in inner:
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
