"""Trained models, from a weights file, raysr's or another program's, a checkpoint or a run folder."""

import os
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from raysr.config.code_copy import CODE_KEY, SAVED, CodeCopy
from raysr.config.fields import resolve_location
from raysr.config.repository import is_file_reference
from raysr.config.user_code import is_reference, references_in, with_stand_ins
from raysr.data.seeding import CPU
from raysr.errors import InputError
from raysr.experiment.load import add_to_path
from raysr.models.bicubic import BICUBIC, Bicubic
from raysr.models.trust import check_copy, is_own_code
from raysr.networks.catalog import GENERATORS, GeneratorConfig
from raysr.networks.detection import detect_generator
from raysr.records.card import ModelCard
from raysr.records.folder import RunFolder, TrialFolder, parent_of
from raysr.storage.paths import StoredPath, near
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE, saved_model
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import SavedModel
from raysr.weights.files import Weights
from raysr.weights.probe import probe_failure
from raysr.weights.reference import WeightsRef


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
    device: torch.device | None = None,
    overrides: dict[str, Any] | None = None,
) -> SavedModel:
    """The model at a location, or `bicubic`. By default it is on a GPU if there is one.

    `trust` lists the `module:Class` types that the file may import. One of them replaces a class of its name
    that a script or notebook defined. The folder of a run that this user made needs none for their own code.
    In a folder, `weights` chooses `best`, `last` or a step.

    In a file without a card, an upscaler is sought if `detect` is set. `changes` are then `weights_key` and
    arguments of the network. With `strict: False` among them, weights load even if they fail their probe.
    With `code: saved` the user's modules are those of its run's own copy.
    Any other changes are refused, or else added to `overrides`.
    """
    device, changes = device or default_device(), dict(changes or {})
    add_to_path(Path.cwd())  # for the user's own networks and metrics
    if str(location).lower() == BICUBIC:
        _leave_over(changes, overrides, "bicubic has no arguments")
        return Bicubic(device)
    found = WeightsRef.find(stored_path(location)).choose(weights)
    strict = changes.pop("strict", True)
    if not isinstance(strict, bool):
        raise InputError(f"is true or false, not {strict!r}", key="strict")
    if is_reference(str(changes.get("type"))):  # the user has typed it
        trust = [*trust, changes["type"]]
    held, trusts = Weights.read(found.file), _trusting(trust, found)
    copy = CodeCopy()
    if changes.get(CODE_KEY) == SAVED:
        del changes[CODE_KEY]
        copy = _trusted_copy(held, trust)
    # A checkpoint has other entries than the model's, such as the networks without their averages.
    card = None if held.is_checkpoint and "weights_key" in changes else held.card
    with copy.importing(trusts, held.file):
        if card and card.style:
            # What restates the file is no change. An exported .pth has its weights under `params`.
            stated = {"weights_key": "params", **card.section_of("generator")}
            left = {key: value for key, value in changes.items() if key not in stated or stated[key] != value}
            _leave_over(left, overrides, f"{held.file} says itself which network it holds")
            model = saved_model(card.changed(**with_stand_ins(card.model_dump(), trust)), held.file)
            state = model.state_in(held.networks()) if held.is_checkpoint else held.state()
            model.load(state, device)
        elif card and card.holds:
            raise InputError(
                f"{held.file} holds discriminators, for `weights:` in an experiment. Name the run folder."
            )
        elif detect:
            dotted = {key: changes.pop(key) for key in list(changes) if "." in key}
            _leave_over(dotted, overrides, f"{held.file} has no keys of an experiment")
            model = _foreign(held, changes, device)
        else:
            raise InputError(
                f"{held.file} is no model that raysr saved. Name a run folder, or a file of one."
            )
        model.trusts, model.code = trusts, copy
        if strict:
            check_probes(model)
    return model


def load_content(content: bytes, original: SavedModel) -> SavedModel:
    """The model in a weights file that this process has just encoded from `original`, on the CPU."""
    held = Weights.read(original.file, content)
    assert held.card is not None
    # An exported card does not tell where a repository lies, so its reader names the file with --trust.
    files = [each for each in references_in(original.card.model_dump()) if is_file_reference(each)]
    card = held.card.changed(**with_stand_ins(held.card.model_dump(), files))
    return saved_model(card, original.file).load(held.state(), CPU)


def _leave_over(changes: Mapping[str, Any], overrides: dict[str, Any] | None, refusal: str) -> None:
    if changes and overrides is None:
        raise InputError(f"{refusal}. Leave out {', '.join(changes)}.")
    for key, value in changes.items():
        if overrides is not None and overrides.setdefault(key, value) != value:
            raise InputError("is given twice, and holds for all the models. Give it once.", key=key)


def _trusted_copy(held: Weights, trust: Collection[str]) -> CodeCopy:
    """The code that a file's run has kept, or that lies beside it in a bundle."""
    trial = TrialFolder.holding(held.file)
    run = trial.run if trial else RunFolder(parent_of(held.file))
    copy = CodeCopy.read(run.path)
    named = references_in(held.card.model_dump()) if held.card else []
    if not (references := [each for each in named if copy.holds(each)]):
        raise InputError(
            f"{near(run.path)} has no copy of any code that this model uses. Leave out {CODE_KEY}={SAVED}."
        )
    check_copy(copy, references, trust, run.code)
    return copy


def _trusting(trust: Collection[str], found: WeightsRef) -> Callable[[str], bool]:
    def trusts(name: str) -> bool:
        module, _, attribute = name.partition(":")
        if module == "__main__" and not hasattr(sys.modules[module], attribute):
            return False
        return name in trust or (found.trial is not None and is_own_code(name, found.trial.run.path))

    return trusts


def check_probes(model: SavedModel) -> None:
    with strict_fp32():
        failure = probe_failure(model.module, model.card, model.device)
    if failure:
        raise InputError(
            f"{model.file} does not give the output that was saved with it: {failure}. The network's code "
            "has changed, or it depends on a value that is not among its weights, so its scores do not hold. "
            f"Put back the code that it was trained with, or add {CODE_KEY}={SAVED} after the model for its "
            "run's own copy. To use it as it is, add strict=false after the "
            "model, or arguments={'strict': False} to raysr.load_model."
        )


def _with_own_network(held: Weights, key: Any, changes: dict[str, Any], device: torch.device) -> SavedModel:
    """Another program's weights in a class that the user names. Its own `scale` may be something else."""
    scale, channels = changes.pop("model_scale", None), changes.pop("model_channels", 3)
    if type(scale) is not int or scale < 1:
        raise InputError("is needed beside `type`, as in model_scale=4", key="model_scale")
    if channels not in (1, 3):
        raise InputError(f"is 1 or 3, not {channels!r}", key="model_channels")
    supplied = {"scale": scale, "upscale": scale, "num_in_ch": channels, "num_out_ch": channels}
    section = GeneratorConfig.of_values(changes | {"weights": held.file.uri, "weights_key": key})
    card = ModelCard(style=SINGLE_UPSCALER_STYLE, holds={"": "generator"})
    card = card.changed(network=section.describe(**supplied), scale=scale, channels=channels)
    return saved_model(card, held.file).load(section.create(**supplied).state_dict(), device)


def _foreign(held: Weights, changes: dict[str, Any], device: torch.device) -> SavedModel:
    """The generator in another program's file, with the card that raysr would have given it."""
    key = changes.pop("weights_key", None)
    if is_reference(str(changes.get("type"))):
        return _with_own_network(held, key, changes, device)
    found = detect_generator(held, None if key is None else str(key), "generator")
    if found.channels not in ((1, 1), (3, 3)):
        raise InputError(
            f"{held.file} turns {found.channels[0]} channels into {found.channels[1]}, "
            "and raysr runs only grey and RGB networks"
        )
    if given := sorted(changes.keys() & {*GENERATORS.supplied, *GeneratorConfig.model_fields}):
        raise InputError("is found in the file, or has no meaning here. Leave it out.", key=given[0])
    hidden = GeneratorConfig.find_hidden(found, changes, held, "generator", "add KEY=VALUE after the model")
    network = GeneratorConfig.of_detected(found, hidden | changes).describe()
    card = ModelCard(style=SINGLE_UPSCALER_STYLE, holds={"": "generator"})
    card = card.changed(network=network, scale=found.scale, channels=found.channels[0])
    if found.clips is not None:
        card = card.changed(clips=found.clips.model_dump())
    return saved_model(card, held.file).load(found.state, device)
