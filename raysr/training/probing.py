"""Taking the probes that a trial stores with its weights."""

from contextlib import suppress
from typing import Any

import torch
from torch import nn

from raysr.networks.weights.probe import Call, Probe, take_probe, with_probes
from raysr.training.randomness import seeded
from raysr.training.style import Style


class Prober:
    """Probes a style's saved module by its signature, or else its networks as training calls them."""

    def __init__(self, style: Style[Any]) -> None:
        self._style = style
        self._calls: dict[nn.Module, list[Call]] = {}
        components = style.components
        for name, network in components.networks.items():
            scored = components.scored(name)
            if name not in components.discriminators and components.world.is_chief:
                self._note_first_call(scored if components.train.compile else network, scored)

    def _note_first_call(self, network: nn.Module, scored: nn.Module) -> None:
        def note(_: nn.Module, positional: Any, named: Any) -> None:
            if torch.compiler.is_compiling():  # validation calls it uncompiled
                return
            hook.remove()
            with suppress(ValueError):
                call = Call.like(positional, named)
                self._calls[scored] = [call.for_one_sample(), call]

        if not isinstance(network, torch.jit.ScriptModule):  # which takes no hooks
            hook = network.register_forward_pre_hook(note, with_kwargs=True)

    def add_probes(self, module: nn.Module, description: dict[str, Any]) -> dict[str, Any]:
        """The description of `Style.saved_model`'s module, with its probes."""
        components = self._style.components
        with seeded(components.device, "probe"), components.evaluating():
            whole = take_probe(module, self._calls_by_signature(description), components.device)
            return with_probes(description, {"": whole} if whole else self._probe_networks(module))

    def _calls_by_signature(self, description: dict[str, Any]) -> list[Call]:
        model = self._style.Model(description, self._style.components.folder)
        model.style = type(self._style)
        try:
            return [Call.like(model.example_inputs(1), {})]
        except Exception:  # it has no signature, or a user's own needs the loaded module for it
            return []

    def _probe_networks(self, module: nn.Module) -> dict[str, Probe | None]:
        return {
            prefix: take_probe(part, self._calls[part], self._style.components.device)
            for prefix, part in module.named_modules()
            if part in self._calls
        }
