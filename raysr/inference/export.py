"""`raysr export`: a model as a file for other programs, tried before it is written."""

import io
import warnings
from collections.abc import Sequence

import torch
from torch import nn

from raysr.errors import InputError, RunError
from raysr.inference.onnx_export import OnnxOptions, as_onnx
from raysr.inference.onnx_graph import require_onnx
from raysr.inference.reference import TOLERANCE, Reference, agreement, photo_like, usual_inputs
from raysr.networks.generators.families import rcan
from raysr.networks.resemblance import warning_if_unlike
from raysr.networks.weights.files import encode_weights, read_description, read_weights
from raysr.networks.weights.layouts import State, as_basicsr_rcan
from raysr.storage.destinations import check_writable, identity
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import saved_model
from raysr.styles.paired.saved_model import ImageUpscaler
from raysr.training.saved_model import SavedModel

_PLAIN = OnnxOptions()


def check_format(target: StoredPath, options: OnnxOptions = _PLAIN) -> None:
    check_writable(target, suffixes=(".safetensors", ".pth", ".onnx"))
    if target.suffix == ".onnx":
        require_onnx()
    elif options != _PLAIN:
        raise InputError(f"--precision, --size and --opset are for .onnx files, not for {target.name}")


@torch.no_grad()
def export_model(
    model: SavedModel, target: StoredPath, options: OnnxOptions = _PLAIN, sources: Sequence[StoredPath] = ()
) -> list[str]:
    """Writes the file, and says what was checked. It overwrites neither the model nor `sources`."""
    if identity(target) in map(identity, (model.file, *sources)):
        raise InputError(f"this would overwrite the model itself, {target}. Choose another OUT.")
    # On the CPU, where ONNX Runtime runs and where no TF32 blurs the comparison.
    model.module.cpu()
    model.device = torch.device("cpu")
    if isinstance(model, ImageUpscaler):
        model.require_lr_alone()
        inputs = [[photo_like(model.channels, (1, *options.size))]] if options.size else usual_inputs(model)
        reference = Reference.of(model, inputs, warning_if_unlike(model.module, str(model.file)))
        model = model.as_network() or model
    elif options.size:
        raise model.refusal("take images of any size. Leave out --size.")
    else:
        reference = Reference.of(model, usual_inputs(model))
    try:
        if target.suffix == ".onnx":
            content, checks = as_onnx(model, reference, options)
        else:
            content, checks = (_pth if target.suffix == ".pth" else _safetensors)(model, reference)
    except RunError as error:
        raise RunError(f"{target.name} was not written: {error}") from error
    target.write(content)
    return checks


def _reloaded(model: SavedModel, content: bytes) -> nn.Module:
    description = read_description(content) or model.description
    return saved_model(description, model.file).load(read_weights(content), torch.device("cpu")).module


def _safetensors(model: SavedModel, reference: Reference) -> tuple[bytes, list[str]]:
    content = encode_weights(model.module.state_dict(), model.description)
    checks = [reference.confirm("raysr", _reloaded(model, content))]
    if isinstance(model, ImageUpscaler):
        checks.append(_in_spandrel(read_weights(content), reference))
    return content, checks


def _pth(model: SavedModel, reference: Reference) -> tuple[bytes, list[str]]:
    if not isinstance(model, ImageUpscaler):
        raise model.refusal(
            "enlarge single images, as programs that read a .pth expect. Use .onnx or .safetensors."
        )
    if model.as_network() is None:
        raise InputError(
            f"{model.file} is a chain of steps, which a .pth cannot hold. Use .onnx or .safetensors."
        )
    state = {key: tensor.contiguous() for key, tensor in model.module.state_dict().items()}
    entries = {"params": state}
    if _is_basicsrs_rcan(model):
        # BasicSR and spandrel name its weights differently, and look under different keys.
        entries = {"params": as_basicsr_rcan(state), "state_dict": state}
    file = io.BytesIO()
    torch.save(entries, file)
    content = file.getvalue()
    reloaded = _reloaded(model, content)
    saved = torch.load(io.BytesIO(content), weights_only=True)
    return content, [
        reference.confirm("the same network with these weights", reloaded),
        _in_spandrel(saved, reference),
    ]


def _is_basicsrs_rcan(model: ImageUpscaler) -> bool:
    """BasicSR's has no other options, and fixes the mean that files from spandrel may have trained."""
    section, state = model.description["network"], model.module.state_dict()
    fixed = {"type": "rcan", "norm": True, "kernel_size": 3, "act_mode": "relu", "unshuffle_mod": False}
    if any(section.get(key) != value for key, value in fixed.items()):
        return False
    smallest = rcan(n_feats=1, n_resgroups=1, n_resblocks=1, reduction=1, rgb_range=section["rgb_range"])
    return all(
        torch.equal(state[key], value) for key, value in smallest.state_dict().items() if "_mean." in key
    )


def _in_spandrel(saved: State, reference: Reference) -> str:
    """What chaiNNer and ComfyUI, which load through spandrel, will make of the file."""
    import spandrel

    advice = "so chaiNNer and ComfyUI cannot use this file. An .onnx holds the network too."
    with warnings.catch_warnings(action="ignore"):  # torch's, on spandrel's code
        try:
            found = spandrel.ModelLoader().load_from_state_dict(dict(saved))
            # Only the last image: spandrel pads others in its own way, which shows at their edges.
            difference = Reference(reference.inputs[-1:], reference.outputs[-1:]).difference(
                found, clamped=True
            )
        except spandrel.UnsupportedModelError:
            return f"spandrel does not know this network, {advice}"
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError, AssertionError) as error:
            return f"spandrel fails on a network with these arguments ({type(error).__name__}), {advice}"
    if difference > TOLERANCE:
        return f"spandrel takes it for another {found.architecture.name} and gives another output, {advice}"
    return agreement(f"spandrel, as {found.architecture.name},", difference)
