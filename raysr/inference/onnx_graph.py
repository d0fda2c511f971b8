"""A network as an ONNX graph for images of any size, and running that graph."""

import importlib.util
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from raysr.errors import InputError, RunError
from raysr.networks.tiling import Network

_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_AXES = {
    "input": {0: "batch", 2: "height", 3: "width"},
    "output": {0: "batch", 2: "output_height", 3: "output_width"},
}


def require_onnx() -> None:
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise InputError(f"ONNX export needs {', '.join(missing)}: pip install 'raysr[onnx]'")


def encode_onnx(network: nn.Module, example: Tensor) -> bytes:
    """The caller must check the graph: of a branch on the image's size, it holds only the example's side."""
    # Tracing is several times faster than torch.export, which knows more operators.
    exporters: list[dict[str, Any]] = [
        {"dynamo": False, "opset_version": 17, "dynamic_axes": _AXES},
        {"dynamo": True, "external_data": False, "dynamic_shapes": ({2: "height", 3: "width"},)},
    ]
    errors = []
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        file = Path(scratch, "model.onnx")
        for options in exporters:
            try:
                torch.onnx.export(
                    network,
                    (example,),
                    file,
                    input_names=["input"],
                    output_names=["output"],
                    verbose=False,
                    **options,
                )
                return file.read_bytes()
            except RuntimeError as error:
                errors.append(f"\n  {error.__cause__ or error!s:.300}")
    raise RunError(f"neither of torch's exporters can turn this network into ONNX:{''.join(errors)}")


def for_single_images(content: bytes) -> bytes:
    """The same graph, declared to take batches of one."""
    import onnx

    model = onnx.load_from_string(content)
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_value = 1
    return bytes(model.SerializeToString())


def open_onnx(content: bytes) -> Network:
    """The graph as a function. Any failure of ONNX Runtime, now or in a call, is a `RunError`."""
    import onnxruntime

    def failure(error: Exception) -> RunError:
        return RunError(f"ONNX Runtime cannot run the exported model: {error!s:.500}")

    def run(image: Tensor) -> Tensor:
        try:
            return torch.from_numpy(session.run(["output"], {"input": image.numpy()})[0])
        except Exception as error:  # its exceptions share no base class
            raise failure(error) from error

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its errors are raised as well
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise failure(error) from error
    return run
