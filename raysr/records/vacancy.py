"""A new run begins only in a folder that holds nothing of the user's."""

from collections.abc import Collection
from contextlib import suppress

from raysr.errors import InputError
from raysr.records.formats import SETTINGS, STAGE, Format
from raysr.records.stage_list import is_staged
from raysr.storage.paths import StoredPath, is_partial
from raysr.training.interface.validator import some_of

# Finder leaves the last in any folder that it has shown.
_WITHOUT_CONTENT = {".lock", ".lease", ".DS_Store", ".gitkeep"}
# A command writes these after its settings, and before its first record.
_AFTER_SETTINGS = {"experiment.yml", "fingerprints", "logs"}


def check_vacant(folder: StoredPath, stages: Collection[str] = ()) -> None:
    """Refuse a folder that is no run yet and holds other files, and so for the folder of each of `stages`.

    What a command left when it was killed before its first record is no obstacle.
    """
    if not (folder / "result.json").is_file() and not is_staged(folder):
        others = [name for name in _other_names(folder) if name not in stages]
        if "t001" in others:
            raise InputError(f"{folder} holds trials but no result.json. Restore it, or use a new `name`.")
        if others:
            raise InputError(
                f"{folder} is no run's folder, and holds files that a run could overwrite: "
                f"{some_of(others)}. Move them away, or choose another `name` or `output`."
            )
    for name in stages:
        check_vacant(folder / name)


def _other_names(folder: StoredPath) -> list[str]:
    own = set(_WITHOUT_CONTENT)
    if _is_of(SETTINGS, folder / "settings.json"):
        own |= {"settings.json", *_AFTER_SETTINGS}
    if _is_of(STAGE, folder / "stage.json"):
        own.add("stage.json")
    return [name for name in folder.names() if name not in own and not is_partial(name)]


def _is_of(kind: Format, file: StoredPath) -> bool:
    with suppress(InputError):
        return file.is_file() and bool(kind.read_json(file))
    return False
