"""Trained models, from a weights file, raysr's or another program's, or from a run folder."""

import json
import os
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from raysr.config.fields import resolve_location
from raysr.config.user_code import importing_only, with_stand_ins
from raysr.errors import InputError
from raysr.models.choice import choose_weights
from raysr.models.trust import is_own_code
from raysr.networks.catalog import GENERATORS, GeneratorConfig
from raysr.networks.detection import detect_generator
from raysr.records.formats import BEST_WEIGHTS, LAST_WEIGHTS
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE, saved_model
from raysr.training.checkpoint.files import read_checkpoint
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import SavedModel
from raysr.weights.files import WeightsFile, read_description, read_weights
from raysr.weights.layouts import State
from raysr.weights.probe import PROBES_KEY, probe_failure


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def stored_path(location: str | os.PathLike[str]) -> StoredPath:
    return StoredPath(resolve_location(os.fspath(location)))


def load_model(
    location: str | os.PathLike[str],
    trust: Collection[str] = (),
    changes: Mapping[str, Any] | None = None,
    *,
    detect: bool = True,
    weights: str | None = None,
) -> SavedModel:
    """`trust` lists the `module:Class` types that the file may have imported. One of them stands in for
    a class of its name that a script or notebook defined. The folder of a run that this user made or
    submitted needs none for their own code.

    In a file without raysr's description, an upscaler is sought if `detect` is set. `changes` are then
    `weights_key` and arguments of the network. In a folder, `weights` chooses `best`, `last` or a step.
    With `strict: False` among the `changes`, weights load even if they do not give their probe's output.
    """
    given = stored_path(location)
    file = given if given.is_file() else choose_weights(given, weights)
    if weights is not None and file == given:
        raise InputError(
            f"--weights chooses among a run folder's files, and {given} is one file. Leave it out."
        )
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))

    changes = dict(changes or {})
    strict = changes.pop("strict", True)
    if not isinstance(strict, bool):
        raise InputError(f"is true or false, not {strict!r}", key="strict")
    trusts = _trusting(trust, None if file == given else file)
    with importing_only(trusts, file):
        if file != given and file.suffix == ".pt":
            description, state = _in_checkpoint(file, changes, trust)
        else:
            description, state = in_file(file, file.local or file.read(), changes, detect)
        model = saved_model(with_stand_ins(description, trust), file)
        model.trusts = trusts
        model.load(state, default_device())
        if strict:
            check_probes(model)
    return model


def _trusting(trust: Collection[str], file_of_run: StoredPath | None) -> Callable[[str], bool]:
    def trusts(name: str) -> bool:
        module, _, attribute = name.partition(":")
        if module == "__main__" and not hasattr(sys.modules[module], attribute):
            return False
        return name in trust or (file_of_run is not None and is_own_code(name, file_of_run))

    return trusts


def check_probes(model: SavedModel) -> None:
    with strict_fp32():
        failure = probe_failure(model.module, model.description, model.device)
    if failure:
        raise InputError(
            f"{model.file} does not give the output that was saved with it: {failure}. The network's code "
            "has changed, or it depends on a value that is not among its weights, so its scores do not hold. "
            "Put back the code that it was trained with. To use it as it is, add strict=false after the "
            "model, or arguments={'strict': False} to raysr.load_model."
        )


def in_file(
    file: StoredPath, content: WeightsFile, changes: Mapping[str, Any], detect: bool
) -> tuple[dict[str, Any], State]:
    """The description and the weights in a weights file's content."""
    description = read_description(content) or {}
    if "style" in description:
        # What restates the file is no change. An exported .pth has its weights under `params`.
        held = {"weights_key": "params", **description.get("network", {})} if changes else {}
        _refuse_changes(
            file, {key: value for key, value in changes.items() if key not in held or held[key] != value}
        )
        return description, read_weights(content)
    if "discriminators" in description:
        raise InputError(
            f"{file} holds discriminators, for `weights:` in an experiment. Name the run folder."
        )
    if not detect:
        raise InputError(f"{file} is no model that raysr saved. Name a run folder, or its {BEST_WEIGHTS}.")
    return _foreign(file, content, dict(changes))


def _refuse_changes(file: StoredPath, changes: Mapping[str, Any]) -> None:
    if changes:
        raise InputError(f"{file} says itself which network it holds. Leave out {', '.join(changes)}.")


def _in_checkpoint(
    file: StoredPath, changes: Mapping[str, Any], trust: Collection[str]
) -> tuple[dict[str, Any], State]:
    """What the weights file of a trial's checkpoint held."""
    _refuse_changes(file, changes)
    saved = read_checkpoint(file)
    if "description" in saved:
        description = json.loads(saved["description"])
    else:  # an earlier raysr wrote it
        last = StoredPath(file.root, file.parts[:-2]) / LAST_WEIGHTS
        description = read_description(last.local or last.uri) or {}
        description.pop(PROBES_KEY, None)  # those of another step
        description |= {"step": saved["progress"]["step"], "scores": {}, **saved["yardstick"]}
    networks = saved["workbench"]["networks"] | saved["workbench"]["averages"]
    return description, saved_model(with_stand_ins(description, trust), file).state_in(networks)


def _foreign(file: StoredPath, content: WeightsFile, changes: dict[str, Any]) -> tuple[dict[str, Any], State]:
    """The description that raysr would have given the generator in another program's file."""
    key = changes.pop("weights_key", None)
    found = detect_generator(content, None if key is None else str(key), "generator", str(file))
    if found.channels not in ((1, 1), (3, 3)):
        raise InputError(
            f"{file} turns {found.channels[0]} channels into {found.channels[1]}, "
            "and raysr runs only grey and RGB networks"
        )
    for key in changes.keys() & {*GENERATORS.supplied, *GeneratorConfig.model_fields}:
        raise InputError("is found in the file, or has no meaning here. Leave it out.", key=key)
    hidden = GeneratorConfig.find_hidden(found, changes, file, "generator", "add KEY=VALUE after the model")
    network = GeneratorConfig.of_detected(found, hidden | changes).describe()
    shape = {"scale": found.scale, "channels": found.channels[0]}
    return {"style": SINGLE_UPSCALER_STYLE, "network": network, **shape}, found.state
