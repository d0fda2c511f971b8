"""Encoding, reading and deleting a trial's checkpoint files."""

import io
import json
import logging
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from raysr.errors import InputError, RunError
from raysr.records.folder import TrialFolder
from raysr.records.formats import CHECKPOINT
from raysr.storage.paths import StoredPath
from raysr.weights.files import UnreadableFile, Weights

log = logging.getLogger(__name__)


def read_checkpoint(file: StoredPath) -> dict[str, Any]:
    if not file.is_file():
        raise InputError(f"there is no checkpoint {file}. A trial's are in its `checkpoints` folder.")
    with suppress(UnreadableFile):
        weights = Weights.read(file, file.read())  # past the cache, since it is read once
        if weights.is_checkpoint:
            return dict(weights.content)
        if isinstance(weights.content, dict) and "format" in weights.content:
            CHECKPOINT.check(weights.content, file)  # a later format can have any other keys
    raise UnreadableFile(f"{file} is damaged or not a checkpoint")


def _with_inheritance(trial: TrialFolder, own: dict[str, Any]) -> dict[str, Any]:
    """The parent's networks, optimizers and place in the data, with the trial's own scores."""
    file = trial.inherited_checkpoint(own["progress"]["step"])
    if not file.is_file():
        return own
    parent = read_checkpoint(file)
    progress = own["progress"] | {"samples": parent["progress"]["samples"]}
    taken = {key: parent[key] for key in ("components", "style_state", "card")}
    return own | taken | {"progress": progress}


def read_newest_checkpoint(folder: StoredPath) -> dict[str, Any] | None:
    trial = TrialFolder(folder)
    steps = trial.checkpoint_steps()
    for step in reversed(steps):
        try:
            return _with_inheritance(trial, read_checkpoint(trial.checkpoint(step)))
        except UnreadableFile as error:
            log.warning("%s; trying the checkpoint before it", error)
    if steps:
        raise RunError(
            f"every checkpoint in {trial.checkpoints} is damaged. Restore one, or move {folder} away "
            "to train this trial from the start."
        )
    return None


def delete_checkpoints(trial: StoredPath, below: float = math.inf, keep: Collection[int | None] = ()) -> None:
    """A failure only costs space, so it is a warning, and the other files are still deleted."""
    folder, steps = TrialFolder(trial), []
    with _warning_of_failure(trial):
        steps = [step for step in folder.checkpoint_steps() if step < below and step not in keep]
    for step in steps:
        with _warning_of_failure(trial):
            folder.inherited_checkpoint(step).delete()
            folder.checkpoint(step).delete()


@contextmanager
def _warning_of_failure(trial: StoredPath) -> Iterator[None]:
    try:
        yield
    except (OSError, RunError) as error:
        log.warning("could not delete an old checkpoint of %s: %s", trial, error, extra={"topic": trial})


def weights_are_whole(file: StoredPath) -> bool:
    """Whether a safetensors file is there, and as long as its header says. Only the header is read."""
    if not file.is_file():
        return False
    with file.open() as stream:
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        length = int.from_bytes(stream.read(8), "little")
        try:
            header = json.loads(stream.read(min(length, size)))
            ends = [entry["data_offsets"][1] for key, entry in header.items() if key != "__metadata__"]
            return bool(size == 8 + length + max(ends, default=0))
        except (ValueError, LookupError, TypeError, AttributeError):
            return False
