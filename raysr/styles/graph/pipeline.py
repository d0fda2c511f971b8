"""Running injectors, and the chain of them that is scored and saved as one module."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from raysr.errors import InputError
from raysr.styles.graph.context import Context
from raysr.styles.graph.injectors import Injector
from raysr.styles.graph.plan import Node


def inject(node: Node, injector: Injector, context: Context) -> None:
    """Run the injector and add its outputs to the context's state."""
    with context.locating_errors(node.path, list(node.reads)):
        with torch.set_grad_enabled(torch.is_grad_enabled() and node.config.grad):
            result = injector(context.within(node.path), *context.read(node.config.inputs))
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        for output in outputs:
            if not isinstance(output, Tensor):
                raise InputError(f"it gave a {type(output).__name__}, but the state holds only tensors")
        if len(outputs) != len(node.writes):
            raise InputError(f"it gave {len(outputs)} tensor(s), so list as many keys here", key="out")
    if not node.config.grad:
        outputs = [output.detach() for output in outputs]  # it may have passed an input on as it was
    context.state.update(zip(node.writes, outputs, strict=True))


class Pipeline(nn.Module):
    """Maps LR images and any `further` inputs to the evaluated key. Weights lie under `networks.<name>.`."""

    def __init__(
        self,
        chain: Sequence[tuple[Node, Injector]],
        networks: Mapping[str, nn.Module],
        *,
        key: str,
        step: int,
        seed: int,
        further: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.further = list(further)
        self.key, self.step, self.seed = key, step, seed
        self.nodes = [node for node, _ in chain]
        self.injectors = nn.ModuleList(injector for _, injector in chain)
        called = {node.config.network[1] for node in self.nodes if node.config.network}
        self.called = {name: network for name, network in networks.items() if name in called}
        self.networks = nn.Module()
        self.networks._modules.update(self.called)  # a ModuleDict refuses names such as `train` or `values`

    def forward(self, image: Tensor, *further: Tensor) -> Tensor:
        if len(further) != len(self.further):
            raise InputError(f"this model is called with ({', '.join(['lq', *self.further])})")
        state = {"lq": image, **dict(zip(self.further, further, strict=True))}
        context = Context(state, self.called, self.step, self.seed, range(image.shape[0]), training=False)
        for node, injector in zip(self.nodes, self.injectors, strict=True):
            inject(node, injector, context)  # type: ignore[arg-type]
        return context.state[self.key]

    def describe(self, networks: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
        """What `GraphModel` needs, given the section of each network."""
        injectors = [
            {
                "step": node.step,
                "name": node.name,
                "section": node.config.model_dump(
                    mode="json", by_alias=True, exclude={"after", "before", "every", "only", "grad"}
                ),
            }
            for node in self.nodes
        ]
        return {
            "networks": {name: networks[name] for name in self.called},
            "graph": {"key": self.key, "step": self.step, "seed": self.seed, "injectors": injectors},
        }
