"""The same weights under the names that other programs give them."""

import re
from collections.abc import Mapping, Sequence

from torch import Tensor, nn

State = dict[str, Tensor]

# BasicSR's name, and spandrel's. `#` matches a number and `*` the rest of the name.
_RCAN = (
    ("conv_first.*", "head.0.*"),
    ("body.#.residual_group.#.rcab.3.attention.1.*", "body.#.body.#.body.3.conv_du.0.*"),
    ("body.#.residual_group.#.rcab.3.attention.3.*", "body.#.body.#.body.3.conv_du.2.*"),
    ("body.#.residual_group.#.rcab.*", "body.#.body.#.body.*"),
    ("body.#.conv.*", "body.#.body.{blocks}.*"),
    ("conv_after_body.*", "body.{groups}.*"),
    ("upsample.*", "tail.0.*"),
    ("conv_last.*", "tail.1.*"),
)
_RCAN_MEANS = ("sub_mean.", "add_mean.")
_FIRST_ESRGAN_X4 = (
    ("model.0.*", "conv_first.*"),
    ("model.1.sub.#.RDB#.conv#.0.*", "body.#.rdb#.conv#.*"),
    ("model.1.sub.#.weight", "conv_body.weight"),
    ("model.1.sub.#.bias", "conv_body.bias"),
    ("model.3.*", "conv_up1.*"),
    ("model.6.*", "conv_up2.*"),
    ("model.8.*", "conv_hr.*"),
    ("model.10.*", "conv_last.*"),
)
_SECOND_ESRGAN = (
    ("RRDB_trunk.#.RDB#.*", "body.#.rdb#.*"),
    ("trunk_conv.*", "conv_body.*"),
    ("upconv#.*", "conv_up#.*"),
    ("HRconv.*", "conv_hr.*"),
)


def under_prefix(state: State, prefix: str) -> State:
    """The weights whose names begin with `prefix.`, without it. An empty prefix gives them all."""
    start = f"{prefix}." if prefix else ""
    return {key.removeprefix(start): value for key, value in state.items() if key.startswith(start)}


def with_prefixes(states: Mapping[str, State]) -> State:
    """Several state dicts as one, from which `under_prefix` gives each back."""
    return {
        f"{prefix}.{key}" if prefix else key: value
        for prefix, state in states.items()
        for key, value in state.items()
    }


def count_under(state: Mapping[str, Tensor], prefix: str) -> int:
    """How many numbered parts a sequence has."""
    found = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", key) for key in state)
    return max((int(match[1]) + 1 for match in found if match), default=0)


def is_basicsr_rcan(state: Mapping[str, Tensor]) -> bool:
    return "body.0.residual_group.0.rcab.0.weight" in state


def as_rrdbnet(state: State) -> State:
    """Rename from the two layouts that ESRGAN's authors used before BasicSR's. Any other stays as it is."""
    if "model.1.sub.0.RDB1.conv1.0.weight" in state and count_under(state, "model") == 11:
        return _renamed(state, _FIRST_ESRGAN_X4)
    return _renamed(state, _SECOND_ESRGAN) if "RRDB_trunk.0.RDB1.conv1.weight" in state else state


def fitted_to(kind: str, network: nn.Module, state: State) -> State:
    """A file's weights under the names that a built-in type has for them."""
    if kind == "rrdbnet" or (kind.startswith("esrgan") and hasattr(network, "conv_body")):
        return as_rrdbnet(state)
    if kind == "omnisr":  # its authors' files hold a profiler's counters
        return {key: value for key, value in state.items() if not key.endswith(("total_ops", "total_params"))}
    if kind == "rcan" and is_basicsr_rcan(state):
        names = _rcan_names(count_under(state, "body"), count_under(state, "body.0.residual_group"))
        means = {key: value for key, value in network.state_dict().items() if key.startswith(_RCAN_MEANS)}
        return _renamed(state, names) | means
    return state


def as_basicsr_rcan(state: State) -> State:
    names = _rcan_names(count_under(state, "body") - 1, count_under(state, "body.0.body") - 1)
    trained = {key: value for key, value in state.items() if not key.startswith(_RCAN_MEANS)}
    return _renamed(trained, [(ours, theirs) for theirs, ours in names])


def _rcan_names(groups: int, blocks: int) -> list[tuple[str, str]]:
    return [(theirs, ours.format(groups=groups, blocks=blocks)) for theirs, ours in _RCAN]


def _renamed(state: State, names: Sequence[tuple[str, str]]) -> State:
    """Rename each key by the first pattern that fits. The others stay, so that loading reports them."""
    rules = [
        (
            re.compile(re.escape(old).replace(r"\#", r"(\d+)").replace(r"\*", "(.+)")),
            re.sub("[#*]", "{}", new),
        )
        for old, new in names
    ]

    def rename(key: str) -> str:
        matches = ((pattern.fullmatch(key), new) for pattern, new in rules)
        return next((new.format(*match.groups()) for match, new in matches if match), key)

    return {rename(key): value for key, value in state.items()}
