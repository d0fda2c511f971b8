"""Reading, loading and writing weights files. Reading one never runs code."""

import io
import json
import logging
import os
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor, nn

from raysr.errors import InputError, some_of
from raysr.records.card import ModelCard
from raysr.records.folder import TrialFolder
from raysr.records.formats import CHECKPOINT
from raysr.storage.mirror import local_copy
from raysr.storage.paths import StoredPath
from raysr.weights.layouts import State, under_prefix
from raysr.weights.selection import Wanted, select_state

log = logging.getLogger(__name__)

WeightsFile = StoredPath | str | os.PathLike[str] | bytes
"""A path or a URI, or a file's content."""

_METADATA_KEY = "raysr"
_CARD_RECORD = "raysr.json"
_ONNX_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x3a]")  # its version, then its producer or its graph
_ZIP_SIGNATURE = b"PK\x03\x04"
_TORCH_SIGNATURES = (_ZIP_SIGNATURE, b"\x80")  # a zip archive, or the bare pickle of old versions
_LARGEST_HEADER = 100_000_000  # the limit of the safetensors format
_KEYS_LISTED = 12


class UnreadableFile(InputError):
    """It is cut short, fails its checksums, or holds something other than tensors."""


@dataclass(frozen=True)
class Weights:
    """What a weights file or a checkpoint holds, on the CPU. Its content says which it is, not its name."""

    file: StoredPath
    content: Any
    is_checkpoint: bool
    card_text: str | bytes | None = None

    @classmethod
    def read(cls, file: StoredPath, content: bytes | None = None) -> "Weights":
        """From the file, or from its `content`. A remote file is fetched once, and kept in the cache."""
        with _opened(StoredPath(local_copy(file.uri)) if content is None else content) as stream:
            is_safetensors = _is_safetensors(stream, file)
            try:
                if is_safetensors:
                    held = safetensors.torch.load(stream.read())
                else:
                    held = torch.load(stream, map_location="cpu", weights_only=True)
                is_checkpoint = isinstance(held, dict) and held.keys() >= {"format", "style_state"}
                if is_checkpoint and zipfile.ZipFile(stream).testzip():  # torch never looks at its checksums
                    raise zipfile.BadZipFile
            except MemoryError:
                raise
            except Exception as error:  # a damaged pickle can raise nearly anything
                # A pickle that ends in the middle of a class's name only seems to ask for an unknown class.
                code = _refused_code(error) if stream.read(1) else None
                if code is None:
                    raise _damaged(file, error) from error
                raise UnreadableFile(
                    f"{file} holds more than tensors ({code}), and loading it could run code. "
                    "If you trust it, load it yourself and save only the network's state_dict()."
                ) from error
            if not is_checkpoint:
                return cls(file, held, False, _card_text(stream, file))
        return cls(file, CHECKPOINT.upgraded(held, file), True)

    @cached_property
    def card(self) -> ModelCard | None:
        """None for a file that another program wrote."""
        with _refusing_damage(self.file):
            if not self.is_checkpoint:
                return None if self.card_text is None else ModelCard.parse(self.card_text, self.file)
            card = ModelCard.of_checkpoint(self.content, self.file, like=self._last_card)
        return card if card.style else None

    def _last_card(self) -> ModelCard:
        trial = TrialFolder.holding(self.file)
        card = read_card(trial.weights("last")) if trial and trial.weights("last").is_file() else None
        return card or ModelCard()

    def networks(self) -> dict[str, State]:
        """The trial's networks that it holds, by name, each as its moving average if it has one."""
        if self.is_checkpoint:
            return {**self.content["components"]["networks"], **self.content["components"]["averages"]}
        state = self.state()
        return {
            name: under_prefix(state, prefix) for prefix, name in (self.card or ModelCard()).holds.items()
        }

    def state(self, key: str | None = None, wanted: Wanted | None = None) -> State:
        """One state dict. `select_state` chooses among several. A checkpoint's `raw` is without averages."""
        content = self.content
        if self.is_checkpoint:
            content = {"raw": content["components"]["networks"], **self.networks()}
        elif self.card and (name := key or (wanted and wanted.name)):
            prefix = self.card.prefix_of(name)
            key = key if prefix is None else prefix or None
        return select_state(content, key, wanted, str(self.file))


def read_weights(file: WeightsFile, key: str | None = None, wanted: Wanted | None = None) -> State:
    """`Weights.state` of a safetensors or torch file."""
    return Weights.read(_path(file), file if isinstance(file, bytes) else None).state(key, wanted)


def read_card(file: WeightsFile) -> ModelCard | None:
    """That of a weights file, whose tensors are neither read nor fetched. None if it has none."""
    path = _path(file)
    with _opened(file if isinstance(file, bytes) else path) as stream, _refusing_damage(path):
        text = _card_text(stream, path)
        return None if text is None else ModelCard.parse(text, path)


def _card_text(stream: BinaryIO, file: StoredPath) -> str | bytes | None:
    stream.seek(0)
    read = _metadata_of_safetensors if _is_safetensors(stream, file) else _record_of_torch_file
    with _refusing_damage(file):
        return read(stream)


@contextmanager
def _refusing_damage(file: StoredPath) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, zipfile.BadZipFile) as error:
        raise _damaged(file, error) from error


def _metadata_of_safetensors(stream: BinaryIO) -> str | None:
    header = stream.read(min(int.from_bytes(stream.read(8), "little"), _LARGEST_HEADER))
    text: str | None = (json.loads(header).get("__metadata__") or {}).get(_METADATA_KEY)
    return text


def _record_of_torch_file(stream: BinaryIO) -> bytes | None:
    if stream.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
        return None
    with zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            if name.partition("/")[2] == _CARD_RECORD:
                with archive.open(name) as record:
                    return record.read(_LARGEST_HEADER)
    return None


def encode_pth(entries: Mapping[str, State], card: ModelCard) -> bytes:
    """The content of a torch file of these entries, with the card as one more record of its archive.

    `torch.load` passes over that record, so other programs see the entries alone.
    """
    file = io.BytesIO()
    torch.save(entries, file)
    with zipfile.ZipFile(file, "a") as archive:
        folder = archive.namelist()[0].partition("/")[0]  # torch wants all records in one
        record = zipfile.ZipInfo(f"{folder}/{_CARD_RECORD}")
        archive.writestr(record, card.as_text())
    return file.getvalue()


def encode_weights(state_dict: Mapping[str, Tensor], card: ModelCard) -> bytes:
    """The content of a safetensors file, with the card in its metadata."""
    # Each tensor is copied, since safetensors refuses both shared storage and channels-last strides.
    tensors = {
        key: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, tensor in state_dict.items()
    }
    return safetensors.torch.save(tensors, {_METADATA_KEY: card.as_text()})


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
        return "\n".join(
            f"  {len(keys)} {label}: {some_of(keys, _KEYS_LISTED)}" for label, keys in groups.items() if keys
        )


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


def _path(file: WeightsFile) -> StoredPath:
    if isinstance(file, StoredPath):
        return file
    return StoredPath("the weights file" if isinstance(file, bytes) else os.fspath(file))


@contextmanager
def _opened(file: StoredPath | bytes) -> Iterator[BinaryIO]:
    if isinstance(file, bytes):
        yield io.BytesIO(file)
        return
    try:
        with file.open() as stream:
            yield stream
    except OSError as error:
        reason = error.strerror or "there is no such file"
        raise InputError(f"cannot open the weights file {file}: {reason}. Check the path.") from error


def _is_safetensors(stream: BinaryIO, file: StoredPath) -> bool:
    """True for safetensors and False for a torch file; anything else is refused."""
    start = stream.read(64)
    stream.seek(0)
    if start[8:9] == b"{" and start[4:8] == bytes(4):  # the header's length, then its JSON
        return True
    if start.startswith(_TORCH_SIGNATURES):
        return False
    if _ONNX_START.match(start):
        raise UnreadableFile(
            f"{file} is an ONNX model, which raysr can write but not read. Name the run folder or the "
            ".safetensors or .pth file that it was made from, or run it with ONNX Runtime."
        )
    if start.startswith(b"version https://git-lfs"):
        raise UnreadableFile(f"{file} is a Git LFS pointer, not the weights themselves. Run `git lfs pull`.")
    problem = "is neither a safetensors nor a torch file" if start else "is empty"
    raise UnreadableFile(f"{file} {problem}. Check the path, or download or copy it again.")


def _refused_code(error: Exception) -> str | None:
    """What torch's safe loader refused to run. Its own message is not shown: it advises unsafe loading."""
    if isinstance(error, pickle.UnpicklingError) and (refused := re.search(r"GLOBAL (\S+)", str(error))):
        return refused[1]
    return "TorchScript" if "TorchScript" in str(error) else None


def _damaged(file: StoredPath, error: Exception) -> UnreadableFile:
    return UnreadableFile(
        f"{file} is truncated or damaged ({type(error).__name__}). Download or copy it again."
    )
