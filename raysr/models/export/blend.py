"""`raysr blend`: network interpolation (Wang et al. 2019)."""

import torch

from raysr.config.composition import flatten
from raysr.data.seeding import CPU
from raysr.errors import InputError
from raysr.models.bicubic import Bicubic
from raysr.models.reference import TOLERANCE, Reference, usual_inputs
from raysr.records.card import ModelCard
from raysr.redaction import without_secrets
from raysr.styles.catalog import saved_model
from raysr.training.interface.saved_model import SavedModel
from raysr.weights.files import compare_keys

# What a run measured is not true of the blend.
_OF_ONE_RUN = {"step", "scores", "blend", "probe_outputs"}
# The weights of two runs from different starts have a cosine near 0.
_RELATED = 0.1


@torch.no_grad()
def blend_models(first: SavedModel, second: SavedModel, weight: float) -> SavedModel:
    """A model on the CPU whose weights are `weight` of the way from the first's to the second's."""
    if isinstance(first, Bicubic) or isinstance(second, Bicubic):
        raise InputError("bicubic has no weights to blend")
    first, second = first.as_network(), second.as_network()
    for model in (first, second):
        model.module.cpu()
    _check_alike(first, second)
    starts, ends = first.state(), second.state()
    if 0 < weight < 1 and (cosine := _cosine(first, second)) < _RELATED:
        raise InputError(
            f"these models' weights have little in common (a cosine of {cosine:.2f}), so their blend would "
            "be useless. Blend two of which one was trained from the other, or both from a third."
        )
    state = {
        # Counters and tables of indices come from the first. A mask can be infinite in both.
        key: torch.where(start == ends[key], start, start.lerp(ends[key], weight))
        if start.is_floating_point()
        else start
        for key, start in starts.items()
    }
    blend = {"first": str(first.file), "second": str(second.file), "weight": weight}
    card = ModelCard(**first.card.model_dump(exclude=_OF_ONE_RUN)).changed(blend=blend)
    return saved_model(card, first.file).load(state, CPU)


def _check_alike(first: SavedModel, second: SavedModel) -> None:
    """Arguments may differ, such as those for training alone, if the output does not depend on them."""
    refusal = f"{first.file} and {second.file} are not of one architecture"
    if first.card.style != second.card.style:
        raise InputError(f"{refusal}: their styles are {first.card.style} and {second.card.style}.")
    ours, theirs = (
        flatten(without_secrets(each.portable_card().model_dump(exclude=_OF_ONE_RUN | {"facts"})))
        for each in (first, second)
    )
    differing = [key for key in ours if key in theirs and ours[key] != theirs[key]]
    listed = "".join(f"\n  {key}: {ours[key]} and {theirs[key]}" for key in differing)
    if not (keys := compare_keys(first.module, second.module.state_dict())).exact:
        raise InputError(f"{refusal}:{listed or f'{chr(10)}{keys}'}")
    as_first = saved_model(first.card, first.file).load(second.state(), CPU)
    if (
        first.signature() != second.signature()
        or Reference.of(second, usual_inputs(second)[:1]).difference(as_first.module) > TOLERANCE
    ):
        raise InputError(f"{refusal}. Their weights have the same shapes, but are used differently:{listed}")


def _cosine(model: SavedModel, second: SavedModel) -> float:
    """Over kernels and matrices. The scales of normalisations are near 1 in any two networks."""
    other = second.module.state_dict()
    pairs = [(each, other[key]) for key, each in model.module.named_parameters() if each.ndim > 1]
    product = sum(float((ours * theirs).sum()) for ours, theirs in pairs)
    ours, theirs = (sum(float(pair[side].square().sum()) for pair in pairs) for side in (0, 1))
    return product / (ours * theirs) ** 0.5 if ours and theirs else 1.0
