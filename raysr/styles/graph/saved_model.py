"""A saved `graph` model: the chain of injectors that leads to the evaluated key."""

from collections.abc import Iterator, Mapping

from torch import nn

from raysr.errors import InputError
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE
from raysr.styles.graph.networks import GraphDiscriminatorConfig, GraphGeneratorConfig, call_step_hook
from raysr.styles.graph.pipeline import Pipeline
from raysr.styles.graph.plan import Node
from raysr.styles.graph.sections import InjectorConfig
from raysr.styles.paired.saved_model import ImageUpscaler
from raysr.weights.layouts import State, under_prefix, with_prefixes


class GraphModel(ImageUpscaler):
    def _nodes(self) -> Iterator[Node]:
        for entry in self.description["graph"]["injectors"]:
            config = InjectorConfig.model_validate(entry["section"])
            yield Node(entry["step"], entry["name"], config, config.reads, config.writes(entry["name"]))

    def build(self) -> nn.Module:
        graph, chain, networks = self.description["graph"], [], {}
        for node in self._nodes():
            config = node.config
            chain.append((node, config.create()))
            if config.network is not None and config.network[1] not in networks:
                kind, name = config.network
                section = GraphGeneratorConfig if kind == "generator" else GraphDiscriminatorConfig
                networks[name] = section.model_validate(self.description["networks"][name]).build()
                call_step_hook(networks[name], graph["step"], None)
        return Pipeline(
            chain,
            networks,
            key=graph["key"],
            step=graph["step"],
            seed=graph["seed"],
            further=[each.name for each in self.further_inputs],
        )

    def state_in(self, networks: Mapping[str, State]) -> State:
        if self.description["graph"]["step"] != self.description["step"]:
            raise InputError(
                f"an earlier raysr wrote {self.file}, without the injectors that ran at its step. "
                "Choose a step that has a weights file."
            )
        states = {f"networks.{name}": networks[name] for name in self.description["networks"]}
        for index, node in enumerate(self._nodes()):  # only a user's own has any state
            states[f"injectors.{index}"] = networks.get(node.path, {})
        return with_prefixes(states)

    def as_network(self) -> ImageUpscaler | None:
        sections = [injector["section"] for injector in self.description["graph"]["injectors"]]
        alone = len(sections) == 1 and sections[0]["type"] == "generator"
        if not alone or len(sections[0]["in"]) != 1 or len(sections[0]["out"]) > 1 or self.further_inputs:
            return None
        name = sections[0]["generator"]
        kept = {key: value for key, value in self.description.items() if key not in ("networks", "graph")}
        description = kept | {"style": SINGLE_UPSCALER_STYLE, "network": self.description["networks"][name]}
        return ImageUpscaler(description, self.file).load(
            under_prefix(self.state(), f"networks.{name}"), self.device
        )
