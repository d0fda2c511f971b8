"""A model as an ONNX file, checked in ONNX Runtime."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from raysr.errors import InputError, RunError
from raysr.models.export.onnx_graph import OPSETS, Axes, OnnxGraph, make_graph, open_onnx, opset_of
from raysr.models.reference import (
    TOLERANCE,
    Function,
    Mismatch,
    Reference,
    clip_form,
    example_inputs,
    upscaler_input,
)
from raysr.models.upscale.sizing import Size, parse_size
from raysr.training.interface.saved_model import FolderUpscaler, SavedModel, Upscaling
from raysr.weights.sorting import StableSort

if TYPE_CHECKING:
    from onnx import ModelProto

HALF_TOLERANCE = 1e-2

_TRACED_SHAPE = (1, 37, 43)
# Some networks pad all the other tried images to 64 pixels a side.
_LARGER_SHAPE = (1, 70, 66)
_BATCH_SHAPE = (2, 32, 32)
_TRACED_COUNT = 3


@dataclass(frozen=True)
class OnnxOptions:
    half: bool = False
    size: tuple[int, int] | None = None
    """The height and width of the one size of input."""
    opset: int | None = None

    @classmethod
    def asked(cls, precision: str, size: Size | None, opset: int | None) -> "OnnxOptions":
        if precision not in ("fp32", "fp16"):
            raise InputError(f"--precision is fp32 or fp16, not {precision!r}")
        if opset is not None and opset not in OPSETS:
            raise InputError(f"--opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}")
        width, height = (None, None) if size is None else parse_size(size)
        if (width is None) != (height is None):
            raise InputError(
                f"--size needs both the input's width and its height, such as 640x360, not '{size}'"
            )
        return cls(precision == "fp16", (height, width) if height and width else None, opset)


def as_onnx(model: SavedModel, reference: Reference, options: OnnxOptions) -> tuple[bytes, list[str]]:
    """The file's content, and what was checked. `reference` is at the size of `options`, if they have one."""
    if isinstance(model, FolderUpscaler):
        raise model.refusal("fit in ONNX, which has no operators to align frames. Use .safetensors.")
    form = clip_form(model)
    if form and form.is_recurrent:
        raise InputError(
            f"{model.file} is a recurrent model, which takes any number of frames, and ONNX would fix that "
            "number. Use .safetensors or .pth, or a sliding-window network such as edvr or lightvsr."
        )
    one, several = (
        (f"window of {form.frames} frames", f"windows of {form.frames} frames")
        if form
        else ("image", "images")
    )
    if not isinstance(model, Upscaling):
        inputs, output = model.known_signature()
        example = example_inputs(model, _TRACED_COUNT)
        axes: Axes = {
            each.name: {axis: f"{each.name}_{axis}" for axis, side in enumerate(each.shape) if side < 0}
            | {0: "batch"}
            for each in inputs
        } | {output.name: {0: "batch"}}
        takes = (
            f"{' and '.join(each.name for each in inputs)} in batches of any size, and gives {output.name}"
        )
    elif options.size:
        example, axes = [upscaler_input(model, (1, *options.size), seed=1)], {"input": {}, "output": {}}
        takes = f"one {one} of {options.size[1]}x{options.size[0]} pixels"
    else:
        example = [upscaler_input(model, _TRACED_SHAPE)]
        axes = {"input": _free_axes(example[0], ""), "output": _free_axes(reference.outputs[0], "output_")}
        takes = f"batches of {several} of any size"
        larger = Reference.of(model, [[upscaler_input(model, _LARGER_SHAPE)]])
        reference = Reference([*reference.inputs, *larger.inputs], [*reference.outputs, *larger.outputs])
    graph = make_graph(model.module, example, axes, options.opset)
    original: Function = model.module
    notes = []
    if _has_operator(graph, "TopK"):
        original = _sorting_stably(original)
        if (difference := reference.difference(original)) > 0:
            reference = Reference.of(model, reference.inputs, original)
            notes.append(
                "the network sorts equal values, whose order ONNX keeps and torch leaves open; it was "
                f"checked with that order kept, which changes its output here by up to {difference:.1e}"
            )
    try:
        network = open_onnx(graph.model)
        checks = [reference.confirm("ONNX Runtime", network)]
    except RunError as error:
        cause = _cause(model, graph, Reference.of(model, [example], original))
        raise RunError(f"{error} {cause}") from error
    traced = graph.model.SerializeToString()
    if isinstance(model, Upscaling) and not options.size:
        try:
            pair = [upscaler_input(model, _BATCH_SHAPE)]
            Reference.of(model, [pair], original).confirm("a batch", network)
        except RuntimeError:  # window attention turns the batch's size into a constant
            for end in (*graph.model.graph.input, *graph.model.graph.output):
                end.type.tensor_type.shape.dim[0].dim_value = 1
            takes = f"one {one} at a time, of any size"
    elif options.size:  # torch leaves some of these unknown
        shape = graph.model.graph.output[0].type.tensor_type.shape
        for axis, side in zip(shape.dim, reference.outputs[0].shape, strict=True):
            axis.dim_value = side
    final = graph.model
    if options.half:
        final, checks = _in_half(final, reference)
    elif final.SerializeToString() != traced:  # its sizes have been narrowed since it was checked
        checks = [reference.confirm("ONNX Runtime", open_onnx(final))]
    precision = "fp16" if options.half else "fp32"
    return final.SerializeToString(), [
        *checks,
        *notes,
        f"it takes {takes}; {precision}, opset {opset_of(final)}",
    ]


def _free_axes(pictures: Tensor, prefix: str) -> dict[int, str]:
    return {0: "batch", pictures.ndim - 2: f"{prefix}height", pictures.ndim - 1: f"{prefix}width"}


def _sorting_stably(network: Function) -> Function:
    def run(*inputs: Tensor) -> Tensor:
        with StableSort():
            return network(*inputs)

    return run


def _has_operator(graph: OnnxGraph, *names: str) -> bool:
    return any(node.op_type.startswith(names) for node in graph.model.graph.node)


def _in_half(model: "ModelProto", reference: Reference) -> tuple["ModelProto", list[str]]:
    from raysr.models.export.onnx_half import in_half

    half, emulated = in_half(model)
    readers = {
        "ONNX Runtime": half,
        "ONNX Runtime, rounding to fp16 after each step as a GPU does,": emulated,
    }
    try:
        return half, [
            reference.confirm(name, open_onnx(each), HALF_TOLERANCE) for name, each in readers.items()
        ]
    except Mismatch as error:
        raise RunError(
            f"{error} It agrees in fp32, so this network's numbers are too large or too fine for fp16. "
            "Leave out --precision."
        ) from error


def _cause(model: SavedModel, graph: OnnxGraph, traced: Reference) -> str:
    """Why a graph failed its check. `traced` holds the input that it was made with."""
    if _has_operator(graph, "Random", "Bernoulli", "Multinomial"):
        return "The network draws random numbers, so no file of it can be checked."
    try:
        if traced.difference(open_onnx(graph.model)) > TOLERANCE:
            if _has_operator(graph, "TopK", "ArgM"):
                return (
                    "The network chooses among values that are nearly equal, and rounding changes its choice."
                )
            return "ONNX Runtime and torch compute one of its operators differently. Try another --opset."
    except RunError:
        return "Try another --opset."
    places = f", at {' or '.join(graph.frozen_at[:3])}" if graph.frozen_at else ""
    any_size = (
        isinstance(model, Upscaling) and graph.model.graph.input[0].type.tensor_type.shape.dim[-1].dim_param
    )
    advice = " Export it for one size of input, with --size WxH." if any_size else ""
    return f"It agrees on the traced input, whose size or values the network's code fixes{places}.{advice}"
