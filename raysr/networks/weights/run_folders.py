"""The file that a run's folder or a trial's folder stands for, where weights are asked for."""

from typing import Any

from raysr.errors import InputError
from raysr.networks.weights.files import read_description
from raysr.storage.formats import BEST_WEIGHTS, LAST_WEIGHTS, RESULT, checkpoint_name
from raysr.storage.paths import StoredPath


def find_weights(place: StoredPath) -> StoredPath:
    """The file itself, or a folder's best weights; its last ones where nothing was validated."""
    if place.is_file():
        return place
    if (result := place / "result.json").is_file():
        record = RESULT.read_json(result)
        try:
            trials = {trial["id"]: trial["weights"] for trial in record["trials"]}
            if weights := trials.get(record["best_trial"]):
                return place / weights.get("best", weights["last"])
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{result} is damaged ({error!r}). Name one of its trials' folders.") from None
        raise InputError(f"no trial in {place} has scored weights yet")
    for name in (BEST_WEIGHTS, LAST_WEIGHTS):
        if (place / name).is_file():
            return place / name
    raise InputError(f"cannot open {place}: it is not a weights file, a run folder or a trial's folder")


def find_weights_of(name: str, place: StoredPath) -> StoredPath:
    """As `find_weights`; but for a network that the saved model lacks, the checkpoint of the same step."""
    file = find_weights(place)
    if file == place:
        return file
    description = _description(file)
    if recorded_section(description, name) or "step" not in description:
        return file
    checkpoint = StoredPath(file.root, file.parts[:-1]) / checkpoint_name(description["step"])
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
