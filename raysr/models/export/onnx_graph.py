"""A network as an ONNX graph, and running that graph."""

import importlib.util
import io
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from raysr.errors import InputError, RunError
from raysr.models.reference import Function

if TYPE_CHECKING:
    from onnx import ModelProto

OPSETS = range(11, 24)
"""Below 11, ONNX's resizing is not torch's."""

_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_USUAL_OPSET = 17
_TRACER_UP_TO = 20
_EXPORTER_FROM = 18

Axes = Mapping[str, Mapping[int, str]]
"""For each input in order and then the output, the names of its axes that can have any size."""


class OnnxGraph(NamedTuple):
    model: "ModelProto"
    frozen_at: list[str]
    """The lines of the network's code at which tracing turned a size or a value into a constant."""


def require_onnx() -> None:
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise InputError(f"ONNX export needs {', '.join(missing)}: pip install 'raysr[onnx]'")


def make_graph(network: nn.Module, example: Sequence[Tensor], axes: Axes, opset: int | None) -> OnnxGraph:
    """The caller must check the graph: of a branch on the input's size, it holds only the example's side."""
    # Neither does alone. Tracing is much faster and reaches old opsets; torch.export knows more operators.
    ways = []
    if opset is None or opset <= _TRACER_UP_TO:
        ways.append(_traced)
    if opset is None or opset >= _EXPORTER_FROM:
        ways.append(_exported)
    errors = []
    for way in ways:
        try:
            with _noting_constants() as places:
                model = way(network, tuple(each.clone() for each in example), axes, opset)
        except RuntimeError as error:
            errors.append(f"\n  {error.__cause__ or error!s:.300}")
            continue
        if opset in (None, opset_of(model)):
            _remove_annotations(model)
            return OnnxGraph(model, list(dict.fromkeys(places)))
        errors.append(f"\n  it can be written only at opset {opset_of(model)}")
    if opset is None:
        raise RunError(f"neither of torch's exporters can turn this network into ONNX:{''.join(errors)}")
    raise RunError(
        f"torch cannot turn this network into ONNX of opset {opset}. Try it without --opset.{''.join(errors)}"
    )


def _remove_annotations(part: Any) -> None:
    """At every depth. torch notes each node's stack trace there, with this machine's paths."""
    for field, value in part.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            part.ClearField(field.name)
        elif field.message_type is not None:
            messages = [value] if hasattr(value, "ListFields") else value
            for inner in messages:
                _remove_annotations(inner)


@contextmanager
def _noting_constants() -> Iterator[list[str]]:
    """Hides torch's warnings, and lists the line of the network behind each of the tracer's."""
    places: list[str] = []

    def note(message: Any, category: type[Warning], *rest: Any) -> None:
        if category is torch.jit.TracerWarning:
            frames = (frame for frame, _ in traceback.walk_stack(None) if not _is_plumbing(frame))
            frame = next(frames)
            places.append(f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_lineno}")

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = note  # type: ignore[assignment]
        yield places


def _is_plumbing(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module == __name__ or module.partition(".")[0] in ("torch", "warnings", "_py_warnings")


def _traced(network: nn.Module, example: tuple[Tensor, ...], axes: Axes, opset: int | None) -> "ModelProto":
    import onnx

    *inputs, output = axes
    file = io.BytesIO()
    with _TraceableCalls(), _without_stdout():
        torch.onnx.export(
            network,
            example,
            file,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=[output],
            opset_version=opset or _USUAL_OPSET,
            dynamic_axes={name: dict(free) for name, free in axes.items() if free},
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


class _TraceableCalls(TorchFunctionMode):
    """Rewrites the calls in published networks that the tracer gets wrong."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        values, kwargs = args[0] if args else None, kwargs or {}
        # DySample's `torch.tensor([width, height])` would become a constant.
        if (
            func is torch.tensor
            and isinstance(values, list | tuple)
            and values
            and all(map(torch.is_tensor, values))
        ):
            return torch.stack(list(values)).to(kwargs.get("dtype") or values[0].dtype)
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return values  # DITN's `x.data.size()` would become a constant too
        if func is torch.sort:  # the tracer lacks this argument of ATD's, and ONNX always sorts stably
            kwargs.pop("stable", None)
        return func(*args, **kwargs)


@contextmanager
def _without_stdout() -> Iterator[None]:
    """When the tracer fails, its C++ prints the whole graph."""
    sys.stdout.flush()
    saved = os.dup(1)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _exported(network: nn.Module, example: tuple[Tensor, ...], axes: Axes, opset: int | None) -> "ModelProto":
    *inputs, output = axes
    # torch.export takes an axis of one for a constant.
    free = tuple(
        {axis: label for axis, label in axes[name].items() if tensor.shape[axis] > 1}
        for name, tensor in zip(inputs, example, strict=True)
    )
    program = torch.onnx.export(
        network,
        example,
        input_names=inputs,
        output_names=[output],
        opset_version=opset,
        dynamic_shapes=free if any(free) else None,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return program.model_proto


def opset_of(model: "ModelProto") -> int:
    return next(int(each.version) for each in model.opset_import if each.domain in ("", "ai.onnx"))


def open_onnx(model: "ModelProto") -> Function:
    """The graph as a function on float32. Any failure of ONNX Runtime, now or in a call, is a `RunError`."""
    import onnxruntime

    def failure(error: Exception) -> RunError:
        return RunError(f"ONNX Runtime cannot run the exported model: {error!s:.500}")

    def run(*inputs: Tensor) -> Tensor:
        feeds = {
            wanted.name: (tensor.half() if wanted.type == "tensor(float16)" else tensor).numpy()
            for wanted, tensor in zip(session.get_inputs(), inputs, strict=True)
        }
        try:
            return torch.from_numpy(session.run(None, feeds)[0]).float()
        except Exception as error:  # its exceptions share no base class
            raise failure(error) from error

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its errors are raised as well
    try:
        content = model.SerializeToString()
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise failure(error) from error
    return run
