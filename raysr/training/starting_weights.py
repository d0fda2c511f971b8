"""`train.weights`: where the networks start that a user's style builds itself, without a section."""

import logging
from collections.abc import Mapping
from weakref import WeakSet

from torch import nn

from raysr.config.composition import under_any
from raysr.errors import InputError
from raysr.networks.catalog import BUILT_FROM_SECTIONS
from raysr.storage.paths import StoredPath
from raysr.weights.files import Weights, compare_keys, count_fitting
from raysr.weights.layouts import State
from raysr.weights.reference import WeightsRef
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
    file = WeightsRef.starting(place).holding(name)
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
    weights = Weights.read(file)
    if weights.is_checkpoint or (weights.card and weights.card.holds):
        return weights.networks().get(name)
    return weights.state(wanted=Wanted(count_fitting(network), name))
