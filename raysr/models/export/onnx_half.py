"""An fp32 ONNX graph in fp16, by the rules of autocast.

Convolutions and matrix products run in fp16, and so does any operator whose inputs are all fp16 or constant.
Sums of squares, sizes and sampling positions stay in fp32. ONNX Runtime's converter rounds positions even
with block lists, which holds on a small test image and fails on a large one; see docs/performance.md.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

_FLOAT, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16
_ALWAYS_HALF = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_NEVER_HALF = {
    *("Pow", "Exp", "Sqrt", "Reciprocal", "ReduceMean", "ReduceSum", "ReduceL2", "CumSum", "GridSample"),
    *("Range", "Cast", "If", "Loop", "Scan", "SplitToSequence", "SequenceConstruct", "SequenceInsert"),
}
_TAKE_ANY_TYPE = {"Shape", "Size"}
_LARGEST = float(np.finfo(np.float16).max)


def in_half(model: ModelProto) -> tuple[ModelProto, ModelProto]:
    """The graph in fp16, inputs and output included; and one in fp32 that rounds wherever that one does.

    On a CPU, ONNX Runtime computes most of an fp16 graph in fp32. Only the second shows what a GPU loses.
    """
    typed = onnx.shape_inference.infer_shapes(model)
    return _Rewriter(typed, emulate=False).rewrite(), _Rewriter(typed, emulate=True).rewrite()


class _Rewriter:
    """Goes through a copy of a graph in order, and casts each node's inputs to the type that it runs in."""

    def __init__(self, model: ModelProto, *, emulate: bool) -> None:
        self.model, self.emulate = ModelProto(), emulate
        self.model.CopyFrom(model)
        graph = self.graph = self.model.graph
        self.constants = {each.name: each for each in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self.constants:  # two equal weights
                self.constants[node.output[0]] = self.constants[node.input[0]]
        values = (*graph.input, *graph.value_info, *graph.output)
        self.floats = {each.name for each in values if each.type.tensor_type.elem_type == _FLOAT}
        self.floats |= {name for name, tensor in self.constants.items() if tensor.data_type == _FLOAT}
        self.positions = self._sampling_positions()
        self.born_half: set[str] = set()
        # Each value keeps its name in fp32. These are the names of those that exist in fp16.
        self.halves: dict[str, str] = {}
        self.widened: set[str] = set()
        self.nodes: list[NodeProto] = []

    def rewrite(self) -> ModelProto:
        graph = self.graph
        ends = [each for each in (*graph.input, *graph.output) if each.name in self.floats]
        self.born_half |= {each.name for each in graph.input} & self.floats
        if not self.emulate:
            self.halves = {name: _half_name(name) for name in self.born_half}
        for original in graph.node:
            node = NodeProto()
            node.CopyFrom(original)
            self._add(node)
        if not self.emulate:
            swapped = {each.name: f"{each.name}.fp32" for each in ends}
            swapped |= {self._as_half(each.name): each.name for each in ends}
            for node in _with_nested(self.nodes):
                for names in (node.input, node.output):
                    names[:] = [swapped.get(name, name) for name in names]
            for each in ends:
                each.type.tensor_type.elem_type = _HALF
        self._store()
        return self.model

    def _add(self, node: NodeProto) -> None:
        # Of a resizing's inputs, only the image can be fp16.
        inputs = node.input[:1] if node.op_type == "Resize" else node.input
        floats = [name for name in inputs if name in self.floats]
        half = self._runs_in_half(node, floats)
        for index, name in enumerate(node.input):
            any_type = node.op_type in _TAKE_ANY_TYPE and name in self.born_half
            if any_type or (half and name in floats and index < len(inputs)):
                node.input[index] = self._as_half(name)
        for name in {name for each in _with_nested([node]) for name in each.input} & self.born_half:
            if name not in self.widened and not self.emulate:
                self.widened.add(name)
                self.nodes.append(helper.make_node("Cast", [self.halves[name]], [name], to=_FLOAT))
        for index, name in enumerate(node.output):
            if half and name in self.floats:
                self.born_half.add(name)
                if not self.emulate:
                    node.output[index] = self.halves[name] = _half_name(name)
        self.nodes.append(node)

    def _runs_in_half(self, node: NodeProto, floats: list[str]) -> bool:
        if node.op_type in _ALWAYS_HALF:
            return True
        if node.op_type in _NEVER_HALF or node.output[0] in self.positions:
            return False
        computed = [name for name in floats if name not in self.constants]
        # A divisor's epsilon would become 0, and a mask's large number infinite.
        fits = all(_fits(self.constants[name]) for name in floats if name in self.constants)
        return bool(computed) and fits and all(name in self.born_half for name in computed)

    def _as_half(self, name: str) -> str:
        if name not in self.halves:
            half = self.halves[name] = _half_name(name)
            if name in self.constants:
                with np.errstate(over="ignore"):  # the check reports what comes of it
                    rounded = numpy_helper.to_array(self.constants[name]).astype(np.float16)
                stored = rounded.astype(np.float32) if self.emulate else rounded
                self.graph.initializer.append(numpy_helper.from_array(stored, half))
            elif self.emulate:
                self.nodes.append(helper.make_node("Cast", [name], [f"{half}.rounded"], to=_HALF))
                self.nodes.append(helper.make_node("Cast", [f"{half}.rounded"], [half], to=_FLOAT))
            else:
                self.nodes.append(helper.make_node("Cast", [name], [half], to=_HALF))
        return self.halves[name]

    def _sampling_positions(self) -> set[str]:
        """The values that lead to a `GridSample`'s grid, back to the last convolution."""
        found: set[str] = set()
        for node in reversed(self.graph.node):
            if node.op_type == "GridSample":
                found.add(node.input[1])
            elif found.intersection(node.output) and node.op_type not in _ALWAYS_HALF | _TAKE_ANY_TYPE:
                found.update(node.input)
        return found

    def _store(self) -> None:
        """Without the fp32 constants that nothing reads any more."""
        graph, kept = self.graph, []
        used = {each.name for each in graph.output}
        for node in reversed(self.nodes):
            if used.intersection(node.output):
                kept.append(node)
                used.update(name for each in _with_nested([node]) for name in each.input)
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in used:
                del graph.initializer[index]
        del graph.node[:], graph.value_info[:]
        graph.node.extend(reversed(kept))


def _half_name(name: str) -> str:
    return f"{name}.fp16"


def _fits(constant: TensorProto) -> bool:
    sizes = np.abs(numpy_helper.to_array(constant))
    largest = float(sizes[np.isfinite(sizes)].max(initial=0))
    return largest == 0 or float(np.finfo(np.float16).smallest_normal) <= largest <= _LARGEST


def _with_nested(nodes: "list[NodeProto]") -> Iterator[NodeProto]:
    """The nodes, and those in their branches and loops."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_nested(list(attribute.g.node))
