"""`train.weights`: where the networks start that a user's style builds itself, without a section."""

import logging
from collections.abc import Mapping
from weakref import WeakSet

from torch import nn

from raysr.config.composition import under_any
from raysr.errors import InputError
from raysr.networks.catalog import BUILT_FROM_SECTIONS
from raysr.storage.paths import StoredPath
from raysr.training.checkpoint.files import read_checkpoint
from raysr.weights.files import compare_keys, count_fitting, read_description, read_weights
from raysr.weights.layouts import State
from raysr.weights.run_folders import find_trial, find_weights_of
from raysr.weights.selection import Wanted

log = logging.getLogger(__name__)

_KEY = "train.weights"
_AFRESH: WeakSet[nn.Module] = WeakSet()
_STARTED: WeakSet[nn.Module] = WeakSet()


def check_starting_weights(networks: Mapping[str, nn.Module]) -> None:
    """Refuses a `train.weights` that holds none of a style's networks. Some may be new, as a critic is."""
    afresh = [name for name, network in networks.items() if network in _AFRESH]
    if afresh and not any(network in _STARTED for network in networks.values()):
        raise InputError(
            f"holds no network called {' or '.join(map(repr, afresh))}, so all would start at random. Give "
            "the networks the names that they were saved under, or set this to null.",
            key=_KEY,
        )


def load_namesake(network: nn.Module, name: str, place: StoredPath) -> None:
    """Give the network the weights of that name. A part made from a section keeps what that has given it."""
    sections = [prefix for prefix, part in network.named_modules() if part in BUILT_FROM_SECTIONS]
    present = network.state_dict()
    kept = {key: value for key, value in present.items() if "" in sections or under_any(key, sections)}
    if len(kept) == len(present):
        return
    file = place if place.is_file() else find_trial(place)[1]
    file = file if name in _held(file) else find_weights_of(name, place)
    if (saved := _read(network, name, file)) is None:
        log.warning("%s has no network '%s', so that starts afresh.", file, name)
        _AFRESH.add(network)
        return
    state = {key: value for key, value in saved.items() if not under_any(key, sections)} | kept
    if not (keys := compare_keys(network, state)).exact:
        raise InputError(
            f"the weights in {file} do not fit the network '{name}':\n{keys}\n"
            f"Check the keys that it is built from, or set `{_KEY}` to null.",
            key=_KEY,
        )
    network.load_state_dict(state, strict=False)
    _STARTED.add(network)
    log.info("The network '%s' starts from %s.", name, file)


def _read(network: nn.Module, name: str, file: StoredPath) -> State | None:
    if file.suffix == ".pt":
        saved = read_checkpoint(file)["workbench"]
        state: State | None = (saved["networks"] | saved["averages"]).get(name)
        return state
    if (held := _held(file)) and name not in held:
        return None
    return read_weights(file.local or file.uri, held.get(name) or None, Wanted(count_fitting(network), name))


def _held(file: StoredPath) -> dict[str, str]:
    """In the weights file of a user's style: each network's prefix, by its name."""
    description = read_description(file.local or file.uri) or {}
    return {name: prefix for prefix, name in description.get("holds", {}).items()}
