"""The built-in optimizers, and their section of the file."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

from pydantic import Field, model_validator
from torch import nn, optim

from raysr.config.fields import Name, NonNegative, Positive
from raysr.config.gates import GatedPart
from raysr.config.parts import Catalog, named_parameters
from raysr.training.optim.eager import Adam, AdamW
from raysr.training.optim.muon import Muon
from raysr.training.optim.parameter_groups import ParameterGroup
from raysr.training.optim.schedules import ScheduleConfig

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
    return Adam(params, lr, betas, eps, weight_decay, amsgrad, fused=True)


def adamw(
    params: Parameters,
    lr: float,
    betas: Betas = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.01,
    amsgrad: bool = False,
) -> optim.Optimizer:
    """Adam with decoupled weight decay."""
    return AdamW(params, lr, betas, eps, weight_decay, amsgrad, fused=True)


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
    """A built-in name, `module:Class` or `module:function`."""
    lr: Positive = 2e-4
    """The learning rate, before the schedule."""
    schedule: ScheduleConfig = ScheduleConfig(type="constant")
    """A schedule's name, or a mapping."""
    clip: Positive | None = None
    """The largest norm of the gradient; a longer one is scaled down."""
    parameter_groups: dict[Name, ParameterGroup] = Field(default={})
    """Parts of what it trains that have a rate of their own, or are frozen at some steps."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_types_rate(cls, values: Any) -> Any:
        values = {"type": values} if isinstance(values, str) else values
        is_muon = isinstance(values, dict) and str(values.get("type")).lower() == "muon"
        if is_muon and values.get("lr") is None:
            return values | {"lr": named_parameters(muon)["lr"].default}
        return values
