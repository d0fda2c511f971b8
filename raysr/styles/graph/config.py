"""The keys of the `graph` style."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from raysr.config.fields import Section
from raysr.config.marks import Mark
from raysr.errors import InputError, suggest
from raysr.styles.graph.keys import Key, Keys
from raysr.styles.graph.networks import GraphDiscriminatorConfig, GraphGeneratorConfig, GraphNetworkConfig
from raysr.styles.graph.plan import Layout
from raysr.styles.graph.sections import NetworkUse, StepConfig
from raysr.styles.graph.unpaired import check_comparisons
from raysr.styles.graph.wiring import check_repeatable, check_wiring
from raysr.styles.paired.config import PairedConfig
from raysr.training.optim.optimizers import OptimizerConfig

_DATA_KEYS = ("lq", "hq", "ref")


class EvaluateConfig(Section):
    """What is scored and saved."""

    key: Key
    """The state key that is compared with HR. The saved model computes it from the keys of the data."""
    sees_hr: bool = False
    """Let evaluation read the HR image that it is scored against, as `hq` or as a `ref` that is only `hq`."""


class GraphConfig(PairedConfig):
    generators: dict[Key, GraphGeneratorConfig]
    """Under names of your choice."""
    discriminators: dict[Key, GraphDiscriminatorConfig] = Field(default_factory=dict)
    """Under names of your choice."""
    steps: dict[Key, StepConfig]
    """What one training step consists of, in order."""
    optimizers: dict[Key, OptimizerConfig] = Field(default_factory=dict)
    """By network, or by the names that `trains` maps networks to. A network without one gets Adam."""
    evaluate: Annotated[EvaluateConfig, Mark.SCORING]
    pictures: Annotated[Keys, Mark.FREE] = ()
    """State keys of the training batch to log as pictures, every `train.pictures_every` steps."""
    extra_inputs: Keys = ()
    """Further tensors in the items of a dataset of your own, which the state then begins with."""

    @property
    def networks(self) -> dict[str, GraphNetworkConfig]:
        return {**self.generators, **self.discriminators}

    @property
    def layout(self) -> Layout:
        return Layout(self.steps, self.optimizers, (*_DATA_KEYS, *self.extra_inputs), self.evaluate.key)

    @property
    def alters_pairs(self) -> bool:
        """Any injector may, unless it only calls a network that is being trained. So may a loss."""
        called = [node.config.network for node in self.layout.nodes]
        own_loss = any(loss.is_user_code for step in self.steps.values() for loss in step.losses.values())
        return own_loss or any(use is None or not self.networks[use[1]].trainable for use in called)

    @model_validator(mode="after")
    def _check_graph(self) -> Self:
        self._check_inputs()
        self._check_trained()
        self._check_called()
        check_wiring(self.layout, self.pictures, self.train.steps)
        if self.train.deterministic is True and self.resources.gpus_per_worker != 0:
            check_repeatable(self.layout)
        if self.evaluate.key in self.layout.inputs and self.evaluate.key in self.layout.further_inputs(1):
            raise InputError("is given by the data. Name what an injector writes.", key="evaluate.key")
        if self.data.is_unpaired:
            check_comparisons(self.layout)
        return self

    def _check_inputs(self) -> None:
        if self.data.clips:
            raise InputError("clips are for `style: sr`. This style learns from images.", "data.train.frames")
        if self.extra_inputs and not self.data.train.has_further_inputs:
            raise InputError(
                "image folders give only lq, hq and ref. For more, use `data.train.type: module:Class`.",
                key="extra_inputs",
            )
        for key in self.extra_inputs:
            if key in (*_DATA_KEYS, "position"):
                raise InputError(f"raysr itself provides '{key}'. Leave it out.", key="extra_inputs")

    def _check_trained(self) -> None:
        for name in self.discriminators:
            if name in self.generators:
                raise InputError("a generator has this name too. Rename one.", key=f"discriminators.{name}")
        networks, used = self.networks, {}
        for step_name, step in self.steps.items():
            key = f"steps.{step_name}.trains"
            for name, optimizer in step.trains.items():
                if name not in networks:
                    raise InputError(f"no network is called '{name}'. {suggest(name, networks)}", key)
                if not networks[name].trainable:
                    raise InputError(f"'{name}' is frozen. Remove it here, or its `trainable: false`.", key)
                if optimizer != name and optimizer not in self.optimizers:
                    hint = suggest(optimizer, self.optimizers)
                    raise InputError(f"`optimizers` has no '{optimizer}'. {hint}", key)
                used[optimizer] = name
        if not used:
            raise InputError("no step trains anything. Give one `trains` and `losses`.", key="steps")
        trained = {name for step in self.steps.values() for name in step.trains}
        for name, network in networks.items():
            if network.trainable and name not in trained:
                raise InputError(
                    "no step trains it. Add it to a step's `trains`, or set `trainable: false`.",
                    key=self.key_of(name),
                )
        for name in self.optimizers:
            if name not in used:
                raise InputError(f"no step uses this optimizer. {suggest(name, used)}", f"optimizers.{name}")

    def _check_called(self) -> None:
        uses: dict[str, NetworkUse | None] = {}
        for step_name, step in self.steps.items():
            uses |= {f"steps.{step_name}.injectors.{n}": part.network for n, part in step.injectors.items()}
            uses |= {f"steps.{step_name}.losses.{n}": part.network for n, part in step.losses.items()}
        for key, use in uses.items():
            if use is not None:
                kind, name = use
                known = self.generators if kind == "generator" else self.discriminators
                if name not in known:
                    hint = suggest(name, known) if known else f"Add it under `{kind}s`."
                    raise InputError(f"no {kind} is called '{name}'. {hint}", key=f"{key}.{kind}")
        called = {use[1] for use in uses.values() if use}
        for name, network in self.networks.items():
            if name not in called and not network.trainable:
                raise InputError("nothing calls it. Use it in an injector, or remove it.", self.key_of(name))

    def key_of(self, network: str) -> str:
        return f"{'generators' if network in self.generators else 'discriminators'}.{network}"
