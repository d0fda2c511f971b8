"""Muon (Jordan et al. 2024) for convolutions. torch's own takes only 2-D parameters, and always in bf16."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from raysr.training.optim.eager import EagerOptimizer

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """A batch of matrices with their singular values brought close to 1."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    # The floor is far below any real gradient's norm, so the loss's scale does not matter.
    matrices = matrices / matrices.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-20)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(EagerOptimizer):
    """Orthogonalised momentum for all weight matrices but the first and last, and Adam for the rest."""

    def __init__(self, params: Iterable[nn.Parameter], **settings: Any) -> None:
        parameters = list(params)
        super().__init__(parameters, settings)
        self._inner = set([parameter for parameter in parameters if parameter.dim() > 1][1:-1])
        self.found_inf = torch.zeros((), device=parameters[0].device)
        """1 makes the next step change nothing, as in torch's fused optimizers."""
        self.dtype = torch.float32
        """Of the orthogonalisation, which is a rough one in any case."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            self._step_group(group)

    def _step_group(self, group: dict[str, Any]) -> None:
        alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
        others: list[Tensor] = []
        for parameter in group["params"]:
            if parameter.grad is not None:
                (alike[parameter.shape] if parameter in self._inner else others).append(parameter)
        for parameters in alike.values():
            self._step_matrices(parameters, group)
        if others:
            self._step_adam(others, group)

    def _states(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                zeros = torch.zeros_like(self.found_inf if name == "step" else parameter)
                self.state[parameter][name] = zeros
            elif name == "step":  # a checkpoint's comes back on the CPU
                self.state[parameter][name] = self.state[parameter][name].to(parameter.device)
        return [self.state[parameter][name] for parameter in parameters]

    def _step_matrices(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        """Layers of one shape go together, which saves many small kernels."""
        skip, momentum = self.found_inf.bool(), group["momentum"]
        stored = self._states(parameters, "momentum")
        before = torch.stack(stored)
        gradients = torch.where(skip, before, torch.stack([p.grad for p in parameters]))  # type: ignore[misc]
        averages = before.lerp(gradients, 1 - momentum)
        torch._foreach_copy_(stored, averages.unbind())
        matrices = orthogonalise(gradients.lerp(averages, momentum).flatten(2).to(self.dtype))
        stretch = max(1, matrices.shape[1] / matrices.shape[2]) ** 0.5
        changes = matrices.reshape(before.shape).to(before.dtype) * stretch
        if group["weight_decay"]:
            changes = changes.add(torch.stack(parameters), alpha=group["weight_decay"])
        torch._foreach_sub_(parameters, torch.where(skip, 0, changes).unbind(), alpha=group["lr"])

    def _step_adam(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        adam(
            parameters,
            [parameter.grad for parameter in parameters],  # type: ignore[misc]
            self._states(parameters, "exp_avg"),
            self._states(parameters, "exp_avg_sq"),
            [],
            self._states(parameters, "step"),
            fused=True,
            found_inf=self.found_inf,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"] * group["adam_factor"],
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
