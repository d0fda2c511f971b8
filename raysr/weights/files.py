"""Reading, loading and writing weights files. Reading one never runs code."""

import io
import json
import logging
import os
import pickle
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor, nn

from raysr.errors import InputError
from raysr.records.formats import CHECKPOINT
from raysr.redaction import redact, redact_values
from raysr.storage.mirror import local_copy
from raysr.weights.layouts import State
from raysr.weights.selection import Wanted, select_state

log = logging.getLogger(__name__)

FORMAT = 1

WeightsFile = str | os.PathLike[str] | bytes
"""A path, or a file's content."""

_METADATA_KEY = "raysr"
_DESCRIPTION_RECORD = "raysr.json"
_ONNX_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x3a]")  # its version, then its producer or its graph
_ZIP_SIGNATURE = b"PK\x03\x04"
_TORCH_SIGNATURES = (_ZIP_SIGNATURE, b"\x80")  # a zip archive, or the bare pickle of old versions
_LARGEST_HEADER = 100_000_000  # the limit of the safetensors format
_KEYS_LISTED = 12


def read_weights(file: WeightsFile, key: str | None = None, wanted: Wanted | None = None) -> State:
    """A state dict from a safetensors or torch file, on the CPU. `select_state` chooses among several."""
    name = _name(file)
    with _open(file) as stream:
        is_safetensors = _is_safetensors(stream, name)
        try:
            if is_safetensors:
                content = safetensors.torch.load(stream.read())
            else:
                content = torch.load(stream, map_location="cpu", weights_only=True)
            is_checkpoint = not is_safetensors and isinstance(content, dict) and "workbench" in content
            if is_checkpoint and zipfile.ZipFile(stream).testzip():  # torch never looks at its checksums
                raise zipfile.BadZipFile
        except Exception as error:  # a damaged pickle can raise nearly anything
            # A pickle that ends in the middle of a class's name only seems to ask for an unknown class.
            code = _refused_code(error) if stream.read(1) else None
            if code is None:
                raise _damaged(name, error) from error
            raise InputError(
                f"{name} holds more than tensors ({code}), and loading it could run code. "
                "If you trust it, load it yourself and save only the network's state_dict()."
            ) from error
    return select_state(
        _networks_of_checkpoint(content, name) if is_checkpoint else content, key, wanted, name
    )


def read_description(file: WeightsFile) -> dict[str, Any] | None:
    """The description that the file was encoded with, or None for a file that another program wrote."""
    name = _name(file)
    with _open(file) as stream:
        read = _metadata_of_safetensors if _is_safetensors(stream, name) else _record_of_torch_file
        try:
            if (text := read(stream)) is None:
                return None
            description = dict(json.loads(text))
            version = int(description.pop("format"))
        except (ValueError, TypeError, KeyError, RecursionError, zipfile.BadZipFile) as error:
            raise _damaged(name, error) from error
    if version > FORMAT:
        raise InputError(
            f"{name} was written in format {version}, and this raysr reads up to {FORMAT}. Upgrade raysr."
        )
    return description


def _metadata_of_safetensors(stream: BinaryIO) -> str | None:
    header = stream.read(min(int.from_bytes(stream.read(8), "little"), _LARGEST_HEADER))
    text: str | None = (json.loads(header).get("__metadata__") or {}).get(_METADATA_KEY)
    return text


def _record_of_torch_file(stream: BinaryIO) -> bytes | None:
    if stream.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
        return None
    with zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            if name.partition("/")[2] == _DESCRIPTION_RECORD:
                with archive.open(name) as record:
                    return record.read(_LARGEST_HEADER)
    return None


def encode_pth(entries: Mapping[str, State], description: Mapping[str, Any]) -> bytes:
    """The content of a torch file of these entries, with the description as one more record of its archive.

    `torch.load` passes over that record, so other programs see the entries alone.
    """
    file = io.BytesIO()
    torch.save(entries, file)
    with zipfile.ZipFile(file, "a") as archive:
        folder = archive.namelist()[0].partition("/")[0]  # torch wants all records in one
        record = zipfile.ZipInfo(f"{folder}/{_DESCRIPTION_RECORD}")
        archive.writestr(record, _as_text(description))
    return file.getvalue()


def encode_weights(state_dict: Mapping[str, Tensor], description: Mapping[str, Any]) -> bytes:
    """The content of a safetensors file, with the description (JSON data) in its metadata."""
    # Each tensor is copied, since safetensors refuses both shared storage and channels-last strides.
    tensors = {
        key: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, tensor in state_dict.items()
    }
    return safetensors.torch.save(tensors, {_METADATA_KEY: _as_text(description)})


def _as_text(description: Mapping[str, Any]) -> str:
    return json.dumps({**redact_values(dict(description)), "format": FORMAT})


@dataclass(frozen=True)
class KeyComparison:
    """How a file's state dict fits a network's. As text, it lists the differences."""

    matching: list[str]
    missing: list[str]
    unexpected: list[str]
    mismatched: list[str]
    """Keys whose shapes differ, each with both shapes."""

    @property
    def exact(self) -> bool:
        return not (self.missing or self.unexpected or self.mismatched)

    def __str__(self) -> str:
        groups = {
            "missing from the file": self.missing,
            "not in the network": self.unexpected,
            "of another shape": self.mismatched,
        }
        return "\n".join(f"  {len(keys)} {label}: {_listed(keys)}" for label, keys in groups.items() if keys)


def compare_keys(module: nn.Module, state: Mapping[str, Tensor]) -> KeyComparison:
    wanted = module.state_dict()
    shapes = {key: (list(state[key].shape), list(wanted[key].shape)) for key in wanted if key in state}
    return KeyComparison(
        matching=[key for key, (found, needed) in shapes.items() if found == needed],
        # Files from old versions of torch lack batch norm's counter, which affects no output.
        missing=[key for key in wanted if key not in state and not key.endswith(".num_batches_tracked")],
        unexpected=[key for key in state if key not in wanted],
        mismatched=[
            f"{key} (file {found}, network {needed})"
            for key, (found, needed) in shapes.items()
            if found != needed
        ],
    )


def count_fitting(module: nn.Module) -> Callable[[State], int]:
    """A function that counts the tensors of a state dict whose names and shapes are the module's."""
    shapes = {key: getattr(tensor, "shape", None) for key, tensor in module.state_dict().items()}
    return lambda state: sum(shapes.get(key) == tensor.shape for key, tensor in state.items())


def load_weights(
    module: nn.Module, state: Mapping[str, Tensor], *, strict: bool, source: str, min_loaded: float = 0.0
) -> None:
    """Copy `state` into the module, which a refusal leaves untouched. `source` names the file in messages.

    Unless it is `strict`, `min_loaded` is the share of the module's tensors that must fit.
    """
    keys = compare_keys(module, state)
    if not keys.matching:
        raise InputError(
            f"no weight in {source} fits the network:\n{keys}\n"
            "Check that the network's type and arguments are those that the file was trained with."
        )
    if not keys.exact:
        if strict:
            raise InputError(
                f"the weights in {source} do not fit the network:\n{keys}\n"
                "Check the network's arguments, or set `strict: false` to load only what fits."
            )
        count = len(keys.matching) + len(keys.missing) + len(keys.mismatched)
        if len(keys.matching) < min_loaded * count:
            raise InputError(
                f"only {len(keys.matching)} of the network's {count} tensors are in {source}, so the others "
                f"would be random:\n{keys}\n"
                "Check the network's type and arguments. If that is what you want, set `min_loaded: 0`."
            )
        log.warning("Loaded %d tensors from %s and skipped these:\n%s", len(keys.matching), source, keys)
    module.load_state_dict({key: state[key] for key in keys.matching}, strict=False)


def _listed(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - _KEYS_LISTED} more" if len(keys) > _KEYS_LISTED else ""
    return ", ".join(keys[:_KEYS_LISTED]) + more


def _name(file: WeightsFile) -> str:
    return "the weights file" if isinstance(file, bytes) else redact(os.fspath(file))


def _open(file: WeightsFile) -> BinaryIO:
    if isinstance(file, bytes):
        return io.BytesIO(file)
    try:
        return Path(local_copy(file)).open("rb")
    except OSError as error:
        raise InputError(
            f"cannot open the weights file {_name(file)}: {error.strerror}. Check the path."
        ) from error


def _is_safetensors(stream: BinaryIO, name: str) -> bool:
    """True for safetensors and False for a torch file; anything else is refused."""
    start = stream.read(64)
    stream.seek(0)
    if start[8:9] == b"{" and start[4:8] == bytes(4):  # the header's length, then its JSON
        return True
    if start.startswith(_TORCH_SIGNATURES):
        return False
    if _ONNX_START.match(start):
        raise InputError(
            f"{name} is an ONNX model, which raysr can write but not read. Name the run folder or the "
            ".safetensors or .pth file that it was made from, or run it with ONNX Runtime."
        )
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{name} is a Git LFS pointer, not the weights themselves. Run `git lfs pull`.")
    problem = "is neither a safetensors nor a torch file" if start else "is empty"
    raise InputError(f"{name} {problem}. Check the path, or download or copy it again.")


def _refused_code(error: Exception) -> str | None:
    """What torch's safe loader refused to run. Its own message is not shown: it advises unsafe loading."""
    if isinstance(error, pickle.UnpicklingError) and (refused := re.search(r"GLOBAL (\S+)", str(error))):
        return refused[1]
    return "TorchScript" if "TorchScript" in str(error) else None


def _damaged(name: str, error: Exception) -> InputError:
    return InputError(f"{name} is truncated or damaged ({type(error).__name__}). Download or copy it again.")


def _networks_of_checkpoint(content: dict[str, Any], name: str) -> dict[str, Any]:
    """Each network by its name, as its moving average if it has one. `raw` has them without averages."""
    CHECKPOINT.check(content, name)
    networks, averages = content["workbench"]["networks"], content["workbench"]["averages"]
    return {"raw": networks, **networks, **averages}
