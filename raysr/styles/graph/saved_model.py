"""A saved `graph` model: the chain of injectors that leads to the evaluated key."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from pydantic import BaseModel
from torch import nn

from raysr.errors import InputError
from raysr.networks.detection import UpscalerValues
from raysr.records.card import ModelCard
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE, saved_model
from raysr.styles.graph.networks import GraphDiscriminatorConfig, GraphGeneratorConfig, call_step_hook
from raysr.styles.graph.pipeline import Pipeline
from raysr.styles.graph.plan import Node
from raysr.styles.graph.sections import InjectorConfig
from raysr.styles.paired.saved_model import ImageUpscaler
from raysr.training.interface.saved_model import SavedModel
from raysr.weights.layouts import State, under_prefix


class _Chain(BaseModel):
    key: str
    step: int
    seed: int
    injectors: list[dict[str, Any]]


class GraphValues(UpscalerValues):
    """What the card of a `graph` model holds."""

    graph: _Chain


class GraphModel(ImageUpscaler):
    @cached_property
    def saved(self) -> GraphValues:
        return self.values_as(GraphValues)

    def _nodes(self) -> Iterator[Node]:
        for entry in self.saved.graph.injectors:
            config = InjectorConfig.model_validate(entry["section"])
            yield Node(entry["step"], entry["name"], config, config.reads, config.writes(entry["name"]))

    def build(self) -> nn.Module:
        graph, chain, networks = self.saved.graph, [], {}
        for node in self._nodes():
            config = node.config
            chain.append((node, config.create()))
            if config.network is not None and config.network[1] not in networks:
                kind, name = config.network
                section = GraphGeneratorConfig if kind == "generator" else GraphDiscriminatorConfig
                networks[name] = section.model_validate(self.saved.networks[name]).build()
                call_step_hook(networks[name], graph.step, None)
        return Pipeline(
            chain,
            networks,
            key=graph.key,
            step=graph.step,
            seed=graph.seed,
            further=[each.name for each in self.further_inputs],
        )

    def state_in(self, networks: Mapping[str, State]) -> State:
        if self.saved.graph.step != self.card.step:
            raise InputError(
                f"{self.file} does not say which injectors ran at its step. "
                "Choose a step that has a weights file."
            )
        return super().state_in(networks)

    def as_network(self) -> SavedModel:
        sections = [injector["section"] for injector in self.saved.graph.injectors]
        alone = len(sections) == 1 and sections[0]["type"] == "generator"
        if not alone or len(sections[0]["in"]) != 1 or len(sections[0]["out"]) > 1 or self.further_inputs:
            return self
        name = sections[0]["generator"]
        kept = self.card.model_dump(exclude={"networks", "graph"})
        kept |= {
            "style": SINGLE_UPSCALER_STYLE,
            "network": self.saved.networks[name],
            "holds": {"": "generator"},
        }
        state = under_prefix(self.state(), f"networks.{name}")
        return saved_model(ModelCard(**kept), self.file).load(state, self.device)
