"""`raysr export`: a model as a file for other programs, tried before it is written."""

import io
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.errors import InputError, RunError
from raysr.inference.onnx_graph import encode_onnx, for_single_images, open_onnx, require_onnx
from raysr.networks.generators.published import rcan
from raysr.networks.resemblance import warning_if_unlike
from raysr.networks.tiling import Network
from raysr.networks.weights.files import encode_weights, read_description, read_weights
from raysr.networks.weights.layouts import State, as_basicsr_rcan
from raysr.storage.destinations import check_writable, identity
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import saved_model
from raysr.styles.paired.saved_model import ImageUpscaler
from raysr.training.saved_model import SavedModel

TOLERANCE = 1e-3
"""A quarter of an 8-bit level."""

# Batch, height and width. Neither is the traced size: one needs padding for every network, and one for none.
_TRIED_SHAPES = ((1, 45, 35), (1, 32, 64))
_TRACED_SHAPE = (1, 37, 43)
_BATCH_SHAPE = (2, 32, 32)


@dataclass(frozen=True)
class _Reference:
    """Images, and the model's own output for each."""

    images: list[Tensor]
    outputs: list[Tensor]

    def difference(self, network: Network, *, clamped: bool = False) -> float:
        """The largest, as a share of the outputs' range, which an untrained network can take far beyond 1."""
        largest = 0.0
        for image, wanted in zip(self.images, self.outputs, strict=True):
            output, extent = network(image.clone()), max(1.0, float(wanted.abs().max()))
            if output.shape != wanted.shape or not output.isfinite().all():
                return math.inf
            largest = max(
                largest, float((output - (wanted.clamp(0, 1) if clamped else wanted)).abs().max()) / extent
            )
        return largest

    def confirm(self, reader: str, network: Network) -> str:
        difference = self.difference(network)
        if difference > TOLERANCE:
            raise RunError(
                f"in {reader} the exported model's output differs from the original's by {difference:.2g}, "
                f"and {TOLERANCE:g} is allowed. Nothing was written."
            )
        return _agreement(reader, difference)


def _agreement(reader: str, difference: float) -> str:
    return f"{reader} gives the model's output, " + (
        f"to within {difference:.1e}" if difference else "exactly"
    )


def check_format(target: StoredPath) -> None:
    check_writable(target, suffixes=_FORMATS)
    if target.suffix == ".onnx":
        require_onnx()


@torch.no_grad()
def export_model(model: SavedModel, target: StoredPath) -> list[str]:
    """Writes the file, and says what was checked."""
    if not isinstance(model, ImageUpscaler):
        raise model.refusal("enlarge single images, and only such models are exported")
    model.require_lr_alone()
    if identity(target) == identity(model.file):
        raise InputError(f"this would overwrite the model itself, {target}. Choose another OUT.")
    # On the CPU, where ONNX Runtime runs and where no TF32 blurs the comparison.
    model.module.cpu()
    model.device = torch.device("cpu")
    images = [_test_image(model.channels, shape) for shape in _TRIED_SHAPES]
    network = warning_if_unlike(model.module, str(model.file))
    reference = _Reference(images, [network(image) for image in images])
    if not all(output.isfinite().all() for output in reference.outputs):
        raise InputError(f"the output of {model.file} is not finite. Its training may have diverged.")
    content, checks = _FORMATS[target.suffix](model.as_network() or model, reference)
    target.write(content)
    return checks


def _test_image(channels: int, shape: tuple[int, int, int]) -> Tensor:
    """Smooth with a little grain, as photographs are."""
    random = torch.Generator().manual_seed(sum(shape))
    smooth = F.interpolate(torch.rand(shape[0], channels, 6, 6, generator=random), shape[1:], mode="bilinear")
    return smooth.lerp(torch.rand(smooth.shape, generator=random), 0.15)


def _reloaded(model: ImageUpscaler, content: bytes) -> Network:
    description = read_description(content) or model.description
    return saved_model(description, model.file).load(read_weights(content), torch.device("cpu")).module


def _safetensors(model: ImageUpscaler, reference: _Reference) -> tuple[bytes, list[str]]:
    content = encode_weights(model.module.state_dict(), model.description)
    return content, [
        reference.confirm("raysr", _reloaded(model, content)),
        _in_spandrel(read_weights(content), reference),
    ]


def _pth(model: ImageUpscaler, reference: _Reference) -> tuple[bytes, list[str]]:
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


def _onnx(model: ImageUpscaler, reference: _Reference) -> tuple[bytes, list[str]]:
    content = encode_onnx(model.module, _test_image(model.channels, _TRACED_SHAPE))
    network = open_onnx(content)
    checks = [reference.confirm("ONNX Runtime", network)]
    pair = _test_image(model.channels, _BATCH_SHAPE)
    try:
        _Reference([pair], [model.module(pair.clone())]).confirm("a batch", network)
    except RunError:  # window attention turns the batch's size into a constant
        return for_single_images(content), [*checks, "it takes one image at a time, of any size"]
    return content, [*checks, "it takes batches of images of any size"]


def _in_spandrel(saved: State, reference: _Reference) -> str:
    """What chaiNNer and ComfyUI, which load through spandrel, will make of the file."""
    import spandrel

    advice = "so chaiNNer and ComfyUI cannot use this file. An .onnx holds the network too."
    with warnings.catch_warnings(action="ignore"):  # torch's, on spandrel's code
        try:
            found = spandrel.ModelLoader().load_from_state_dict(dict(saved))
            # Only the last image: spandrel pads others in its own way, which shows at their edges.
            difference = _Reference(reference.images[-1:], reference.outputs[-1:]).difference(
                found, clamped=True
            )
        except spandrel.UnsupportedModelError:
            return f"spandrel does not know this network, {advice}"
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError, AssertionError) as error:
            return f"spandrel fails on a network with these arguments ({type(error).__name__}), {advice}"
    if difference > TOLERANCE:
        return f"spandrel takes it for another {found.architecture.name} and gives another output, {advice}"
    return _agreement(f"spandrel, as {found.architecture.name},", difference)


_FORMATS: dict[str, Callable[[ImageUpscaler, _Reference], tuple[bytes, list[str]]]] = {
    ".safetensors": _safetensors,
    ".pth": _pth,
    ".onnx": _onnx,
}
