"""The built-in optimizers, their section of the file, and the class that steps one on its schedule."""

import logging
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn, optim

from raysr.config.fields import NonNegative, Positive
from raysr.config.gates import GatedPart
from raysr.config.parts import Catalog, named_parameters
from raysr.errors import InputError
from raysr.training.optim.muon import Muon
from raysr.training.optim.schedules import Constant, Plateau, ScheduleConfig

log = logging.getLogger(__name__)

Fraction = Annotated[NonNegative, Field(lt=1)]
Betas = tuple[Fraction, Fraction]
Parameters = Iterable[nn.Parameter]


def adam(
    params: Parameters,
    lr: float,
    betas: Betas = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.0,
    amsgrad: bool = False,
) -> optim.Optimizer:
    """Adam."""
    return optim.Adam(params, lr, betas, eps, weight_decay, amsgrad, fused=True)


def adamw(
    params: Parameters,
    lr: float,
    betas: Betas = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.01,
    amsgrad: bool = False,
) -> optim.Optimizer:
    """Adam with decoupled weight decay."""
    return optim.AdamW(params, lr, betas, eps, weight_decay, amsgrad, fused=True)


def adamax(
    params: Parameters,
    lr: float,
    betas: Betas = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.0,
) -> optim.Optimizer:
    """Adam with the infinity norm."""
    return optim.Adamax(params, lr, betas, eps, weight_decay)


def sgd(
    params: Parameters,
    lr: float,
    momentum: Fraction = 0.0,
    dampening: Fraction = 0.0,
    weight_decay: NonNegative = 0.0,
    nesterov: bool = False,
) -> optim.Optimizer:
    """Stochastic gradient descent."""
    return optim.SGD(params, lr, momentum, dampening, weight_decay, nesterov)


def asgd(
    params: Parameters,
    lr: float,
    lambd: NonNegative = 1e-4,
    alpha: NonNegative = 0.75,
    t0: NonNegative = 1e6,
    weight_decay: NonNegative = 0.0,
) -> optim.Optimizer:
    """Averaged stochastic gradient descent."""
    return optim.ASGD(params, lr, lambd, alpha, t0, weight_decay)


def rmsprop(
    params: Parameters,
    lr: float,
    alpha: Fraction = 0.99,
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.0,
    momentum: Fraction = 0.0,
    centered: bool = False,
) -> optim.Optimizer:
    """RMSprop."""
    return optim.RMSprop(params, lr, alpha, eps, weight_decay, momentum, centered)


def rprop(
    params: Parameters,
    lr: float,
    etas: tuple[Fraction, Annotated[float, Field(gt=1)]] = (0.5, 1.2),
    step_sizes: tuple[Positive, Positive] = (1e-6, 50.0),
) -> optim.Optimizer:
    """Resilient backpropagation. It reads the rate only once, as its first step size."""
    return optim.Rprop(params, lr, etas, step_sizes)


def muon(
    params: Parameters,
    lr: float = 0.02,
    momentum: Fraction = 0.95,
    weight_decay: NonNegative = 0.0,
    adam_factor: Positive = 0.04,
    betas: Betas = (0.9, 0.99),
) -> optim.Optimizer:
    """Muon on the inner layers' weights, with `lr` 0.02 by default. The first and last layer and all
    vectors get Adam at `lr` x `adam_factor`, without decay."""
    return Muon(
        params, lr=lr, momentum=momentum, weight_decay=weight_decay, adam_factor=adam_factor, betas=betas
    )


OPTIMIZERS = Catalog(
    "optimizer",
    {factory.__name__: factory for factory in (adam, adamw, adamax, sgd, asgd, rmsprop, rprop, muon)},
    supplied=frozenset({"params"}),
)


class OptimizerConfig(GatedPart):
    """One optimizer. At steps where it is not active, what it trains stays as it is."""

    catalog: ClassVar[Catalog] = OPTIMIZERS

    type: str = "adam"
    """A built-in name, or `module:Class`."""
    lr: Positive = 2e-4
    """The learning rate, before the schedule."""
    schedule: ScheduleConfig = ScheduleConfig(type="constant")
    """A schedule's name, or a mapping."""
    clip: Positive | None = None
    """The largest norm of the gradient; a longer one is scaled down."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_types_rate(cls, values: Any) -> Any:
        values = {"type": values} if isinstance(values, str) else values
        is_muon = isinstance(values, dict) and str(values.get("type")).lower() == "muon"
        if is_muon and values.get("lr") is None:
            return values | {"lr": named_parameters(muon)["lr"].default}
        return values


class ScheduledOptimizer:
    """A torch optimizer that clips its gradients and sets its rate from the schedule at each step."""

    def __init__(
        self, name: str, config: OptimizerConfig, module: nn.Module, total_steps: int, steps_per_epoch: float
    ) -> None:
        self.name = name
        self.config = config
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        try:
            self.optimizer: optim.Optimizer = config.build(params=self.parameters, lr=config.lr)
        except InputError as error:
            raise InputError(f"the optimizer of '{name}': {error}") from error
        self.schedule: Constant = config.schedule.build(
            total_steps=total_steps, steps_per_epoch=steps_per_epoch
        )
        self._bases = self._base_rates()

    def _base_rates(self) -> list[float]:
        """Each parameter group's rate before the schedule: its own, as the optimizer was built."""
        config = self.config
        built = (group.get("lr") for group in self.optimizer.param_groups)
        rates = [config.lr if rate is None else float(rate) for rate in built]
        if "lr" in named_parameters(config.factory):
            return rates
        if len(set(rates)) == 1:  # it was not told the file's rate, and has only its default
            return [config.lr] * len(rates)
        if "lr" in config.model_fields_set:
            log.warning("the optimizer of '%s' takes no `lr`, so its groups keep their own rates", self.name)
        return rates

    def rate(self, step: int, group: int = 0) -> float:
        base, warmup = self._bases[group], self.config.schedule.warmup
        return base * step / warmup if step < warmup else self.schedule.rate(step - 1, base)

    def rates(self, step: int) -> dict[str, float]:
        """The first parameter group's under the optimizer's name, and the others' with their number."""
        groups = range(len(self._bases))
        return {f"{self.name}/group{n + 1}" if n else self.name: self.rate(step, n) for n in groups}

    def gradient_norm(self) -> Tensor:
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        return nn.utils.get_total_norm(gradients).to(self.parameters[0].device)

    def apply(self, step: int, norm: Tensor, skip: Tensor) -> None:
        """Update the parameters, unless `skip` is true."""
        if self.config.clip is not None:
            nn.utils.clip_grads_with_norm_(self.parameters, self.config.clip, norm)
        for group, rate in zip(self.optimizer.param_groups, self.rates(step).values(), strict=False):
            group["lr"] = rate
        if self.config.type in ("adam", "adamw", "muon"):
            # These read the flag on the device, so the host need not wait for it.
            self.optimizer.found_inf = skip.to(torch.float32)  # type: ignore[attr-defined]
            self.optimizer.step()
        elif not skip.item():
            self.optimizer.step()

    def _kind(self) -> str:
        """The type, and those of its switches that need state of their own."""
        switches = [key for key in ("amsgrad", "centered", "momentum") if self.optimizer.defaults.get(key)]
        return " with ".join([self.config.type, *switches])

    def state_dict(self) -> dict[str, Any]:
        return {
            "type": self._kind(),
            "state": self.optimizer.state_dict()["state"],
            "schedule": self.schedule.state if isinstance(self.schedule, Plateau) else None,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved["type"] != self._kind():
            log.warning(
                "optimizer '%s' was %s in the checkpoint, so it starts afresh", self.name, saved["type"]
            )
            return
        # The file's settings win over the checkpoint's, so that an accepted change takes effect.
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": saved["state"]})
        for parameter, state in self.optimizer.state.items():
            for key, value in state.items():
                # Fused kernels pair elements by their place in memory, and the format can have changed.
                if isinstance(value, Tensor) and value.dim() == 4 and value.shape == parameter.shape:
                    state[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
        if isinstance(self.schedule, Plateau) and saved["schedule"]:
            self.schedule.state = dict(saved["schedule"])
