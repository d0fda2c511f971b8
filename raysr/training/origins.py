"""What only a trial's worker can tell of it: its hardware, and the weights that it starts from."""

import functools
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from raysr.config.fields import sections_in
from raysr.config.parts import named_parameters, paths_in
from raysr.networks.catalog import BUILT_FROM_SECTIONS, NetworkConfig
from raysr.records.folder import RunFolder
from raysr.records.kept_starts import Origin, kept_checkpoint
from raysr.storage.mirror import local_copy
from raysr.storage.paths import StoredPath
from raysr.system.machine import describe_machine
from raysr.training.interface.style_config import StyleConfig
from raysr.weights.reference import WeightsRef, with_starts_of

RESUME_KEY = "resume_from"


def worker_hardware(device: torch.device) -> dict[str, Any]:
    """With what else decides the last bits of a result. A worker's torch need not be the driver's."""
    found = describe_machine() | {"torch": str(torch.__version__)}
    if device.type != "cuda":
        instructions = torch.backends.cpu.get_cpu_capability()
        return found | {"threads": torch.get_num_threads(), "instructions": instructions}
    return found | {
        "gpu_memory": torch.cuda.mem_get_info(device)[1],
        "cuda": torch.version.cuda,
    }


class StartingWeights(NamedTuple):
    """What a `weights` key names."""

    place: StoredPath
    network: str | None
    """The name that it is sought under. None for `train.weights`, which serves several."""

    def file(self) -> StoredPath:
        found = WeightsRef.starting(self.place)
        return found.holding(self.network) if self.network else found.file


def starting_weights(config: StyleConfig) -> dict[str, StartingWeights]:
    """By key."""
    named = {
        f"{key}.weights": (section.weights, section.weights_key or key.rpartition(".")[2])
        for key, section in sections_in(config)
        if isinstance(section, NetworkConfig)
    }
    places = {**named, "train.weights": (config.train.weights, None)}
    return {key: StartingWeights(StoredPath(place), name) for key, (place, name) in places.items() if place}


def needed_paths(config: StyleConfig) -> Iterator[tuple[str, str]]:
    """`paths_in`, without the starting weights of which the run has a copy."""
    run, starting = _run_of(config), starting_weights(config)
    for key, path in paths_in(config):
        if key not in starting or not Origin.find(run.weights_copies(starting[key].place)):
            yield key, path


def _run_of(config: StyleConfig) -> RunFolder:
    return RunFolder(StoredPath(config.output) / config.name)


def starting_digests(
    config: StyleConfig, networks: Mapping[str, nn.Module], resume_from: StoredPath | None
) -> dict[str, str]:
    """Call it before a checkpoint is loaded. A `pretrained` network has no file, so its state is hashed."""
    run = _run_of(config)
    with with_starts_of(run.path):
        digests = {key: file_digest(each.file()) for key, each in starting_weights(config).items()}
    for name, network in networks.items():
        for prefix, part in network.named_modules():
            if (section := BUILT_FROM_SECTIONS.get(part)) and _is_pretrained(section):
                digests[".".join(filter(None, [name, prefix, "pretrained"]))] = _state_digest(part)
    return digests | ({RESUME_KEY: file_digest(kept_checkpoint(run, resume_from))} if resume_from else {})


def _is_pretrained(section: NetworkConfig) -> bool:
    argument = named_parameters(section.factory).get("pretrained")
    asked = section.arguments.get("pretrained", argument is not None and argument.default is True)
    return bool(asked) and not section.weights


def file_digest(file: StoredPath) -> str:
    path = Path(local_copy(file.uri))
    status = path.stat()
    return _digest_of(path, status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=64)  # all the trials of a sweep may start from one large file
def _digest_of(path: Path, _size: int, _modified: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _state_digest(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        if torch.is_tensor(tensor) and not nn.parameter.is_lazy(tensor):
            digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
