"""Which of a file's tensors are one network's: those under an entry, such as `params`, or a prefix."""

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from raysr.errors import InputError, suggest
from raysr.weights.layouts import State, under_prefix

log = logging.getLogger(__name__)

_USUAL_ENTRIES = ("params_ema", "params", "state_dict", "model_state_dict")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.")  # from DistributedDataParallel and torch.compile
_DEEPEST = 4
_LISTED = 12


class Wanted(NamedTuple):
    """The network that weights are sought for."""

    fit: Callable[[State], int]
    """How well some weights fit it. 0 is not at all."""
    name: str | None = None
    """Its name in an experiment, such as `discriminator`. Only such a network can have a `weights_key`."""


def select_state(content: Any, key: str | None, wanted: Wanted | None, source: str) -> State:
    """The weights under `key`, else under the usual or the only entry, else wherever they fit best."""
    entries = _entries(content, "")
    if not entries:
        raise InputError(f"{source} holds no weights. Save the network's state_dict() and use that file.")
    everything = {path + name: tensor for path, state in entries.items() for name, tensor in state.items()}
    if key is not None:
        everything = _under_key(everything, key.rstrip("."), source, bare=list(entries) == [""])
        entries = {"": everything}
    usual = [entries[f"{entry}."] for entry in _USUAL_ENTRIES if f"{entry}." in entries]
    if len(entries) == 1:
        usual += entries.values()
    state = _unwrapped(usual[0] if usual else everything)
    if wanted is not None and wanted.fit(state):
        return state
    groups = _groups(everything)
    best = _best_groups(groups, wanted) if wanted else []
    if len(best) == 1:
        log.info("Reading the weights under `%s` in %s.", best[0], source)
        return groups[best[0]]
    if usual and not best:
        return state  # loading it says what does not fit
    advice = "Save the right one to a file of its own."
    if wanted and wanted.name:
        advice = (
            "Name one as `weights_key` in an experiment, or with weights_key=NAME after a command's MODEL."
        )
    names = best or [path.rstrip(".") for path in entries if path]
    raise InputError(f"{source} has weights under each of {', '.join(names[:_LISTED])}. {advice}")


def _entries(content: Any, path: str) -> dict[str, State]:
    """The tensors of each mapping in the content, by its path with a dot at the end."""
    if not isinstance(content, Mapping) or path.count(".") > _DEEPEST:
        return {}
    items = [(key, value) for key, value in content.items() if isinstance(key, str)]
    own = {key: value for key, value in items if isinstance(value, Tensor)}
    found = {path: own} if own else {}
    for key, value in items:
        found |= _entries(value, f"{path}{key}.")
    return found


def _groups(state: State) -> dict[str, State]:
    """The weights under each prefix that could be a network's. A number in a name marks a layer."""
    groups: dict[str, State] = {}
    for key, tensor in state.items():
        parts = key.split(".")
        for depth, part in enumerate(parts[:-1][:_DEEPEST], start=1):
            if part.isdigit():
                break
            groups.setdefault(".".join(parts[:depth]), {})[".".join(parts[depth:])] = tensor
    return {prefix: _unwrapped(group) for prefix, group in groups.items()}


def _under_key(state: State, key: str, source: str, *, bare: bool) -> State:
    """The key can leave out the start of the path: `generator` finds `state_dict.generator`."""
    prefixes = sorted(_groups(state), key=lambda prefix: prefix.count("."))
    for prefix in (key, *(prefix for prefix in prefixes if prefix.endswith(f".{key}"))):
        if found := under_prefix(state, prefix):
            return found
    offer = suggest(key, [prefix.rpartition(".")[2] for prefix in prefixes[:_LISTED]])
    advice = " If it is one bare state dict, leave the key out." if bare else ""
    raise InputError(f"{source} has no entry '{key}'. {offer}{advice}")


def _best_groups(groups: dict[str, State], wanted: Wanted) -> list[str]:
    """What has the network's name wins, then the better fit, then a moving average, then the outer one."""
    ranks = {}
    for prefix, group in groups.items():
        named, fit = wanted.name in re.sub(r"_ema\b", "", prefix).split("."), wanted.fit(group)
        if named or fit:
            ranks[prefix] = named, fit, re.split(r"[\W_]", prefix.lower()).count("ema"), -prefix.count(".")
    return [prefix for prefix, rank in ranks.items() if rank == max(ranks.values())]


def _unwrapped(state: State) -> State:
    for prefix in _WRAPPER_PREFIXES:
        if all(key.startswith(prefix) for key in state):
            return _unwrapped({key.removeprefix(prefix): state[key] for key in state})
    return state
