"""Trained models, from a weights file, raysr's or another program's, or from a run folder."""

import importlib.util
import logging
import os
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from raysr.config.fields import resolve_location
from raysr.config.user_code import references_in
from raysr.errors import InputError
from raysr.networks.catalog import GENERATORS, GeneratorConfig
from raysr.networks.weights.detection import detect_generator
from raysr.networks.weights.files import WeightsFile, read_description, read_weights
from raysr.networks.weights.layouts import State
from raysr.runs.record import RunRecord
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE, saved_model
from raysr.training.checkpoint.checkpointer import BEST_WEIGHTS, LAST_WEIGHTS
from raysr.training.saved_model import SavedModel

log = logging.getLogger(__name__)


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def stored_path(location: str | os.PathLike[str]) -> StoredPath:
    return StoredPath(resolve_location(os.fspath(location)))


def load_model(
    location: str | os.PathLike[str], trust: Collection[str] = (), changes: Mapping[str, Any] | None = None
) -> SavedModel:
    """`trust` lists the `module:Class` types that the file may have imported.

    `changes` are `weights_key` and arguments of the network, for a file that another program wrote.
    """
    given = stored_path(location)
    file = _weights_in(given)
    content = file.local or file.read()
    description = read_description(content)
    if description is None or "style" not in description:
        description, state = _foreign(content, dict(changes or {}), file)
    elif changes:
        raise InputError(f"{file} says itself which network it holds. Leave out {', '.join(changes)}.")
    else:
        state = read_weights(content)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    for reference in references_in(description):
        if reference not in trust and not (file != given and _lies_in_current_folder(reference)):
            raise InputError(
                f"{file} was trained with {reference}, and importing that runs its code. "
                f"If you know the code, add --trust {reference}"
            )
    return saved_model(description, file).load(state, default_device())


def _foreign(content: WeightsFile, changes: dict[str, Any], file: StoredPath) -> tuple[dict[str, Any], State]:
    """The description that raysr would have given the generator in another program's file."""
    found = detect_generator(content, changes.pop("weights_key", None), str(file))
    if found.channels not in ((1, 1), (3, 3)):
        raise InputError(
            f"{file} turns {found.channels[0]} channels into {found.channels[1]}, "
            "and raysr runs only grey and RGB networks"
        )
    for key in changes.keys() & {*GENERATORS.supplied, *GeneratorConfig.model_fields}:
        raise InputError("is found in the file, or has no meaning here. Leave it out.", key=key)
    for key in found.assumed.keys() - changes.keys():
        log.warning(
            f"{file} does not show its `{key}`, so {found.assumed[key]} is assumed. If it was trained with "
            f"another, make a file that says so: raysr export MODEL OUT.safetensors {key}=VALUE"
        )
    network = GeneratorConfig.of_detected(found, changes).describe()
    return {
        "style": SINGLE_UPSCALER_STYLE,
        "network": network,
        "scale": found.scale,
        "channels": found.channels[0],
    }, found.state


def _weights_in(place: StoredPath) -> StoredPath:
    if place.is_file():
        return place
    if (place / "result.json").is_file():
        weights = RunRecord.read(place).best_weights(place)
        if weights is None:
            raise InputError(f"no trial in {place} has scored weights yet")
        return weights
    for name in (BEST_WEIGHTS, LAST_WEIGHTS):
        if (place / name).is_file():
            return place / name
    raise InputError(f"{place} is not a weights file, a run folder or a trial's folder")


def _lies_in_current_folder(reference: str) -> bool:
    """Whether this is the user's own code rather than an installed package's. Imports nothing."""
    package = reference.partition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    return any(Path(place).parent == Path.cwd() for place in places)
