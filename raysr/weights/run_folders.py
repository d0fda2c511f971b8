"""The file that a run's folder or a trial's folder stands for, where weights are asked for."""

from typing import Any

from raysr.errors import InputError
from raysr.records.formats import BEST_WEIGHTS, LAST_WEIGHTS, RESULT, checkpoint_name, discriminators_name
from raysr.records.stage_list import standing_stage
from raysr.storage.paths import StoredPath
from raysr.weights.files import read_description


def find_trial(folder: StoredPath) -> tuple[StoredPath, StoredPath]:
    """The trial that a folder stands for, and the weights that it gives."""
    folder = standing_stage(folder)
    if (result := folder / "result.json").is_file():
        record = RESULT.read_json(result)
        try:
            trials = {trial["id"]: trial["weights"] for trial in record["trials"]}
            if weights := trials.get(record["best_trial"]):
                shipped = weights.get(record.get("ship", "best"), weights["last"])
                return folder / record["best_trial"], folder / shipped
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{result} is damaged ({error!r}). Name one of its trials' folders.") from None
        raise InputError(f"no trial in {folder} has scored weights yet")
    names = [name for name in (BEST_WEIGHTS, LAST_WEIGHTS) if (folder / name).is_file()]
    if not names:
        raise InputError(f"cannot open {folder}: it is not a weights file, a run folder or a trial's folder")
    return folder, folder / (LAST_WEIGHTS if _ships_last(folder) else names[0])


def _ships_last(trial: StoredPath) -> bool:
    address, mark, options = trial.uri.partition("?")
    result = StoredPath(address.rstrip("/").rpartition("/")[0] + mark + options) / "result.json"
    try:
        record = RESULT.read_json(result) if result.is_file() else {}
        roles = {entry["id"]: entry.get("ship") for entry in record.get("trials", ())}
    except (InputError, KeyError, TypeError):  # naming a trial's folder is the way around a damaged file
        return False
    return (roles.get(trial.name) or record.get("ship")) == "last"


def saved_step(file: StoredPath) -> int | None:
    """The step of a weights file that a trial saved. None if there is no such file."""
    return _description(file).get("step") if file.is_file() else None


def find_weights_of(name: str, place: StoredPath) -> StoredPath:
    """The file itself, or the one that holds the named network at the step that a folder stands for."""
    if place.is_file():
        return place
    trial, file = find_trial(place)
    description = _description(file)
    if recorded_section(description, name) or "step" not in description:
        return file
    step, beside = description["step"], trial / discriminators_name(file.name)
    # A crash can leave the two files at different steps, and an earlier raysr wrote only the first.
    if saved_step(beside) == step and name in _description(beside)["discriminators"]:
        return beside
    checkpoint = trial / checkpoint_name(step)
    if not checkpoint.is_file():
        raise InputError(
            f"{file} holds no '{name}', and {checkpoint}, which would, is gone. "
            "Name another checkpoint, or a weights file."
        )
    return checkpoint


def recorded_section(description: dict[str, Any], name: str) -> dict[str, Any]:
    """The type and arguments of the named network of a saved model. Empty if it has no such network."""
    sections = {"generator": description.get("network"), **description, **description.get("networks", {})}
    section = sections.get(name)
    return section if isinstance(section, dict) and "type" in section else {}


def trial_section(trial: StoredPath, name: str) -> dict[str, Any]:
    """`recorded_section` of what a trial last saved. Empty if it has saved nothing."""
    file = trial / LAST_WEIGHTS
    try:
        return recorded_section(_description(file), name) if file.is_file() else {}
    except InputError:  # a trial goes on from its checkpoint, and writes a damaged file anew
        return {}


def section_of_checkpoint(file: StoredPath, name: str) -> dict[str, Any]:
    """A checkpoint has no description, but the trial that it lies in has one."""
    address, mark, options = file.uri.partition("?")
    trial, found, _ = address.rpartition("/checkpoints/step-")
    return trial_section(StoredPath(trial + mark + options), name) if found else {}


def _description(file: StoredPath) -> dict[str, Any]:
    return read_description(file.local or file.uri) or {}
