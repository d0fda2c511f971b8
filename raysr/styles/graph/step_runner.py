"""Running one entry of `steps`: its injectors, its losses and its update."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from raysr.styles.graph.context import Context
from raysr.styles.graph.injectors import Injector
from raysr.styles.graph.losses import Loss
from raysr.styles.graph.pipeline import inject
from raysr.styles.graph.plan import ActiveStep
from raysr.styles.graph.sections import GraphLossConfig, StepConfig
from raysr.training.interface.components import Components
from raysr.training.updater import Terms, Updater

_HISTORY = 10


class StepRunner:
    """Holds the losses and the updater of one entry of `steps`."""

    def __init__(
        self, name: str, config: StepConfig, injectors: Mapping[str, Injector], components: Components
    ) -> None:
        self.name = name
        self.components = components
        self.injectors = injectors
        self.updater: Updater | None = None
        self.losses: dict[str, Loss] = components.add_losses(
            config.losses, f"steps.{name}.losses", f"{name}/"
        )
        self.histories = {
            name: [0.0] * _HISTORY for name, loss in self.losses.items() if loss.min_loss is not None
        }
        """For each loss with a `min_loss`, its values at its latest steps, over the whole batch."""

    def run(
        self,
        active: ActiveStep,
        contexts: Sequence[Context],
        autocast: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        """Update on the micro-batches, and leave the injectors' outputs in their states, detached."""
        losses = active.losses if active.updated else {}
        # Decided before the step, so that every micro-batch on every rank does the same.
        paused = {name for name in losses if self._is_below_minimum(name)}
        tracked: dict[str, list[Tensor]] = {name: [] for name in losses if name in self.histories}

        def terms(context: Context) -> Terms:
            for node in active.nodes:
                inject(node, self.injectors[node.path], context)
            weighted = {}
            for name, section in losses.items():
                with torch.set_grad_enabled(torch.is_grad_enabled() and name not in paused):
                    value, penalty = self._compute_loss(name, section, context)
                if name in tracked:
                    tracked[name].append((value - penalty).detach().float())
                    self.components.meter.add(
                        f"loss_detail/{self.name}/{name}/resting", float(name in paused)
                    )
                if name not in paused:
                    weighted[f"{self.name}/{name}"] = section.weight * value
            if weighted:
                self.components.meter.add(f"loss_total/{self.name}", sum(weighted.values()))
            context.state.update({key: tensor.detach() for key, tensor in context.state.items()})
            return weighted

        if self.updater is not None and losses.keys() - paused:
            self.updater.update(contexts[0].step, contexts, terms)
        else:
            with torch.no_grad(), autocast():
                for context in contexts:
                    terms(context)
        for name, values in tracked.items():
            mean = self.components.world.mean(torch.stack(values).mean()).item()
            if math.isfinite(mean):
                self.histories[name] = [*self.histories[name][1:], mean]

    def _is_below_minimum(self, name: str) -> bool:
        minimum = self.losses[name].min_loss
        return minimum is not None and statistics.fmean(self.histories[name]) < minimum

    def _compute_loss(
        self, name: str, section: GraphLossConfig, context: Context
    ) -> tuple[Tensor, Tensor | float]:
        """The unweighted loss, and how much of it is a gradient penalty."""
        path = f"steps.{self.name}.losses.{name}"
        real = [tensor.detach() for tensor in context.read(section.real)]
        with context.locating_errors(path, list(section.reads)):
            value, details = self.losses[name](context.within(path), context.read(section.fake_keys), real)
        for detail, tensor in {"unweighted": value, **details}.items():
            self.components.meter.add(f"loss_detail/{self.name}/{name}/{detail}", tensor)
        return value, details.get("penalty", 0.0)
