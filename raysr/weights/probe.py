"""A network's output for a fixed input. Stored with its weights, it shows whether its code has changed."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, Field, TypeAdapter
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from raysr.records.card import ModelCard
from raysr.weights.sorting import StableSort

_VALUES = 128
# A share of the output's size. Other devices stay far below it, and it is 0.04 dB at a PSNR of 40.
_ROUNDING = 2e-3
# A network can amplify rounding. A nudge of its input shows by how much.
_NUDGE, _MARGIN = 1e-5, 10


class TensorForm(BaseModel):
    """An argument that is a tensor. It is filled with noise in [0, 1], or with 0 if it holds no floats."""

    shape: list[int]
    dtype: str


Argument = TensorForm | bool | int | float | str | None


class Call(BaseModel):
    """The arguments of a forward pass."""

    positional: list[Argument]
    named: dict[str, Argument] = {}

    @classmethod
    def like(cls, positional: Sequence[Any], named: Mapping[str, Any]) -> "Call":
        """One with the shapes of these. Raises ValueError for an argument that JSON cannot hold."""

        def form(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            # Under autocast a network is trained on narrower floats than it is scored on.
            is_narrow = value.dtype in (torch.float16, torch.bfloat16)
            dtype = "float32" if is_narrow else str(value.dtype).removeprefix("torch.")
            return TensorForm(shape=list(value.shape), dtype=dtype)

        return cls(
            positional=[form(each) for each in positional],
            named={name: form(each) for name, each in named.items()},
        )

    def for_one_sample(self) -> "Call":
        """The same with a batch of one, taking the first tensor's first side for the batch."""
        call = self.model_copy(deep=True)
        arguments = [*call.positional, *call.named.values()]
        shapes = [each.shape for each in arguments if isinstance(each, TensorForm) and each.shape]
        for shape in [shape for shape in shapes if shape[0] == shapes[0][0]]:
            shape[0] = 1
        return call


class Probe(BaseModel):
    """A call, and some values of its output."""

    call: Call
    output: list[float] = Field(min_length=1)
    tolerance: float
    """The RMS difference from `output` that rounding can explain."""


_PROBES = TypeAdapter(dict[str, Probe])


def take_probe(network: nn.Module, calls: Sequence[Call], device: torch.device) -> Probe | None:
    """Of a network in eval mode, with the first of the calls that gives a repeatable output, if any."""
    for call in calls:
        try:
            output, nudged = _run(network, call, device), _run(network, call, device, _NUDGE)
        except Exception:  # a made-up input can fail in any way, and that must not cost a checkpoint
            continue
        if output is None or nudged is None or output.shape != nudged.shape:
            continue
        tolerance = _ROUNDING * _rms(output) + _MARGIN * _rms(nudged - output)
        if np.isfinite(tolerance):
            values = [float(f"{value:.5g}") for value in output]
            return Probe(call=call, output=values, tolerance=float(f"{tolerance:.2g}"))
    return None


def with_probes(card: ModelCard, probes: Mapping[str, Probe | None]) -> ModelCard:
    """The card with these probes in place of its own."""
    return card.changed(
        probe_outputs={prefix: probe.model_dump() for prefix, probe in probes.items() if probe}
    )


def probe_failure(module: nn.Module, card: ModelCard, device: torch.device) -> str | None:
    """How the module's output departs from the card's probes. None if it does not, or none is stored."""
    try:
        for prefix, probe in _PROBES.validate_python(card.probe_outputs).items():
            output = _run(module.get_submodule(prefix), probe.call, device)
            if output is None:
                continue
            stored = np.array(probe.output)
            if output.shape != stored.shape:
                return "it has another size"
            if not (difference := _rms(output - stored)) <= probe.tolerance:
                return f"it is off by {difference:.2g}, and rounding explains {probe.tolerance:.2g}"
    except Exception as error:  # changed code can fail in any way
        return f"it fails with {type(error).__name__}: {error!s:.200}"
    return None


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _run(network: nn.Module, call: Call, device: torch.device, nudge: float = 0.0) -> np.ndarray | None:
    """Some values of the first output. None if it depends on a GPU's random numbers, which others lack.

    Stored probes depend on every draw here. NumPy promises that `RandomState` never changes its own.
    """
    draws = np.random.RandomState(0)

    def filled(argument: Argument) -> Any:
        if not isinstance(argument, TensorForm):
            return argument
        dtype = getattr(torch, argument.dtype)
        if not dtype.is_floating_point:
            return torch.zeros(argument.shape, dtype=dtype, device=device)
        values, direction = draws.random_sample((2, *argument.shape))
        return torch.tensor(values + nudge * (2 * direction - 1), dtype=dtype, device=device)

    positional = [filled(each) for each in call.positional]
    named = {name: filled(each) for name, each in call.named.items()}
    with torch.no_grad(), _left_as_it_was(network), _Repeatable(device) as repeatable:
        result = network(*positional, **named)
    if repeatable.drew_on_gpu:
        return None
    output = next(each for each in tree_leaves(result) if isinstance(each, Tensor)).flatten()
    places = np.random.RandomState(0).randint(len(output), size=min(len(output), _VALUES))
    return output.cpu()[torch.from_numpy(places)].double().numpy()


class _Repeatable(StableSort):
    """Seeds every global generator for a block, puts their states back, and notes draws on a GPU."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._gpus = [device] if device.type == "cuda" else []
        self.drew_on_gpu = False

    def __enter__(self) -> "_Repeatable":
        self._host_states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._gpu_states = [torch.cuda.get_rng_state(gpu) for gpu in self._gpus]
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        random.setstate(self._host_states[0])
        np.random.set_state(self._host_states[1])
        torch.set_rng_state(self._host_states[2])
        for gpu, state in zip(self._gpus, self._gpu_states, strict=True):
            self.drew_on_gpu |= not torch.equal(state, torch.cuda.get_rng_state(gpu))
            torch.cuda.set_rng_state(state, gpu)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        generator = (kwargs or {}).get("generator")
        self.drew_on_gpu |= generator is not None and generator.device.type != "cpu"
        return super().__torch_function__(func, types, args, kwargs)


@contextmanager
def _left_as_it_was(network: nn.Module) -> Iterator[None]:
    """Inside the block each layer has copies of its buffers. Afterwards it has its own attributes back."""
    layers = [layer for layer in network.modules() if not isinstance(layer, torch.jit.ScriptModule)]
    before = [dict(vars(layer)) for layer in layers]
    try:
        for layer in layers:
            buffers = {name: each if each is None else each.clone() for name, each in layer._buffers.items()}
            vars(layer).update(
                _buffers=buffers, _parameters=layer._parameters.copy(), _modules=layer._modules.copy()
            )
        yield
    finally:
        for layer, attributes in zip(layers, before, strict=True):
            vars(layer).clear()
            vars(layer).update(attributes)
