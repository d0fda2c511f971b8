"""Where a style registers its parts, so that the loop can average, score, save and restore them."""

import copy
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from raysr.config.parts import Part
from raysr.config.sections import TrainConfig
from raysr.errors import InputError, under_key
from raysr.losses.perceptual import FeatureLoss
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience
from raysr.system.heartbeat import beat
from raysr.training.device.compiling import compile_network, uncompiled
from raysr.training.device.precision import choose_precision, strict_fp32
from raysr.training.device.world import World
from raysr.training.modes import folding_parts, in_mode, modes_of, set_modes
from raysr.training.optim.ema import MovingAverage, warming_decay
from raysr.training.optim.muon import Muon
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.optim.scheduled import ScheduledOptimizer
from raysr.training.starting_weights import load_namesake
from raysr.training.telemetry.meter import Meter
from raysr.training.updater import Updater

log = logging.getLogger(__name__)

ModuleT = TypeVar("ModuleT", bound=nn.Module)
T = TypeVar("T")

_WIDE_KERNEL = 15


class Interruption(Exception):
    """Raised on every rank at once, to abandon an evaluation when the user wants to stop."""


def warn_if_untrained(key: str, part: object, reason: str) -> None:
    """For a part that gets no optimizer. It may be a module, or any object that holds modules."""
    held = [part, *getattr(part, "__dict__", {}).values()]
    parameters = [each for each in held if isinstance(each, nn.Parameter)]
    parameters += [each for module in held if isinstance(module, nn.Module) for each in module.parameters()]
    if count := sum(each.numel() for each in set(parameters) if each.requires_grad):
        log.warning(
            f"{key} has {count:,} parameter(s) that are never trained, and keep their starting values. "
            f"{reason} Otherwise move them into a network, or freeze them with `requires_grad_(False)`."
        )


def _contiguous_input(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return (inputs[0].contiguous(), *inputs[1:]) if layer.training else inputs


def _keep_wide_kernels_contiguous(module: nn.Module) -> None:
    """In `channels_last`, the CPU takes some 40 times as long over the gradient of such a kernel."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and layer.kernel_size[1] >= _WIDE_KERNEL and layer.groups == 1:
            for weight in layer.parameters():
                weight.data = weight.data.contiguous()
            layer.register_forward_pre_hook(_contiguous_input)


class Components:
    """Holds a trial's networks, losses and updaters, which its style registers, and its device and ranks."""

    def __init__(
        self,
        train: TrainConfig,
        *,
        world: World,
        folder: StoredPath,
        steps_per_epoch: float,
        memory_format: str = "contiguous",
        precision: str | None = None,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> None:
        self.train = train
        self.world = world
        self.device = world.device
        self.folder = folder
        self.steps_per_epoch = steps_per_epoch
        self.precision = choose_precision(precision or train.precision, world.device)
        self.memory_format = memory_format
        self.patience = Patience(interrupted=interrupted)
        """For every write during training, so that an outage of the storage does not end the trial."""
        self.map_elsewhere: Callable[[int, Callable[[int], Any]], list[Any]] | None = None
        """Does the work of `map_shared` in place of the ranks, when `raysr eval` has a cluster."""
        self.meter = Meter(world)
        self.networks: dict[str, nn.Module] = {}
        self.averages: dict[str, MovingAverage] = {}
        self.discriminators: list[str] = []
        self.updaters: dict[str, Updater] = {}
        self._losses: dict[str, nn.Module] = {}
        self._modes_before_placing: dict[nn.Module, bool] = {}
        self._interrupted = interrupted

    @classmethod
    def for_scoring(cls, device: torch.device) -> Self:
        """For a validator that runs outside training, in this process alone. It writes nothing."""
        train = TrainConfig(steps=1, precision="fp32")
        return cls(train, world=World(device), folder=StoredPath("."), steps_per_epoch=1)

    def place(self, module: ModuleT) -> ModuleT:
        """Move a module that is neither trained nor saved, such as a teacher, and put it in eval mode.

        Registered networks inside it keep their own mode, also if they are registered later.
        """
        self.to_device(module)
        if self.train.placed_mode == "eval":
            before = modes_of(module)
            module.eval()
            registered = {part for network in self.networks.values() for part in network.modules()}
            set_modes({part: mode for part, mode in before.items() if part in registered})
            self._modes_before_placing = before | self._modes_before_placing
        return module

    def to_device(self, module: ModuleT) -> ModuleT:
        """Move a module to the device, in the trial's memory format."""
        module.to(self.device)
        if self.memory_format == "channels_last":
            for tensor in module.parameters():
                if tensor.dim() == 4:
                    # `contiguous` would pass over 1x1 and one-channel kernels, which fit both formats.
                    tensor.data = tensor.data.to(memory_format=torch.channels_last)
            if self.device.type == "cpu":
                _keep_wide_kernels_contiguous(module)
        return module

    def add_network(
        self,
        name: str,
        module: ModuleT,
        *,
        ema: float = 0.0,
        compilable: bool = True,
        discriminator: bool = False,
    ) -> ModuleT:
        """Place a module and make its parameters and buffers part of every checkpoint.

        A `discriminator` is also saved beside each weights file.
        """
        if name in self.networks:
            raise InputError(f"two networks are called '{name}'", key="style")
        placed = self._modes_before_placing
        set_modes({part: placed[part] for part in module.modules() if part in placed})
        if self.train.weights:
            load_namesake(module, name, StoredPath(self.train.weights))
        self.networks[name] = self.to_device(module)
        if discriminator:
            self.discriminators.append(name)
        if ema:
            self.averages[name] = MovingAverage(module, ema)
        if self.train.compile and compilable:
            compile_network(module, self.device)
        return module

    def add_losses(
        self, sections: Mapping[str, Part], key: str = "losses", prefix: str = ""
    ) -> dict[str, Any]:
        """Build and place the losses under `key`. Those of the user's own are saved, as `prefix` + name.

        One whose section has an `optimizer` becomes a network, for an updater to train.
        """
        losses = {}
        for name, section in sections.items():
            with under_key(f"{key}.{name}"):
                loss = losses[name] = section.build()
            if isinstance(getattr(section, "optimizer", None), OptimizerConfig):
                if not isinstance(loss, nn.Module) or not any(p.requires_grad for p in loss.parameters()):
                    raise InputError(
                        "the loss is no nn.Module with parameters to train. Leave this out.",
                        key=f"{key}.{name}.optimizer",
                    )
                self.add_network(f"{key}.{name}", loss, compilable=False)
                continue
            offered = "optimizer" in type(section).model_fields
            reason = (
                "An `optimizer` in its section would train them." if offered else "Only networks are trained."
            )
            warn_if_untrained(f"{key}.{name}", loss, reason)
            if isinstance(loss, nn.Module):
                self.to_device(loss)
                if section.is_user_code:  # no built-in loss has any state
                    self._losses[prefix + name] = loss
                elif self.train.feature_losses != "uncompiled":
                    for part in (each for each in loss.modules() if isinstance(each, FeatureLoss)):
                        part.follows_autocast = self.train.feature_losses == "mixed"
                        if self.train.compile:
                            part.compile_network()
        return losses

    def add_updater(
        self,
        name: str,
        trained: OptimizerConfig | Mapping[str, tuple[nn.Module, OptimizerConfig]],
        shared: nn.Module | None = None,
    ) -> Updater:
        """`trained` is the optimizer of the network `name`.

        For several optimizers, it maps the name of each, unique in the trial, to its module and settings.
        """
        if name in self.updaters:
            raise InputError(f"two updaters are called '{name}'", key="style")
        if isinstance(trained, OptimizerConfig):
            if name not in self.networks:
                problem = f"the network '{name}' was never registered. Call components.add_network first."
                raise InputError(problem, key="style")
            trained = {name: (self.networks[name], trained)}
        if not isinstance(trained, Mapping):
            problem = f"add_updater takes a raysr.OptimizerConfig, not a {type(trained).__name__}"
            raise InputError(problem, key="style")
        optimizers = []
        for optimizer_name, (module, config) in trained.items():
            if not any(parameter.requires_grad for parameter in module.parameters()):
                raise InputError(f"'{optimizer_name}' has an optimizer but no parameter to train")
            optimizers.append(
                ScheduledOptimizer(
                    optimizer_name, config, module, self.train.total_steps, self.steps_per_epoch
                )
            )
            if self.precision == "bf16" and isinstance(muon := optimizers[-1].optimizer, Muon):
                muon.dtype = torch.bfloat16
        self.updaters[name] = Updater(
            name,
            optimizers,
            networks=self.networks,
            world=self.world,
            meter=self.meter,
            precision=self.precision,
            shared=shared,
        )
        return self.updaters[name]

    def scored(self, name: str) -> nn.Module:
        """The network as it is scored and saved: its moving average, where it has one."""
        return self.averages[name].module if name in self.averages else self.networks[name]

    def _optimizers_with_modes(self) -> list[ScheduledOptimizer]:
        return [each for updater in self.updaters.values() for each in updater.optimizers if each.has_modes]

    @contextmanager
    def _scored_weights(self) -> Iterator[None]:
        """An optimizer such as `schedulefree`'s trains other weights than those that are scored and saved."""
        with ExitStack() as stack:
            for optimizer in self._optimizers_with_modes():
                stack.enter_context(optimizer.eval_mode())
            yield

    @contextmanager
    def _averages_unfolded(self) -> Iterator[None]:
        with ExitStack() as stack:
            for average in self.averages.values():
                stack.enter_context(average.unfolded())
            yield

    def scored_state(self, module: nn.Module) -> dict[str, Any]:
        """The state dict of a module as it is scored, but before `eval` has folded any of its layers."""
        if not self._optimizers_with_modes() and not folding_parts(module):
            return module.state_dict()
        with self._scored_weights(), self._averages_unfolded():
            return copy.deepcopy(module.state_dict())

    def _average_states(self) -> dict[str, Any]:
        """What is scored in place of each network's own state. Weights files are made from these."""
        swapped = {parameter for each in self._optimizers_with_modes() for parameter in each.parameters}
        return {
            name: self.scored_state(self.scored(name))
            for name, network in self.networks.items()
            if name in self.averages or not swapped.isdisjoint(network.parameters())
        }

    def saved_parameters(self) -> set[nn.Parameter]:
        """Those that a checkpoint holds."""
        modules = (*self.networks.values(), *self._losses.values())
        return {parameter for module in modules for parameter in module.parameters()}

    def log(self, name: str, value: Tensor | float) -> None:
        """Record the mean of a value over the steps until the next log, and over ranks."""
        self.meter.add(name, value)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode without gradients; each module's own mode comes back afterwards."""
        # The scored weights first, since `eval` may fold them.
        with (
            self._scored_weights(),
            torch.no_grad(),
            strict_fp32(),
            uncompiled(self.train.compile),
            in_mode(self.networks.values(), training=False),
        ):
            yield

    def map_shared(self, count: int, compute: Callable[[int], T], *, chief_only: bool = False) -> list[T]:
        """`compute` of 0 to `count` - 1, each on exactly one rank. Every rank gets all results, in order.

        With `chief_only`, the other ranks get an empty list.
        """
        if self.map_elsewhere is not None:
            return self.map_elsewhere(count, compute)
        return self.gather_shares(count, map(compute, self.own_share(count)), chief_only=chief_only)

    def own_share(self, count: int) -> range:
        """This rank's part of 0 to `count` - 1."""
        return range(self.world.rank, count, self.world.size)

    def gather_shares(self, count: int, results: Iterator[T], *, chief_only: bool = False) -> list[T]:
        """All ranks' results in order, from an iterator that computes those of `own_share` as it is read."""
        mine = []
        for _ in self.own_share(count):
            if self._interrupted():
                break
            mine.append(next(results))
            beat()
        if self.world.any(len(mine) < len(self.own_share(count))):
            raise Interruption
        shares = self.world.gather_on_chief(mine) if chief_only else self.world.gather(mine)
        return [shares[index % len(shares)][index // len(shares)] for index in range(count if shares else 0)]

    def share_buffers(self) -> None:
        """Before scoring, so that every rank scores the very network that is saved."""
        with self._averages_unfolded():
            for module in (*self.networks.values(), *(average.module for average in self.averages.values())):
                self.world.copy_buffers_from_chief(module)

    def update_averages(self, step: int) -> None:
        if self.averages:
            with self._scored_weights():
                for average in self.averages.values():
                    average.update(warming_decay(self.train.ema_warmup, step))

    @property
    def optimizers(self) -> list[ScheduledOptimizer]:
        return [optimizer for updater in self.updaters.values() for optimizer in updater.optimizers]

    def rates(self, step: int) -> dict[str, float]:
        return {name: rate for optimizer in self.optimizers for name, rate in optimizer.rates(step).items()}

    def skipped_updates(self) -> int:
        return sum(updater.skipped for updater in self.updaters.values())

    def state_dict(self) -> dict[str, Any]:
        """Every rank must call this together."""
        return {
            "networks": {name: network.state_dict() for name, network in self.networks.items()},
            "averages": self._average_states(),
            "updaters": {name: updater.state_dict() for name, updater in self.updaters.items()},
            "losses": {name: loss.state_dict() for name, loss in self._losses.items()},
            "meter": self.meter.totals(),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if not saved["networks"].keys() & self.networks.keys():
            raise InputError(f"the checkpoint holds other networks: {', '.join(saved['networks'])}")
        for name, network in self.networks.items():
            if name not in saved["networks"]:
                log.warning("the checkpoint has no '%s', so it starts afresh", name)
                continue
            try:
                network.load_state_dict(saved["networks"][name])
            except RuntimeError as error:
                raise InputError(
                    f"the checkpoint's '{name}' is another network than the file describes. Use a new "
                    f"`name`, or start from its weights with `weights:` and `strict: false`. {error!s:.600}"
                ) from None
            if name in self.averages:
                with self.averages[name].unfolded():
                    self.scored(name).load_state_dict(saved["averages"].get(name, saved["networks"][name]))
        for name in self.updaters.keys() & saved["updaters"].keys():
            self.updaters[name].load_state_dict(saved["updaters"][name])
        for name in self._losses.keys() & saved["losses"].keys():
            try:
                self._losses[name].load_state_dict(saved["losses"][name])
            except RuntimeError:
                log.warning("the loss '%s' is another than the checkpoint's, so it starts afresh", name)
        self.meter.restore(saved["meter"])
