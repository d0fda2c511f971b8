"""The `graph` style: builds what the file wires, and runs its steps in order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raysr.config.gates import gates_in
from raysr.data.images.sheets import grid
from raysr.data.source import Batch, BatchSource
from raysr.errors import InputError, suggest, under_key
from raysr.networks.tiling import Network
from raysr.styles.common import trained_losses
from raysr.styles.graph.config import GraphConfig
from raysr.styles.graph.context import Context
from raysr.styles.graph.flow import describe_flow
from raysr.styles.graph.injectors import Injector, UserInjector
from raysr.styles.graph.networks import call_step_hook
from raysr.styles.graph.pipeline import Pipeline
from raysr.styles.graph.plan import distinct_steps
from raysr.styles.graph.saved_model import GraphModel
from raysr.styles.graph.step_runner import StepRunner
from raysr.styles.paired.data import FurtherInput
from raysr.styles.paired.style import PairedStyle
from raysr.training.interface.components import Components
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.updater import synchronised

_PICTURED_SAMPLES = 16
_PICTURE_COLUMNS = 4


class Graph(PairedStyle[GraphConfig]):
    """Trains any number of networks, wired together by the injectors and losses of the file's `steps`."""

    Config = GraphConfig
    Model = GraphModel

    @classmethod
    def training_data(cls, config: GraphConfig) -> BatchSource:
        data = super().training_data(config)
        item = data.batch(range(1)) if config.extra_inputs else {}
        for key in config.extra_inputs:
            if key not in item:
                raise InputError(f"the dataset's items have no '{key}'. {suggest(key, item)}", "extra_inputs")
        return data

    def __init__(self, config: GraphConfig, components: Components, data: BatchSource) -> None:
        super().__init__(config, components, data)
        self.layout = config.layout
        self.networks: dict[str, nn.Module] = {}
        self._sections: dict[str, dict[str, Any]] = {}
        self._step = 1
        self._pictured: dict[str, list[Tensor]] = {}
        # In the order of `sr` (generators, losses, discriminators), so that a seed gives the same weights.
        scale, channels = config.scale, config.data.channels
        for name in config.generators:
            supplied = {"scale": scale, "upscale": scale, "num_in_ch": channels, "num_out_ch": channels}
            self._add_network(name, config.train.ema, supplied)
        self.injectors = self._create_injectors()
        self.runners = {
            name: StepRunner(name, step, self.injectors, components) for name, step in config.steps.items()
        }
        for name in config.discriminators:
            self._add_network(name, 0.0, {"num_in_ch": channels, "input_size": self.hr_patch(data)})
        self._add_updaters()
        self._further = self._further_inputs(data)
        factory = replace(self.validator_factory(config), further=list(self._further.values()))
        self.validators = self.open_validators(factory)

    def _further_inputs(self, data: BatchSource) -> dict[str, FurtherInput]:
        """The keys of the data beside `lq` that evaluation reads at any step of the run."""
        steps = distinct_steps([gate for _, gate in gates_in(dict(self.layout.steps))])
        steps = [step for step in steps if step <= self.config.train.total_steps]
        keys = dict.fromkeys(key for step in steps for key in self.layout.further_inputs(step))
        batch, further = data.batch(range(1)) if keys else {}, {}
        for key in keys:
            source = key if key != "hq" and key in batch else "hr"
            further[key] = FurtherInput.like(key, source, batch[source], self.config.train.to_float)
            is_scored = self.config.data.val or self.config.data.test
            if source == "hr" and is_scored and not self.config.evaluate.sees_hr:
                raise InputError(
                    f"evaluation reads '{key}', which is the HR image that it is scored against. Let an "
                    f"injector with `only: eval` write '{key}'. If the model will be given such an image in "
                    "use too, set `evaluate.sees_hr: true`.",
                    key="evaluate",
                )
        return further

    def _add_network(self, name: str, default_ema: float, supplied: dict[str, Any]) -> None:
        section = self.config.networks[name]
        with under_key(self.config.key_of(name)):
            network = section.create_as(name, self.components.folder, **supplied)
        ema = default_ema if section.ema is None and section.trainable else section.ema
        self.networks[name] = self.components.add_network(
            name,
            network,
            ema=ema or 0.0,
            compilable=not self._is_penalised(name),
            discriminator=name in self.config.discriminators,
        )
        self._sections[name] = section.describe(**supplied)

    def _is_penalised(self, network: str) -> bool:
        """A gradient penalty differentiates its discriminator twice, which compiled code cannot."""
        losses = (loss for step in self.config.steps.values() for loss in step.losses.values())
        return any(
            loss.arguments.get("gradient_penalty") and loss.arguments.get("discriminator") == network
            for loss in losses
        )

    def _create_injectors(self) -> dict[str, Injector]:
        injectors = {}
        for node in self.layout.nodes:
            with under_key(node.path):
                injectors[node.path] = node.config.create()
            if node.config.innermost.is_user_code:  # it may have buffers to save, and an eval mode
                injector = injectors[node.path]
                # Compiled, one that takes `step` would be compiled anew for every step.
                takes_step = any(isinstance(p, UserInjector) and p.wants_step for p in injector.modules())
                self.components.add_network(node.path, injector, compilable=not takes_step)
        return injectors

    def _add_updaters(self) -> None:
        config = self.config
        uses = Counter(optimizer for step in config.steps.values() for optimizer in step.trains.values())
        shared: dict[str, nn.Module] = {}
        for group in self.layout.trained_together():
            parameters = [p for name in group for p in self.networks[name].parameters() if p.requires_grad]
            for name, step in config.steps.items():
                losses = self._trained_losses(name).values() if step.trains.keys() & group else ()
                parameters += [p for loss, _ in losses for p in loss.parameters() if p.requires_grad]
            if parameters:  # otherwise `add_updater` refuses, with the network's name
                shared |= dict.fromkeys(group, synchronised(parameters, self.components.world))
        for name, step in config.steps.items():
            trained = {
                optimizer if uses[optimizer] == 1 else f"{name}/{network}": (
                    self.networks[network],
                    config.optimizers.get(optimizer, OptimizerConfig()),
                )
                for network, optimizer in step.trains.items()
            }
            if trained:
                with under_key(f"steps.{name}.trains"):
                    wrapper = shared.get(next(iter(step.trains)))
                    trained |= self._trained_losses(name)
                    self.runners[name].updater = self.components.add_updater(name, trained, wrapper)

    def _trained_losses(self, step: str) -> dict[str, tuple[nn.Module, OptimizerConfig]]:
        return trained_losses(self.config.steps[step].losses, self.runners[step].losses, f"{step}/")

    def step(self, step: int, batches: Iterator[list[Batch]]) -> None:
        self._move_to(step)
        contexts = [self._begin(batch, step) for batch in next(batches)]
        autocast = next(iter(self.components.updaters.values())).autocast
        for active in self.layout.active_steps(step):
            self.runners[active.name].run(active, contexts, autocast)
        self._pictured = {
            key: [_as_images(key, context.state[key]) for context in contexts]
            for key in self.config.pictures
            if key in contexts[0].state
        }
        for name, network in self.networks.items():
            if hasattr(network, "get_debug_values"):
                hook: Any = network.get_debug_values
                for key, value in hook(step).items():
                    self.components.meter.add(f"debug/{name}/{key}", value)

    def _move_to(self, step: int) -> None:
        self._step = step
        averages = (average.module for average in self.components.averages.values())
        for network in (*self.networks.values(), *averages):
            call_step_hook(network, step, str(self.components.folder))

    def _begin(self, batch: Batch, step: int) -> Context:
        state = {"lq": batch["lr"], "hq": batch["hr"], "ref": batch.get("ref", batch["hr"])}
        state |= {key: batch[key] for key in self.config.extra_inputs}
        positions = batch["position"].tolist()
        averages = {name: average.module for name, average in self.components.averages.items()}
        return Context(state, self.networks, step, self.config.seed, positions, True, averages=averages)

    def _pipeline(self) -> Pipeline:
        chain = [(node, self.injectors[node.path]) for node in self.layout.evaluation(self._step)]
        scored = {name: self.components.scored(name) for name in self.networks}
        further = self.layout.further_inputs(self._step)
        return Pipeline(
            chain, scored, key=self.layout.evaluated, step=self._step, seed=self.config.seed, further=further
        )

    def _upscale(self, pipeline: Pipeline, image: Tensor, *further: Tensor) -> Tensor:
        given = dict(zip(self._further, further, strict=True))
        output: Tensor = pipeline(image, *(given[key] for key in pipeline.further))
        expected = [*image.shape[:2], *(side * self.config.scale for side in image.shape[2:])]
        if list(output.shape) != expected:
            raise InputError(
                f"from LR of shape {list(image.shape)}, '{pipeline.key}' has shape {list(output.shape)}, but "
                f"HR has {expected}. Choose another key, or check `scale` and the injectors before it.",
                key="evaluate.key",
            )
        return output

    def scored_network(self) -> Network:
        return partial(self._upscale, self._pipeline())

    def pictures(self, step: int) -> dict[str, Tensor]:
        pictures = super().pictures(step)
        for key, images in self._pictured_samples().items():
            pictures[f"state-{key}"] = grid(images, _PICTURE_COLUMNS, smallest=1)
        return pictures

    def _pictured_samples(self) -> dict[str, Tensor]:
        return {
            key: torch.cat(chunks)[:_PICTURED_SAMPLES].to("cpu", torch.float32, copy=True)
            for key, chunks in self._pictured.items()
        }

    def describe(self) -> list[str]:
        return list(describe_flow(self.layout, self.config.train.total_steps))

    def facts(self) -> dict[str, Any]:
        return super().facts() | {
            "evaluate": self.config.evaluate.model_dump(mode="json", exclude={"sees_hr"})
        }

    def saved_model(self) -> tuple[nn.Module, dict[str, Any]]:
        pipeline = self._pipeline()
        shape: dict[str, Any] = {"scale": self.config.scale, "channels": self.config.data.channels}
        if pipeline.further:
            shape["further_inputs"] = [self._further[key]._asdict() for key in pipeline.further]
        return pipeline, pipeline.describe(self._sections) | shape

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self._step,
            "histories": {name: dict(runner.histories) for name, runner in self.runners.items()},
            "pictured": self._pictured_samples(),  # an interrupted step can still owe its pictures
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._move_to(saved["step"])
        self._pictured = {key: [images] for key, images in saved["pictured"].items()}
        for name, runner in self.runners.items():
            histories = saved["histories"].get(name, {})
            runner.histories |= {loss: list(histories[loss]) for loss in runner.histories.keys() & histories}


def _as_images(key: str, tensor: Tensor) -> Tensor:
    """NCHW with at most three channels. The frames of a longer shape become images of their own."""
    if tensor.dim() < 4:
        raise InputError(
            f"'{key}' has shape {list(tensor.shape)}, which is not a batch of images. Leave it out.",
            "pictures",
        )
    return tensor.flatten(0, -4)[:, :3]
