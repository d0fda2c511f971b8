"""Which generator a weights file holds: from its card, or else from its names and shapes."""

import inspect
import itertools
import json
import math
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from pydantic import BaseModel, ValidationError

from raysr.config.parts import named_parameters
from raysr.errors import InputError, RunError
from raysr.networks.clips import ClipForm
from raysr.networks.generators.families import spandrel_network
from raysr.networks.generators.published import PUBLISHED
from raysr.networks.hidden_arguments import HIDDEN_ARGUMENTS, hidden_arguments
from raysr.records.card import ModelCard
from raysr.weights.files import Weights
from raysr.weights.layouts import State, as_rrdbnet, count_under, is_basicsr_rcan, under_prefix
from raysr.weights.selection import Wanted

_WIDTH_OF_EDSR_L = 256


class UpscalerValues(BaseModel):
    """What the card of an upscaler holds."""

    scale: int
    channels: int
    network: dict[str, Any] = {}
    """Its section, if it is one network."""
    networks: dict[str, dict[str, Any]] = {}
    """Otherwise that of each, by name."""
    clips: ClipForm | None = None
    further_inputs: list[dict[str, Any]] = []


@dataclass(frozen=True)
class Detected:
    """The generator that a weights file holds."""

    section: dict[str, Any]
    """`type` and its arguments."""
    state: State
    scale: int
    channels: tuple[int, int]
    """Of the input, and of the output."""
    hidden: dict[str, list[Any]] = field(default_factory=dict)
    """The arguments that the weights do not show, each with its usual values and the default first."""
    clips: ClipForm | None = None
    """How it takes clips. None for a network of single images."""

    def section_with(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """`type: spandrel` keeps the network's own arguments under `arguments`."""
        inner = changes.keys() - self.section.keys() if self.section["type"] == "spandrel" else set()
        section = self.section | {key: value for key, value in changes.items() if key not in inner}
        if inner:
            section["arguments"] = section["arguments"] | {key: changes[key] for key in inner}
        return section


def detect_generator(weights: Weights, key: str | None, name: str) -> Detected:
    """`key` is the entry to read, and `name` the network's name."""
    source = str(weights.file)
    if not weights.is_checkpoint and weights.card and weights.card.style:
        return _described(weights.card, weights.state(), key, name, source)
    try:
        state = weights.state(key, Wanted(_is_generator, name))
        if _is_video_network(state):
            return _video_generator(state, source)
        if "basic_module.0.basic_module.0.weight" in state:
            raise InputError(
                f"{source} holds SpyNet, which finds motion. Give it to `basicvsr` as `spynet_path`."
            )
        found = _basicsr_generator(state)
        if found is None:
            return _by_spandrel(state, source)
        return replace(found, hidden=hidden_arguments(found.section["type"], found.section))
    except (InputError, RunError):
        raise
    except (KeyError, IndexError, ValueError, RuntimeError, AssertionError, ZeroDivisionError) as error:
        raise InputError(
            f"{source} resembles a known network, but its weights do not fit that ({error!r:.300}). "
            "To train from it, give the network's `type` and arguments, with `strict: false`."
        ) from error


def _is_generator(state: State) -> bool:
    if _is_video_network(state) or _basicsr_generator(state) is not None:
        return True
    import spandrel

    return any(support.detect(state) for support in spandrel.MAIN_REGISTRY)


def _described(card: ModelCard, state: State, key: str | None, name: str, source: str) -> Detected:
    try:
        saved = UpscalerValues.model_validate(card.values)
    except ValidationError:
        saved = None
    if saved is None or not (saved.network or saved.networks):
        raise InputError(f"{source} is a {card.style} model, which does not enlarge one image")
    if not (networks := saved.networks):
        if key not in (None, "params"):  # where an exported .pth has it
            raise InputError(f"{source} has no entry '{key}': it holds one network. Leave the key out.")
        return Detected(
            saved.network, state, saved.scale, (saved.channels, saved.channels), clips=saved.clips
        )
    name = key or (next(iter(networks)) if len(networks) == 1 else name)
    if name not in networks:
        raise InputError(f"{source} holds the networks {', '.join(networks)}. Name one as `weights_key`.")
    section = networks[name]
    scales = (section[key] for key in ("scale", "upscale", "upscaling_factor", "up_scale") if key in section)
    channels = tuple(section.get(key, saved.channels) for key in ("num_in_ch", "num_out_ch"))
    return Detected(section, under_prefix(state, f"networks.{name}"), next(scales, saved.scale), channels)


def _basicsr_generator(state: State) -> Detected | None:
    """BasicSR's own networks. spandrel lacks EDSR and MSRResNet, and names the others' weights otherwise."""
    if "body.0.weight" in state and "body.0.bias" in state and "body.2.weight" in state:
        return _compact(state)
    state = as_rrdbnet(state)
    if "conv_first.weight" not in state or "conv_last.weight" not in state:
        return None
    width, channels = state["conv_first.weight"].shape[:2]
    outputs, blocks = len(state["conv_last.weight"]), count_under(state, "body")
    common = {"num_in_ch": channels, "num_out_ch": outputs, "num_feat": width, "num_block": blocks}
    if "body.0.rdb1.conv1.weight" in state:
        return _rrdbnet(state, common)
    if is_basicsr_rcan(state):
        scale = _shuffle_scale(state, "upsample.")
        section = {
            "type": "rcan",
            "scale": scale,
            "n_colors": channels,
            "n_feats": width,
            "n_resgroups": blocks,
            "n_resblocks": count_under(state, "body.0.residual_group"),
            "reduction": width // len(state["body.0.residual_group.0.rcab.3.attention.1.weight"]),
        }
        return Detected(section, state, scale, (channels, outputs))
    if "body.0.conv1.weight" in state and "conv_hr.weight" in state:
        scale = _shuffle_scale(state, "upconv")
        return Detected({"type": "msrresnet", **common, "upscale": scale}, state, scale, (channels, outputs))
    if "body.0.conv1.weight" in state and "conv_after_body.weight" in state:
        scale = _shuffle_scale(state, "upsample.")
        res_scale = 0.1 if width >= _WIDTH_OF_EDSR_L else 1.0
        section = {"type": "edsr", **common, "upscale": scale, "res_scale": res_scale}
        return Detected(section, state, scale, (channels, outputs))
    return None


def _shuffle_scale(state: State, prefix: str) -> int:
    """The scale of the pixel shuffles behind the convolutions with this prefix."""
    kernels = (value for key, value in state.items() if key.startswith(prefix) and key.endswith(".weight"))
    return math.prod(math.isqrt(kernel.shape[0] // kernel.shape[1]) for kernel in kernels)


def _compact(state: State) -> Detected | None:
    if not all(key.startswith("body.") and key.count(".") == 2 for key in state):
        return None
    width, channels = state["body.0.weight"].shape[:2]
    last = count_under(state, "body") - 1
    scale = math.isqrt(len(state[f"body.{last}.weight"]) // channels)
    activation = "prelu" if "body.1.weight" in state else "leakyrelu"
    sizes = {"num_in_ch": channels, "num_out_ch": channels, "num_feat": width, "num_conv": last // 2 - 1}
    section = {"type": "compact", **sizes, "upscale": scale, "act_type": activation}
    return Detected(section, state, scale, (channels, channels))


def _rrdbnet(state: State, common: dict[str, Any]) -> Detected | None:
    doublings = sum(key.startswith("conv_up") and key.endswith(".weight") for key in state)
    inputs, outputs = common["num_in_ch"], common["num_out_ch"]
    if any(".conv1x1." in key for key in state) or doublings < 2:
        return None  # ESRGAN+, or an x1 or x2 that does not fold its input
    fold = {4 * outputs: 2, 16 * outputs: 4}.get(inputs, 1) if doublings == 2 else 1
    scale = 2**doublings // fold
    section = {
        "type": "rrdbnet",
        **common,
        "num_in_ch": inputs // fold**2,
        "scale": scale,
        "num_grow_ch": len(state["body.0.rdb1.conv1.weight"]),
    }
    return Detected(section, state, scale, (inputs // fold**2, outputs))


def _is_video_network(state: State) -> bool:
    return "conv_last.weight" in state and any(key.startswith(("spynet.", "pcd_align.")) for key in state)


def _video_generator(state: State, source: str) -> Detected:
    for prefix, name in {"edvr.": "IconVSR", "deform_align.": "BasicVSR++"}.items():
        if any(key.startswith(prefix) for key in state):
            raise InputError(
                f"{source} holds {name}. Of BasicSR's video networks, raysr has BasicVSR and EDVR."
            )
    outputs = len(state["conv_last.weight"])
    scale = _head_scale(state)
    if "backward_trunk.main.0.weight" in state:
        width, blocks = len(state["fusion.weight"]), count_under(state, "backward_trunk.main.2")
        section = {"type": "basicvsr", "num_feat": width, "num_block": blocks, "upscale": scale}
        return Detected(section, state, scale, (outputs, outputs), clips=ClipForm())
    attends, deblurs = "fusion.feat_fusion.weight" in state, "conv_1x1.weight" in state
    shrinks = "predeblur.stride_conv_hr1.weight" in state
    width, fused = state["fusion.feat_fusion.weight" if attends else "fusion.weight"].shape[:2]
    scale = 1 if shrinks else scale
    section = {
        "type": "edvr",
        "num_in_ch": outputs,
        "num_out_ch": outputs,
        "num_feat": width,
        "num_frame": fused // width,
        "deformable_groups": len(state["pcd_align.cas_dcnpack.conv_offset.weight"])
        // 27,  # 9 x (y, x, weight)
        "num_extract_block": count_under(state, "feature_extraction"),
        "num_reconstruct_block": count_under(state, "reconstruction"),
        "hr_in": shrinks,
        "with_predeblur": deblurs,
        "with_tsa": attends,
        "upscale": scale,
    }
    return Detected(section, state, scale, (outputs, outputs), clips=ClipForm(frames=fused // width))


def _head_scale(state: State) -> int:
    """Each `upconv` shuffles its outputs into as many channels as the next convolution takes."""
    names = sorted(key for key in state if key.startswith("upconv") and key.endswith(".weight"))
    kernels = [state[name] for name in (*names, "conv_hr.weight")]
    return math.prod(math.isqrt(len(each) // after.shape[1]) for each, after in itertools.pairwise(kernels))


def _by_spandrel(state: State, source: str) -> Detected:
    import spandrel

    try:
        with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):  # torch warns of spandrel
            found = spandrel.ModelLoader().load_from_state_dict(dict(state))
    except spandrel.UnsupportedModelError:
        raise InputError(
            f"{source} holds no generator that raysr or spandrel knows; its first weight is "
            f"'{next(iter(state))}'. To train from it, give the network's `type` and arguments."
        ) from None
    name = found.architecture.name
    if not isinstance(found, spandrel.ImageModelDescriptor) or found.size_requirements.square:
        raise InputError(f"{source} holds {name}, which works only with a mask or on square images")
    network, kind = found.model, type(found.model).__name__
    defaults = {key: value.default for key, value in inspect.signature(type(network)).parameters.items()}
    arguments = network.hyperparameters
    changed = {key: value for key, value in arguments.items() if key in defaults and value != defaults[key]}
    is_named = kind.lower() in PUBLISHED.keys() & HIDDEN_ARGUMENTS.keys()
    offered = named_parameters(PUBLISHED[kind.lower()]) if is_named else None
    if offered is not None and changed.keys() <= offered.keys():
        section = {"type": kind.lower(), **{key: arguments[key] for key in offered if key in arguments}}
    else:
        section = _spandrel_section(found, changed, source)
    channels = (found.input_channels, found.output_channels)
    hidden = hidden_arguments(section["type"], arguments)
    return Detected(json.loads(json.dumps(section)), network.state_dict(), found.scale, channels, hidden)


def _exported_name(found: Any) -> str:
    package = sys.modules[type(found.architecture).__module__]
    names = (name for name in package.__all__ if getattr(package, name) is type(found.model))
    return f"{package.__name__.rpartition('.')[2]}.{next(names, type(found.model).__name__)}"


def _spandrel_section(found: Any, arguments: dict[str, Any], source: str) -> dict[str, Any]:
    """The section of a `type: spandrel`. It is run once, since some networks need spandrel's wrapper code."""
    section = {
        "architecture": _exported_name(found),
        "arguments": arguments,
        "scale": found.scale,
        "minimum": max(found.size_requirements.minimum, 1),
        "multiple_of": found.size_requirements.multiple_of,
    }
    refusal = f"{source} holds {found.architecture.name}, which runs only through spandrel's own call"
    with torch.random.fork_rng([]), torch.no_grad():
        image = torch.rand(1, found.input_channels, 32, 32)
        try:
            network = spandrel_network(**json.loads(json.dumps(section))).eval()
            network.load_state_dict(found.model.state_dict())
            ours = network(image).clamp(0, 1)
        except (TypeError, AttributeError, RuntimeError, InputError) as error:
            raise InputError(refusal) from error
        theirs = found(image)
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs, atol=1e-3):
        raise InputError(refusal)
    return {"type": "spandrel", **section}
