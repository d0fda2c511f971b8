"""The checks of a rehearsal, which name the mistakes of a style's author before step 1."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves

from raysr.data.seeding import CPU
from raysr.errors import InputError
from raysr.records.card import ModelCard
from raysr.records.folder import TrialFolder
from raysr.records.scores import ScoreKey
from raysr.redaction import MASK
from raysr.training.checkpoint.card import describe
from raysr.training.device.world import World
from raysr.training.interface.components import Components
from raysr.training.interface.saved_model import SavedModel, TensorSignature
from raysr.training.interface.scores import as_scores, scoring
from raysr.training.interface.style import Style
from raysr.training.interface.validated_style import ValidatedStyle
from raysr.training.loop import take_step
from raysr.training.starting_weights import check_starting_weights

log = logging.getLogger(__name__)

_SCORE_TOLERANCE = 1e-3  # GPUs do not repeat exactly


def _mistake(message: str) -> InputError:
    return InputError(message, key="style")


def check_attributes(style: Style[Any]) -> None:
    """What must hold before any method of a newly built style is called."""
    name = type(style).__name__
    if "added" not in vars(style):
        raise _mistake(f"{name}.__init__ must begin with super().__init__(config, components, data).")
    if hiding := sorted(key for key in vars(style) if key in dir(Style) and callable(getattr(Style, key))):
        raise _mistake(f"`self.{hiding[0]}` of {name} hides the method of that name. Call it something else.")
    if not isinstance(style.components, Components) or not isinstance(style.added, list):
        raise _mistake(f"{name} overwrites `self.components` or `self.added`, which raysr uses.")


def check_training(
    style: Style[Any], steps: list[int], batches: Iterator[list[Any]], *, under_way: bool
) -> None:
    """Takes these steps. Every rank must call this."""
    check_starting_weights(style.components.networks)
    _check_parts(style)
    first_weights = _weight_sums(style)
    _check_steps(style, steps, batches)
    _check_parts(style)  # a step may have made more
    _check_untrained(style, first_weights, under_way)
    _check_same_weights(style)
    _warn_about_differing_state(style)


def _held(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The modules and optimizers in an attribute, which may be a list or dict of them."""
    if isinstance(value, nn.Module | nn.Parameter | torch.optim.Optimizer):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        items = value if isinstance(value, dict) else dict(enumerate(value))
        for key, item in items.items():
            yield from _held(item, f"{path}[{key!r}]")


def _trained(components: Components) -> set[nn.Parameter]:
    optimizers = (optimizer for updater in components.updaters.values() for optimizer in updater.optimizers)
    return {parameter for optimizer in optimizers for parameter in optimizer.parameters}


def _check_parts(style: Style[Any]) -> None:
    components, name = style.components, type(style).__name__
    saved = components.saved_parameters()
    for path, part in (found for key, value in vars(style).items() for found in _held(value, f"self.{key}")):
        if isinstance(part, torch.optim.Optimizer):
            raise _mistake(
                f"`{path}` of {name} is an optimizer that no checkpoint would hold, and that workers would "
                "not share. Get an updater from components.add_updater instead."
            )
        parameters = [part] if isinstance(part, Tensor) else part.parameters()
        if any(each.requires_grad and each not in saved for each in parameters):
            raise _mistake(
                f"`{path}` of {name} has parameters, but was never registered, so no checkpoint would hold "
                "them. Pass their module to components.add_network, or freeze it with requires_grad_(False)."
            )
    if not components.networks or not _trained(components) <= saved:
        raise _mistake(f"{name} must pass each network that it trains to components.add_network.")
    if style.config.train.ema and not components.averages:
        raise InputError(
            f"{name} keeps no moving average. Pass ema=config.train.ema to components.add_network.",
            "train.ema",
        )


def _weight_sums(style: Style[Any]) -> dict[str, list[float]]:
    """For each network that no updater trains, enough to tell whether a step changes it by hand."""
    trained = _trained(style.components)
    return {
        key: [each.detach().abs().sum().item() for each in network.parameters() if not is_lazy(each)]
        for key, network in style.components.networks.items()
        if trained.isdisjoint(network.parameters())
    }


def _check_untrained(style: Style[Any], first_weights: dict[str, list[float]], under_way: bool) -> None:
    """A network that would keep its first weights for good is refused, unless the run is under way."""
    trained, weights = _trained(style.components), _weight_sums(style)
    advice = "Pass it to components.add_updater, or freeze it with requires_grad_(False)."
    for key, network in style.components.networks.items():
        if any(each.requires_grad and each not in trained for each in network.parameters()):
            idle = key in weights and weights[key] == first_weights.get(key)
            if idle and not under_way:
                raise _mistake(f"nothing trains the network '{key}'. {advice}")
            log.warning(f"No updater trains all of the network '{key}'. {advice}")


class _MicroBatches(list[Any]):
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            raise _mistake(
                f"next(batches) is a list of micro-batches, and has no '{index}'. Pass it to an updater: "
                "updater.update(step, next(batches), objective)."
            )
        return super().__getitem__(index)


def _check_steps(style: Style[Any], steps: list[int], batches: Iterator[list[Any]]) -> None:
    components, name = style.components, type(style).__name__
    acts: list[str] = []

    def together(act: str) -> None:
        """Ranks that did otherwise would wait for each other forever in the next collective."""
        everyone = components.world.gather(act)
        for rank, other in enumerate(everyone):
            if other != everyone[0]:
                raise _mistake(
                    f"the ranks disagree in {name}.step: at step {step}, rank 0 {everyone[0]} where rank "
                    f"{rank} {other}. Each has its own samples and random numbers: branch only on the step."
                )
        acts.append(act)

    def drawing() -> Iterator[list[Any]]:
        while True:
            together("draws a batch")
            yield _MicroBatches(next(batches))

    def update(
        key: str, real: Callable[..., None], step: int, micro_batches: Any, objective: Any, **more: Any
    ) -> None:
        together(f"updates '{key}'")
        if not isinstance(micro_batches, list | tuple):
            raise _mistake(f"an updater takes a list of micro-batches, not a {type(micro_batches).__name__}.")
        real(step, micro_batches, lambda batch: _as_terms(objective(batch), key), **more)

    for key, updater in components.updaters.items():
        updater.update = partial(update, key, updater.update)  # type: ignore[method-assign]
    for step in steps:
        try:
            take_step(style, step, drawing())
        except ValueError as error:
            if acts[-1:] == ["draws a batch"] and "values to unpack" in str(error):
                error.add_note("next(batches) is a list of micro-batches. Unpack each in the objective.")
            raise
        together("has ended the step")
    for updater in components.updaters.values():
        del updater.update

    drawn, declared = acts.count("draws a batch"), style.batches_per_step(style.config)
    if not drawn:
        raise _mistake(f"{name}.step draws no batch. Call next(batches), and pass that to an updater.")
    if drawn != declared * len(steps):
        log.warning(
            f"{name}.step drew {drawn} batches in {len(steps)} step(s), but its `batches_per_step` is "
            f"{declared}, so epochs are miscounted."
        )
    if components.updaters and not any(act.startswith("updates") for act in acts):
        log.warning(
            f"{name}.step called no updater's `update` in {len(steps)} step(s), so nothing was learned."
        )


def _as_terms(terms: Any, updater: str) -> Any:
    if not isinstance(terms, Mapping) or not all(isinstance(term, Tensor) for term in terms.values()):
        raise _mistake(
            f"the objective of the updater '{updater}' must return a dict of tensors, such as "
            f"{{'l1': loss}}, not {terms!r:.80}."
        )
    return terms


def _differs(state: Any, world: World) -> bool:
    """Whether the numbers in it differ between ranks, by more than rounding."""
    if world.size == 1:
        return False
    numbers = (torch.as_tensor(each) for each in tree_leaves(state) if isinstance(each, Tensor | int | float))
    sums = [each.detach().nan_to_num().cpu().abs().double().sum().item() for each in numbers]
    first, *others = world.gather(sums)
    return any(len(each) != len(first) or not np.allclose(each, first, rtol=1e-6, atol=0) for each in others)


def _check_same_weights(style: Style[Any]) -> None:
    for name, network in style.components.networks.items():
        if _differs(list(network.parameters()), style.components.world):
            raise _mistake(
                f"the ranks disagree on the weights of '{name}' after a few steps. Change parameters only "
                "through an updater, which averages the gradients over ranks."
            )


def _warn_about_differing_state(style: Style[Any]) -> None:
    """Batch-norm statistics differ too, but training does not read them."""
    states: dict[str, Any] = {f"{type(style).__name__}.state_dict": style.state_dict()}
    for name, network in style.components.networks.items():
        states[f"a buffer of '{name}'"] = [
            list(module.buffers(recurse=False))
            for module in network.modules()
            if not getattr(module, "track_running_stats", False)
        ]
    for what in [what for what, state in states.items() if _differs(state, style.components.world)]:
        log.warning(
            f"The ranks disagree on {what}, and a checkpoint holds only rank 0's, so a continued run may "
            "differ. Keep it equal with components.world.gather or components.world.mean."
        )


@contextmanager
def _recording_calls() -> Iterator[set[nn.Module]]:
    called: set[nn.Module] = set()
    with register_module_forward_pre_hook(lambda module, _: called.add(module)):
        yield called


def check_scores(style: Style[Any]) -> None:
    """Evaluates briefly. Every rank must call this."""
    config, components, name = style.config, style.components, type(style).__name__
    if not config.set_names():
        return
    # Validators try their added metrics in the baseline, since a brief evaluation can be too small for them.
    later = config.metrics if isinstance(style, ValidatedStyle) else ()
    needed = [key for key in config.directions() if ScoreKey.parse(key).metric not in later]
    components.share_buffers()
    with scoring(style), _recording_calls() as called:
        scores = as_scores(style, "evaluate", style.evaluate(0, brief=True), needed)
    for key, average in components.averages.items():
        if called & set(components.networks[key].modules()) and not called & set(average.module.modules()):
            raise _mistake(
                f"{name}.evaluate scores '{key}' itself, but its moving average is what is saved. "
                f"Score self.components.scored('{key}')."
            )
    everyone = components.world.gather(scores)
    for key, value in everyone[0].items():
        for rank, other in enumerate(each[key] for each in everyone):
            alike = math.isclose(value, other, rel_tol=_SCORE_TOLERANCE, abs_tol=1e-6)
            if not alike and not (math.isnan(value) and math.isnan(other)):
                raise _mistake(
                    f"the ranks disagree on '{key}': {name}.evaluate gave {value:g} on rank 0 and {other:g} "
                    f"on rank {rank}. Score the whole set on each, or share it by components.map_shared."
                )


def check_saved_module(style: Style[Any]) -> None:
    name, saved = type(style).__name__, style.saved_model()
    if not (isinstance(saved, tuple) and isinstance(saved[0], nn.Module) and isinstance(saved[-1], dict)):
        raise _mistake(f"{name}.saved_model must return a module and a dict, such as (network, {{}}).")
    for key, network in style.components.networks.items():
        if key in style.components.averages and network in set(saved[0].modules()):
            raise _mistake(
                f"{name}.saved_model gives '{key}' itself, but its moving average is what is scored. "
                f"Give self.components.scored('{key}')."
            )


def check_loading(style: Style[Any], *, under_way: bool) -> None:
    """Loads the saved model as `raysr eval` and MLflow will."""
    name, (module, values) = type(style).__name__, style.saved_model()
    file = TrialFolder(style.components.folder).weights("last")
    model = style.Model(ModelCard.parse(describe(style, module, values).as_text(), file), file, type(style))
    try:
        model.load(style.components.scored_state(module), CPU)
    except InputError as error:
        if MASK not in str(error):  # a secret is never saved, and the run does not need it to be
            problem = f"its saved model would not load again: {error}"
            if not under_way:
                raise _mistake(problem) from error
            log.warning("%s", problem)
        model.module, model.device = module, style.components.device
    _check_signature(model, name)


def _check_signature(model: SavedModel, name: str) -> None:
    """MLflow first asks for it when the run has ended."""
    match model.signature():
        case None:
            return
        case [[*inputs], TensorSignature()] if all(isinstance(each, TensorSignature) for each in inputs):
            return
    raise _mistake(
        f"{name}.Model.signature must give a list of inputs and an output, each a raysr.TensorSignature."
    )
