"""`raysr export`: a model as a file for other programs, tried before it is written."""

import copy
import tempfile
import warnings
from pathlib import Path

import torch

from raysr.errors import InputError, RunError
from raysr.models.bicubic import Bicubic
from raysr.models.export.local_paths import without_local_paths
from raysr.models.export.onnx_export import OnnxOptions, as_onnx
from raysr.models.export.onnx_graph import require_onnx
from raysr.models.load import check_probes, load_content
from raysr.models.reference import (
    TOLERANCE,
    Reference,
    agreement,
    clip_form,
    example_inputs,
    upscaler_input,
    usual_inputs,
)
from raysr.networks.generators.families import rcan
from raysr.networks.hidden_arguments import HIDDEN_ARGUMENTS
from raysr.networks.resemblance import warning_if_unlike
from raysr.records.card import ModelCard
from raysr.storage.destinations import check_writable
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE
from raysr.training.interface.saved_model import SavedModel, Upscaling
from raysr.weights.files import encode_pth, encode_weights
from raysr.weights.layouts import as_basicsr_rcan
from raysr.weights.probe import Call, probe_failure, take_probe, with_probes

BUNDLE_SUFFIX = ".zip"
_PLAIN = OnnxOptions()


def check_format(target: StoredPath, options: OnnxOptions = _PLAIN) -> None:
    check_writable(target, suffixes=(".safetensors", ".pth", ".onnx", BUNDLE_SUFFIX))
    if target.suffix == ".onnx":
        require_onnx()
    elif options != _PLAIN:
        raise InputError(f"--precision, --size and --opset are for .onnx files, not for {target.name}")


@torch.no_grad()
def export_model(model: SavedModel, target: StoredPath, options: OnnxOptions = _PLAIN) -> list[str]:
    """Writes the file, and says what was checked."""
    if isinstance(model, Bicubic):
        raise InputError("bicubic has no weights to export")
    if target.suffix == BUNDLE_SUFFIX:
        raise InputError("a bundle is made from a run's folder, and not from a module. Name the folder.")
    # On the CPU, where ONNX Runtime runs and where no TF32 blurs the comparison.
    model.module.cpu()
    model.device = torch.device("cpu")
    if probe_failure(model.module, model.card, model.device):  # it was changed, and its scores with it
        model = copy.copy(model)
        model.card = model.card.changed(scores={})
    if isinstance(model, Upscaling):
        model.require_lr_alone()
        inputs = [[upscaler_input(model, (1, *options.size))]] if options.size else usual_inputs(model)
        reference = Reference.of(model, inputs, warning_if_unlike(model.module, str(model.file)))
        model = model.as_network()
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


def _card(model: SavedModel) -> ModelCard:
    """For the file: without local paths, and with a probe of the weights as they are now."""
    calls = [Call.like(example_inputs(model, 1), {})]
    probes = {"": take_probe(model.module, calls, model.device)}
    return ModelCard(**without_local_paths(with_probes(model.portable_card(), probes).model_dump()))


def _in_raysr(model: SavedModel, content: bytes, reference: Reference) -> str:
    """Loads the file's content as a command would, and compares it with the model."""
    try:
        with model.code.importing(lambda reference: True, model.file):
            reloaded = load_content(content, model)
    except (InputError, OSError) as error:
        raise RunError(
            f"it would not load again: {error}\nAn exported file names other files from the current folder. "
            "Copy any that the network reads into it."
        ) from error
    agreed = reference.confirm("raysr", reloaded.module)
    check_probes(reloaded)
    return agreed


def _safetensors(model: SavedModel, reference: Reference) -> tuple[bytes, list[str]]:
    content = encode_weights(model.state(), _card(model))
    checks = [_in_raysr(model, content, reference)]
    if isinstance(model, Upscaling) and not clip_form(model):
        checks.append(_in_spandrel(content, ".safetensors", reference))
    return content, checks


def _pth(model: SavedModel, reference: Reference) -> tuple[bytes, list[str]]:
    if not isinstance(model, Upscaling):
        raise model.refusal(
            "enlarge single images, as programs that read a .pth expect. Use .onnx or .safetensors."
        )
    if model.card.style != SINGLE_UPSCALER_STYLE:
        raise InputError(
            f"{model.file} is a chain of steps or a style's own module, which a .pth cannot hold. "
            "Use .onnx or .safetensors."
        )
    state = {key: tensor.contiguous() for key, tensor in model.state().items()}
    entries = {"params": state}
    if _is_basicsrs_rcan(model):
        # BasicSR and spandrel name its weights differently, and look under different keys.
        entries = {"params": as_basicsr_rcan(state), "state_dict": state}
    content = encode_pth(entries, _card(model))
    checks = [_in_raysr(model, content, reference)]
    if not clip_form(model):  # spandrel has no network of clips
        checks.append(_in_spandrel(content, ".pth", reference))
    section = model.card.section_of("generator")
    hidden = HIDDEN_ARGUMENTS.get(section["type"].partition("_")[0], {})
    unusual = [
        f"{key}: {section[key]}"
        for key, usual in hidden.items()
        if key in section and section[key] not in (usual[0], "prelu")
    ]
    if unusual:
        checks.append(f"only raysr reads its arguments, so give any other program {', '.join(unusual)}")
    return content, checks


def _is_basicsrs_rcan(model: SavedModel) -> bool:
    """BasicSR's has no other options, and fixes the mean that files from spandrel may have trained."""
    section, state = model.card.section_of("generator"), model.module.state_dict()
    fixed = {"type": "rcan", "norm": True, "kernel_size": 3, "act_mode": "relu", "unshuffle_mod": False}
    if any(section.get(key) != value for key, value in fixed.items()):
        return False
    smallest = rcan(n_feats=1, n_resgroups=1, n_resblocks=1, reduction=1, rgb_range=section["rgb_range"])
    return all(
        torch.equal(state[key], value) for key, value in smallest.state_dict().items() if "_mean." in key
    )


def _in_spandrel(content: bytes, suffix: str, reference: Reference) -> str:
    """What chaiNNer and ComfyUI, which load through spandrel, will make of the file."""
    import spandrel

    advice = "so chaiNNer and ComfyUI cannot use this file. An .onnx holds the network too."
    # The warnings are torch's, on spandrel's code.
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory(prefix="raysr-") as folder:
        file = Path(folder, f"model{suffix}")
        file.write_bytes(content)
        try:
            found = spandrel.ModelLoader().load_from_file(file)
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
