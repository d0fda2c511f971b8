"""One update: accumulation, autocast, loss scaling, DDP, clipping, and skipping what is not finite."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from raysr.errors import RunError
from raysr.training.device.buffers import BufferSnapshot
from raysr.training.device.precision import DTYPES
from raysr.training.device.walking import Contents
from raysr.training.device.world import World
from raysr.training.optim.scheduled import ScheduledOptimizer
from raysr.training.optim.schedules import Plateau
from raysr.training.telemetry.meter import Meter

T = TypeVar("T")
Terms = Mapping[str, Tensor]
"""Weighted losses by name. Their sum is minimised, and each is logged as `loss/<name>`."""

_SPECTRAL_NORM_BUFFERS = ("weight_u", "weight_v", "._u", "._v")


class _Objective(nn.Module):
    """Lets DistributedDataParallel treat a whole loss computation as one forward pass.

    A style can then call its networks directly, as often as it likes, and take gradients inside.
    """

    def __init__(self, trained: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.trained = nn.ParameterList(trained)

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


def synchronised(parameters: Iterable[nn.Parameter], world: World) -> nn.Module:
    """Averages the gradients over ranks. Updaters that train the same parameters must share one."""
    objective = _Objective(list(parameters))
    if world.size == 1:
        return objective
    return DistributedDataParallel(
        objective,
        find_unused_parameters=True,  # gates leave some without a gradient, differently from step to step
        gradient_as_bucket_view=True,  # or each gradient is copied back, in a launch of its own
    )


class Updater:
    """Minimises one sum of losses with one or more optimizers. Get one from `Components.add_updater`."""

    def __init__(
        self,
        name: str,
        optimizers: Sequence[ScheduledOptimizer],
        *,
        networks: Mapping[str, nn.Module],
        world: World,
        meter: Meter,
        precision: str,
        shared: nn.Module | None = None,
    ) -> None:
        self.name = name
        self.optimizers = list(optimizers)
        self.scaler = torch.amp.GradScaler(world.device.type, enabled=precision == "fp16")
        self._networks = networks
        self._world = world
        self._meter = meter
        self._precision = precision
        self._trained = {parameter: None for optimizer in optimizers for parameter in optimizer.parameters}
        self._objective: Any = synchronised(self._trained, world) if shared is None else shared
        self._skipped = torch.zeros((), dtype=torch.int64, device=world.device)
        self._skipped_in_a_row = torch.zeros_like(self._skipped)
        self._updates = 0
        self._latest_terms: dict[str, Tensor] = {}
        self._plateau_windows = {
            optimizer.name: torch.zeros(2, device=world.device)
            for optimizer in optimizers
            if isinstance(optimizer.schedule, Plateau)
        }

    def is_active(self, step: int) -> bool:
        return any(optimizer.is_open(step) for optimizer in self.optimizers)

    def autocast(self) -> AbstractContextManager[Any]:
        mixed = self._precision != "fp32"
        return torch.autocast(self._world.device.type, DTYPES[self._precision] if mixed else None, mixed)

    def update(
        self,
        step: int,
        micro_batches: Sequence[T],
        objective: Callable[[T], Terms],
        *,
        shares_graph_with: "Updater | None" = None,
    ) -> None:
        """Run `objective` on each micro-batch under autocast, then step the active optimizers.

        Networks that this updater does not train get no gradients. If `objective` gives no terms, or no
        optimizer is active, it still runs but nothing is updated; every rank must agree on that.

        Two updaters that name each other as `shares_graph_with` can use one forward pass between them.
        """
        active = [optimizer for optimizer in self.optimizers if optimizer.is_open(step)]
        contents = Contents(self._networks.values())
        before = BufferSnapshot(contents.buffers())
        spectral_norms = BufferSnapshot(
            contents.buffers(ending=_SPECTRAL_NORM_BUFFERS) if len(micro_batches) > 1 else ()
        )
        totals = []
        # Naming the inputs breaks reentrant checkpointing, so it is done only where it is needed.
        backward = {"retain_graph": True, "inputs": self._live(step)} if shares_graph_with else {}
        with self._others_frozen(contents, step, shares_graph_with), torch.set_grad_enabled(bool(active)):
            for index, batch in enumerate(micro_batches):
                if index:
                    spectral_norms.restore()  # every micro-batch must see the same weights
                accumulating = self._world.size > 1 and index < len(micro_batches) - 1
                with self._objective.no_sync() if accumulating else nullcontext():
                    total = self._objective(lambda batch=batch: self._sum(objective, batch))
                    if total.requires_grad:
                        self.scaler.scale(total / len(micro_batches)).backward(**backward)
                        totals.append(total.detach())
        if totals:
            skip = self._apply(step, active)
            before.restore(only_if=skip)  # a skipped update must not leave NaN in batch-norm statistics
        self._watch_plateaus(step, totals)

    def _sum(self, objective: Callable[[T], Terms], batch: T) -> Tensor:
        with self.autocast():
            terms = objective(batch)
        total = torch.zeros((), device=self._world.device)
        for name, term in terms.items():
            if term.numel() != 1:
                raise RunError(f"the loss '{name}' gave a tensor of shape {list(term.shape)}, not one number")
            self._meter.add(f"loss/{name}", term)
            total = total + term.float().reshape(())
        if terms:
            self._latest_terms = {name: term.detach() for name, term in terms.items()}
        if terms and torch.is_grad_enabled() and not total.requires_grad:
            raise RunError(f"no loss of '{self.name}' ({', '.join(terms)}) depends on what it trains")
        # An infinite loss can have finite gradients. This turns them into NaN, which every rank then sees.
        return total * (1 + 0 * total.detach())

    def _apply(self, step: int, active: list[ScheduledOptimizer]) -> Tensor:
        stepping = [o for o in active if any(parameter.grad is not None for parameter in o.parameters)]
        skip = torch.zeros((), dtype=torch.bool, device=self._world.device)
        if stepping:
            for optimizer in stepping:
                self.scaler.unscale_(optimizer.optimizer)
            norms = [optimizer.gradient_norm() for optimizer in stepping]
            skip = ~torch.stack(norms).isfinite().all()
            for optimizer, norm in zip(stepping, norms, strict=True):
                self._meter.add(f"gradient_norm/{optimizer.name}", norm)
                optimizer.apply(step, norm, skip)
            self.scaler.update()
            self._updates += 1
            self._skipped += skip
            self._skipped_in_a_row = (self._skipped_in_a_row + 1) * skip
        for parameter in self._trained:
            parameter.grad = None
        return skip

    def _watch_plateaus(self, step: int, totals: list[Tensor]) -> None:
        for optimizer in self.optimizers:
            if not isinstance(optimizer.schedule, Plateau) or not optimizer.config.spans(step):
                continue
            window = self._plateau_windows[optimizer.name]
            for total in totals:
                window += torch.stack([total.nan_to_num(0.0), total.isfinite()])
            if step % optimizer.schedule.interval == 0:
                loss, count = self._world.mean(window).tolist()
                window.zero_()
                if count:
                    optimizer.schedule.observe(loss / count)

    def _live(self, step: int) -> list[nn.Parameter]:
        """What it trains, without the parameter groups that rest at this step."""
        resting = set().union(*(optimizer.groups.resting(step) for optimizer in self.optimizers))
        return [parameter for parameter in self._trained if parameter not in resting]

    @contextmanager
    def _others_frozen(self, contents: Contents, step: int, spared: "Updater | None") -> Iterator[None]:
        live = set(map(id, self._live(step) + (spared._live(step) if spared else [])))
        others = [each for each in contents.parameters() if id(each) not in live and each.requires_grad]
        for parameter in others:
            parameter.requires_grad = False
        try:
            yield
        finally:
            for parameter in others:
                parameter.requires_grad = True

    @property
    def skipped(self) -> int:
        return int(self._skipped)

    def raise_if_diverged(self, limit: int, *, final: bool) -> None:
        """Fail after `limit` skipped updates in a row. It waits for the device; call it on every rank."""
        in_a_row = int(self._skipped_in_a_row)
        never_updated = final and 0 < self._updates == in_a_row
        if in_a_row < limit and not never_updated:
            return
        mine = [name for name, term in self._latest_terms.items() if not term.isfinite().all()]
        names = sorted({name for names in self._world.gather(mine) for name in names})
        culprit = (
            f"the loss {', '.join(names)}" if names else f"the gradient of {', '.join(self._latest_terms)}"
        )
        raise RunError(
            f"{culprit} was not finite in the last {in_a_row} updates of '{self.name}'. "
            "Lower the learning rate, set the optimizer's `clip`, or use another `train.precision`."
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizers": {optimizer.name: optimizer.state_dict() for optimizer in self.optimizers},
            "scaler": self.scaler.state_dict(),
            "counters": [self._updates, int(self._skipped), int(self._skipped_in_a_row)],
            "plateau_windows": {name: self._world.mean(sums) for name, sums in self._plateau_windows.items()},
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for optimizer in self.optimizers:
            if optimizer.name in saved["optimizers"]:
                optimizer.load_state_dict(saved["optimizers"][optimizer.name])
        if saved["scaler"]:
            self.scaler.load_state_dict(saved["scaler"])
        self._updates, skipped, in_a_row = saved["counters"]
        self._skipped.fill_(skipped)
        self._skipped_in_a_row.fill_(in_a_row)
        for name in self._plateau_windows.keys() & saved["plateau_windows"].keys():
            self._plateau_windows[name].copy_(saved["plateau_windows"][name])
