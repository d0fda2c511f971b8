"""A torch optimizer with its schedule, its clipping, its modes and its saved state."""

import copy
import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from raysr.config.parts import named_parameters
from raysr.errors import InputError
from raysr.redaction import without_secrets
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.optim.parameter_groups import GroupedParameters
from raysr.training.optim.schedules import BUILT_IN, Cosine, Linear, Plateau, Wsd
from raysr.training.optim.torch_schedulers import SCHEDULED_KEYS, TorchSchedule

log = logging.getLogger(__name__)


def _warn_about_batch_norm(name: str, module: nn.Module) -> None:
    if any(getattr(part, "track_running_stats", False) for part in module.modules()):
        log.warning(
            f"The optimizer of '{name}' is scored with other weights than it trains, but the network's "
            "batch-norm statistics are those of the trained weights. That can lower its scores."
        )


def _renumbered(state: dict[Any, Any], places: dict[int, int]) -> dict[Any, Any]:
    """Some optimizers also keep state under names of their own."""
    return {places.get(key, key): value for key, value in state.items()}


@dataclass(frozen=True)
class RatePlan:
    """All that an optimizer's rates follow from. A checkpoint holds it under these names."""

    lr: float
    schedule: str
    """Its section, as JSON."""
    steps: int
    origin: int
    """The step after which the schedule last began anew, or 0."""
    constant_until: int | None
    """Under `wsd`, the last step before the cool-down."""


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
            self.groups = GroupedParameters(config.parameter_groups, module)
        except InputError as error:
            raise InputError(f"the optimizer of '{name}': {error}") from error
        unsplit = {parameter: place for place, parameter in enumerate(self._in_order())}
        self._bases = self.groups.split(self.optimizer, self._base_rates())
        # A checkpoint numbers the parameters as they were before the split, so that the groups can change.
        self._saved_as = {place: unsplit[parameter] for place, parameter in enumerate(self._in_order())}
        groups = zip(self.optimizer.param_groups, self._bases, strict=True)
        self._unscheduled = [group | {"lr": base} for group, base in groups]
        self.steps, self._steps_per_epoch = total_steps, steps_per_epoch
        self.restart_schedule(0)
        self._modes: Any = self.optimizer
        self.has_modes = all(callable(getattr(self.optimizer, mode, None)) for mode in ("train", "eval"))
        """Whether it keeps other weights for evaluation than for training, as `schedulefree`'s do."""
        self._evaluating = False
        if self.has_modes:
            self._modes.train()
            _warn_about_batch_norm(name, module)
        self._as_built = copy.deepcopy(self._group_values())

    def _in_order(self) -> list[nn.Parameter]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def is_open(self, step: int) -> bool:
        """Whether it trains anything at this step."""
        return self.config.is_open(step) and len(self.groups.resting(step)) < len(self.parameters)

    def restart_schedule(self, origin: int) -> None:
        """Begin the schedule after this step. One of torch's or the user's takes the rest for a whole run."""
        section = self.config.schedule
        self._origin, self._shift = origin, 0 if section.factory in BUILT_IN else origin
        steps = self.steps - self._shift
        self.schedule = section.build(total_steps=steps, steps_per_epoch=self._steps_per_epoch)
        if isinstance(self.schedule, TorchSchedule):
            try:
                self.schedule.start(self._unscheduled)
            except InputError as error:
                raise InputError(f"the schedule of '{self.name}': {error}") from error
        elif origin and not self._shift:
            self.schedule.restart(origin)

    @property
    def plan(self) -> RatePlan:
        section = json.dumps(without_secrets(self.config.schedule.as_stored()), sort_keys=True)
        constant_until = self.schedule.start if isinstance(self.schedule, Wsd) else None
        return RatePlan(self.config.lr, section, self.steps, self._origin, constant_until)

    @property
    def depends_on_length(self) -> bool:
        if isinstance(self.schedule, Cosine):
            return not self.schedule.periods
        factory = self.config.schedule.factory
        return isinstance(self.schedule, Linear) or "total_steps" in named_parameters(factory)

    def is_at_full_rate(self, step: int) -> bool:
        return math.isclose(self.rate(step), self._bases[0], rel_tol=1e-12)

    def _base_rates(self) -> list[float]:
        """Each parameter group's rate before the schedule: its own, as the optimizer was built."""
        config = self.config
        built = (group.get("lr") for group in self.optimizer.param_groups)
        rates = [config.lr if rate is None else float(rate) for rate in built]
        if "lr" in named_parameters(config.factory):
            return rates
        if len(set(rates)) == 1:  # it was not told the file's rate, and has only its default
            return [config.lr] * len(rates)
        if "lr" in config.model_fields_set and config.lr != OptimizerConfig().lr:
            raise InputError(
                f"the optimizer of '{self.name}' takes no `lr`, and its groups have rates of their own, so "
                "`lr` would have no effect. Leave it out, or give the optimizer that argument."
            )
        return rates

    def rate(self, step: int, group: int = 0) -> float:
        base, warmup = self._bases[group], self.config.schedule.warmup
        if step < warmup:
            return base * step / warmup
        if isinstance(self.schedule, TorchSchedule):
            return float(self.schedule.settings(self._elapsed(step))[group]["lr"])
        return self.schedule.rate(self._elapsed(step), base)

    def _elapsed(self, step: int) -> int:
        """The steps before this one, as the schedule counts them."""
        return max(0, step - 1 - self._shift)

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
        if isinstance(self.schedule, TorchSchedule):  # it can cycle the momentum too
            for group, settings in zip(
                self.optimizer.param_groups, self.schedule.settings(self._elapsed(step)), strict=False
            ):
                group.update(settings)
        for group, rate in zip(self.optimizer.param_groups, self.rates(step).values(), strict=False):
            group["lr"] = rate
        if self.config.type in ("adam", "adamw", "muon"):
            # These read the flag on the device, so the host need not wait for it.
            self.optimizer.found_inf = skip.to(torch.float32)  # type: ignore[attr-defined]
            self.optimizer.step()
        elif not skip.item():
            self.optimizer.step()

    @contextmanager
    def eval_mode(self) -> Iterator[None]:
        """The parameters hold the weights that are scored and saved."""
        if not self.has_modes or self._evaluating:
            yield
            return
        weights = [parameter.detach() for parameter in self.parameters]
        trained = [weight.clone() for weight in weights]
        self._modes.eval()
        self._evaluating = True
        try:
            yield
        finally:
            self._evaluating = False
            self._modes.train()
            # Its own way back rounds, and a run must not depend on when it was scored or saved.
            torch._foreach_copy_(weights, trained)

    def _group_values(self) -> list[dict[str, Any]]:
        """What each parameter group holds beside its parameters and what the schedule sets."""
        others = ("params", *SCHEDULED_KEYS) if isinstance(self.schedule, TorchSchedule) else ("params", "lr")
        groups = self.optimizer.param_groups
        return [{key: value for key, value in group.items() if key not in others} for group in groups]

    def _group_state(self) -> list[dict[str, Any]]:
        """The numbers that the optimizer itself has changed in its groups, such as a count of its steps."""
        return [
            {
                key: value.item() if isinstance(value, np.generic) else value
                for key, value in now.items()
                if isinstance(value, Tensor)
                or (isinstance(value, int | float | np.generic) and value != built.get(key))
            }
            for now, built in zip(self._group_values(), self._as_built, strict=False)
        ]

    def _kind(self) -> str:
        """The type, and those of its switches that need state of their own."""
        switches = [key for key in ("amsgrad", "centered", "momentum") if self.optimizer.defaults.get(key)]
        return " with ".join([self.config.type, *switches])

    def state_dict(self) -> dict[str, Any]:
        return {
            "type": self._kind(),
            "state": _renumbered(self.optimizer.state_dict()["state"], self._saved_as),
            "groups": self._group_state(),
            "schedule": self.schedule.state if isinstance(self.schedule, Plateau) else None,
            "plan": asdict(self.plan),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        origin = saved["plan"]["origin"] if "plan" in saved else 0
        if origin != self._origin and origin < self.steps:
            self.restart_schedule(origin)
        if saved["type"] != self._kind():
            log.warning(
                "optimizer '%s' was %s in the checkpoint, so it starts afresh", self.name, saved["type"]
            )
            return
        # The file's settings win over the checkpoint's, so that an accepted change takes effect.
        places = {saved_as: place for place, saved_as in self._saved_as.items()}
        self.optimizer.load_state_dict(
            self.optimizer.state_dict() | {"state": _renumbered(saved["state"], places)}
        )
        for group, state in zip(self.optimizer.param_groups, saved.get("groups", ()), strict=False):
            device = self.parameters[0].device
            group.update(
                {key: each.to(device) if isinstance(each, Tensor) else each for key, each in state.items()}
            )
        for parameter, state in self.optimizer.state.items():
            for key, value in state.items():
                # Fused kernels pair elements by their place in memory, and the format can have changed.
                if isinstance(value, Tensor) and value.dim() == 4 and value.shape == parameter.shape:
                    state[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
        if isinstance(self.schedule, Plateau) and saved["schedule"]:
            self.schedule.state = dict(saved["schedule"])
