"""Translates what BasicSR's video models freeze at first, or train at another rate."""

from typing import Any

from raysr.config.fields import Natural, NonNegative, Positive
from raysr.experiment.importers.basicsr.model import Model
from raysr.experiment.importers.options import Options

# BasicSR looks for these words anywhere in a parameter's name.
_FLOW, _DEFORMABLE, _FUSION, _KEY_FRAMES = "*spynet*", "*dcn*", "*fusion*", "*edvr*"


def translate_groups(train: Options, model: Model) -> dict[str, Any]:
    """The generator's `parameter_groups`. BasicSR thaws at the start of the step that its key names."""
    groups: dict[str, Any] = {}
    if model.name == "EDVRModel":
        if train.get("tsa_iter", Natural, 0):
            groups["all_but_fusion"] = {"exclude": _FUSION, "after": train.copy("tsa_iter", Natural)}
        if train.get("dcn_lr_mul", Positive, 1) != 1:
            groups["deformable"] = {"match": _DEFORMABLE, "lr_factor": train.copy("dcn_lr_mul", Positive)}
    elif model.is_recurrent:
        if train.get("fix_flow", Natural, 0):
            groups["fixed_at_first"] = {
                "match": [_FLOW, _KEY_FRAMES],
                "after": train.copy("fix_flow", Natural),
            }
        if (factor := _flow_factor(train, model)) != 1:
            groups["flow"] = {"match": _FLOW, "lr_factor": factor}
    return groups


def _flow_factor(train: Options, model: Model) -> float:
    if not model.is_adversarial:
        return float(train.get("flow_lr_mul", NonNegative, 1))
    if train.get("fix_flow", Natural, 0):
        return float(train.get("lr_flow", NonNegative) / train.section("optim_g").get("lr", Positive))
    if "lr_flow" in train:
        train.note(
            "lr_flow", "is left out, since without `fix_flow` BasicSR trains the flow at the full rate too"
        )
    return 1


def check_network(root: Options) -> None:
    """Reads the keys of `network_g` that the built-in types lack."""
    options = root.section("network_g")
    if options.get("type", str) != "EDVR":
        return
    if "ema_decay" in options:  # the published files of EDVR-L have it here
        options.note(
            "ema_decay", "is left out: EDVR has no such argument. `train.ema_decay` gives an average."
        )
    middle = options.get("num_frame", Natural, 5) // 2
    if options.get("center_frame_idx", Natural, middle) != middle:
        options.refuse("center_frame_idx", f"can only be the middle frame here, which is {middle}")
