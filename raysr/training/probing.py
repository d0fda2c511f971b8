"""Taking the probes that a trial stores with its weights."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from raysr.data.seeding import seeded
from raysr.records.card import ModelCard
from raysr.training.interface.components import Components
from raysr.training.interface.style import Style
from raysr.training.modes import in_mode
from raysr.weights.probe import Call, take_probe, with_probes


def note_first_calls(components: Components) -> dict[str, Call]:
    """A dict that gets each network's first call, by its name. The networks are the rehearsal's."""
    calls: dict[str, Call] = {}

    def note(name: str, _: nn.Module, positional: Any, named: Any) -> None:
        if not torch.compiler.is_compiling() and name not in calls:
            with suppress(ValueError):
                calls[name] = Call.like(positional, named)

    def call_compiled(
        name: str, network: nn.Module, compiled: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        note(name, network, args, kwargs)
        return compiled(*args, **kwargs)

    for name, trained in components.networks.items():
        for network in {trained, components.scored(name)}:
            # A hook would be compiled in, and the trial could not reuse the rehearsal's compiled code.
            if compiled := network._compiled_call_impl:
                network._compiled_call_impl = partial(call_compiled, name, network, compiled)
            elif not isinstance(network, torch.jit.ScriptModule):  # which takes no hooks
                network.register_forward_pre_hook(partial(note, name), with_kwargs=True)
    return calls


class Prober:
    """Probes a style's saved module by its signature, or else its networks as the rehearsal called them."""

    def __init__(self, style: Style[Any], calls: Mapping[str, Call] | None = None) -> None:
        self._style = style
        self._calls = calls or {}

    def add_probes(self, module: nn.Module, card: ModelCard) -> ModelCard:
        """The card of `Style.saved_model`'s module, with its probes."""
        components = self._style.components
        with seeded(components.device, "probe"), components.evaluating(), in_mode([module], training=False):
            if whole := take_probe(module, self._calls_by_signature(card), components.device):
                return with_probes(card, {"": whole})
            calls = {components.scored(name): call for name, call in self._calls.items()}
            probes = {
                prefix: take_probe(part, [calls[part].for_one_sample(), calls[part]], components.device)
                for prefix, part in module.named_modules()
                if part in calls
            }
        return with_probes(card, probes)

    def _calls_by_signature(self, card: ModelCard) -> list[Call]:
        try:
            model = self._style.Model(card, self._style.components.folder, type(self._style))
            return [Call.like(model.example_inputs(1), {})]
        except Exception:  # it has no signature, or a user's own needs the loaded module for it
            return []
