"""The arguments that change a generator's output but leave no trace in its weights, and finding them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from raysr.errors import InputError
from raysr.networks.resemblance import mismatch, probe_image

_DIV2K_MEAN = [0.4488, 0.4371, 0.4040]

HIDDEN_ARGUMENTS: dict[str, dict[str, Sequence[Any]]] = {
    "msrresnet": {},
    "rrdbnet": {},
    "compact": {"act_type": ["leakyrelu", "relu"]},
    "edsr": {"res_scale": [1.0, 0.1], "img_range": [255.0, 1.0], "rgb_mean": [_DIV2K_MEAN]},
    "swinir": {"img_range": [1.0, 255.0], "qk_scale": [None]},
    "hat": {"img_range": [1.0, 255.0], "conv_scale": [0.01], "qk_scale": [None]},
    "dat": {"img_range": [1.0, 255.0], "qk_scale": [None]},
    "rcan": {"rgb_range": [255, 1], "act_mode": ["relu", "leaky_relu", "elu", "silu", "gelu"]},
    "span": {"img_range": [255.0, 1.0], "rgb_mean": [_DIV2K_MEAN]},
    "realplksr": {"norm_groups": [4]},
    "safmn": {},
    "omnisr": {"window_size": [8]},
    "spandrel": {"img_range": [1.0, 255.0]},
}
"""For each type, the usual values of each. The first is the default, unless detection has chosen another."""

# A type's hidden argument has no effect, or does show, where this other one has this value.
_NOT_HIDDEN_WITH = {
    "act_type": ("act_type", "prelu"),
    "norm_groups": ("layer_norm", True),
    "window_size": ("pe", True),
    "img_range": ("norm", False),
    "rgb_range": ("norm", False),
    "rgb_mean": ("norm", False),
}
# Mismatches. Below the first, the defaults are kept untried. Another value must come below the second.
_GOOD, _ACCEPTABLE = 0.02, 0.05
_CLEAR_FACTOR = 3


def hidden_arguments(kind: str, detected: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values to try for a network with these detected arguments, the default first."""
    hidden = {}
    for key, usual in HIDDEN_ARGUMENTS[kind].items():
        other, value = _NOT_HIDDEN_WITH.get(key, ("", ""))
        if detected.get(other) != value and (kind != "spandrel" or key in detected):
            default = detected.get(key, usual[0])
            hidden[key] = [default, *(each for each in usual if each != default)]
    return hidden


@torch.no_grad()
def probe_arguments(
    hidden: Mapping[str, Sequence[Any]],
    build: Callable[[dict[str, Any]], nn.Module],
    channels: int,
    source: str,
    advice: str,
) -> dict[str, Any]:
    """The values that must replace their defaults for the output to resemble the input.

    Random weights resemble it with no value, or about as well with each, so they keep the defaults.
    Where the defaults are plainly wrong and no other value is plainly right, the error ends in `advice`.
    """
    defaults, *others = (dict(zip(hidden, each, strict=True)) for each in itertools.product(*hidden.values()))
    image = probe_image(channels)

    def error(values: dict[str, Any]) -> float:
        with torch.random.fork_rng([]):
            return mismatch(image, build(values).eval()(image.clone()))

    if not others or (usual := error(defaults)) < _GOOD:
        return {}
    errors = [error(values) for values in others]
    if min(errors) > usual / _CLEAR_FACTOR:
        return {}
    if min(errors) > _ACCEPTABLE:
        raise InputError(
            f"{source} does not store {', '.join(hidden)}, and with their usual values its output is unlike "
            f"its input. Look up what it was trained with, and {advice}."
        )
    # Of those about as good as the best, the one with the fewest changes, since only those are proven.
    changes = [{key: value for key, value in values.items() if value != defaults[key]} for values in others]
    return min((each for each, off in zip(changes, errors, strict=True) if off <= 1.5 * min(errors)), key=len)
