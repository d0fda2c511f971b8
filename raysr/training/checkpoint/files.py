"""Naming, encoding, reading and deleting a trial's checkpoint files."""

import io
import json
import logging
import math
import pickle
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from raysr.errors import InputError, RunError
from raysr.records.formats import CHECKPOINT
from raysr.records.formats import checkpoint_name as checkpoint_name
from raysr.storage.paths import StoredPath

log = logging.getLogger(__name__)

_NAME = re.compile(r"step-(\d{9})\.pt")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
    EOFError,
    NotImplementedError,
    OverflowError,
    RuntimeError,
    ValueError,
)


class DamagedCheckpoint(InputError):
    """The file is cut short, fails its checksums or is no checkpoint."""


def inherited_name(step: int) -> str:
    """Under `pbt`: a copy of another trial's checkpoint, from which this trial continues."""
    return f"checkpoints/inherited-{step:09d}.pt"


def checkpoint_steps(trial: StoredPath) -> list[int]:
    return [int(match[1]) for match in map(_NAME.fullmatch, (trial / "checkpoints").names()) if match]


def encode_checkpoint(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save({"format": CHECKPOINT.version, **state}, buffer)
    return buffer.getvalue()


def check_readable(state: dict[str, Any], holder: str) -> None:
    if refused := torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(encode_checkpoint(state))):
        raise InputError(
            f"{holder} holds {', '.join(refused)}, which could not be read back "
            "without running code. Keep state in tensors, numbers, text, lists and dicts."
        )


def read_checkpoint(file: StoredPath) -> dict[str, Any]:
    if not file.is_file():
        raise InputError(f"there is no checkpoint {file}. A trial's are in its `checkpoints` folder.")
    buffer = io.BytesIO(file.read())
    try:
        # torch writes a CRC-32 for each entry but never looks at it.
        if (entry := zipfile.ZipFile(buffer).testzip()) is not None:
            raise zipfile.BadZipFile(f"wrong checksum for {entry}")
        buffer.seek(0)
        state: dict[str, Any] = torch.load(buffer, map_location="cpu", weights_only=True)
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0]
        raise DamagedCheckpoint(f"{file} is damaged or not a checkpoint ({reason:.200})") from None
    CHECKPOINT.check(state, file)
    return state


def _with_inheritance(trial: StoredPath, own: dict[str, Any]) -> dict[str, Any]:
    """The parent's networks, optimizers and place in the data, with the trial's own scores."""
    file = trial / inherited_name(own["progress"]["step"])
    if not file.is_file():
        return own
    parent = read_checkpoint(file)
    progress = own["progress"] | {"samples": parent["progress"]["samples"]}
    taken = {key: parent[key] for key in ("workbench", "style_state", "description") if key in parent}
    return own | taken | {"progress": progress}


def read_newest_checkpoint(trial: StoredPath) -> dict[str, Any] | None:
    steps = checkpoint_steps(trial)
    for step in reversed(steps):
        try:
            return _with_inheritance(trial, read_checkpoint(trial / checkpoint_name(step)))
        except DamagedCheckpoint as error:
            log.warning("%s; trying the checkpoint before it", error)
    if steps:
        raise RunError(
            f"every checkpoint in {trial / 'checkpoints'} is damaged. Restore one, or move {trial} away "
            "to train this trial from the start."
        )
    return None


def delete_checkpoints(trial: StoredPath, below: float = math.inf, keep: Collection[int | None] = ()) -> None:
    """A failure only costs space, so it is a warning, and the other files are still deleted."""
    steps = []
    with _warning_of_failure(trial):
        steps = [step for step in checkpoint_steps(trial) if step < below and step not in keep]
    for step in steps:
        with _warning_of_failure(trial):
            (trial / inherited_name(step)).delete()
            (trial / checkpoint_name(step)).delete()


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
