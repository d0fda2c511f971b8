"""`raysr compare`: several models on several sets, with what each costs and, for pictures, its outputs."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from raysr.errors import InputError
from raysr.models.bicubic import Bicubic
from raysr.models.compared_sets import sets_by_scale
from raysr.models.cost import Cost, device_name, measure_cost
from raysr.models.score import ScoredSet, score
from raysr.models.standings import Members, Standing, standings
from raysr.system.long_tasks import with_progress
from raysr.training.interface.saved_model import EvalSet, FolderUpscaler, Overrides, SavedModel, Upscaling
from raysr.training.interface.validator import Validator

_DEFAULT_SIZE = (256, 256)


@dataclass
class Contender:
    """What becomes a row: one model, or a setting's model for each seed."""

    name: str
    models: list[SavedModel]
    is_setting: bool = False
    """Whether it stands for a way to train, and not for these very weights."""
    is_fixed: bool = False
    """Whether no other seed could change it."""
    remarks: Sequence[str] = ()
    """What a reader of its scores has to know."""

    @property
    def scale(self) -> int | None:
        """None for bicubic, which has any, and for a model that does not upscale."""
        first = self.models[0]
        return first.scale if isinstance(first, Upscaling) and not isinstance(first, Bicubic) else None

    @property
    def seeds(self) -> tuple[int, ...]:
        """Empty unless all are known."""
        seeds = tuple(model.card.config.get("seed") for model in self.models)
        return () if None in seeds else seeds  # type: ignore[return-value]


class ComparedRow(NamedTuple):
    """A row of the table. Bicubic has no file."""

    name: str
    files: list[str]
    steps: list[int | None]
    seeds: tuple[int, ...]
    cost: Cost | None


@dataclass
class Block:
    """The rows of one scale. A set's reports and pictures begin with the first model of each row."""

    scale: int | None
    rows: list[ComparedRow]
    sets: list[ScoredSet]
    reference: int | None
    standings: dict[tuple[str, str], list[Standing]] = field(default_factory=dict)
    """By set and metric, one for each row."""


@dataclass
class ModelComparison:
    blocks: list[Block]
    size: tuple[int, int] | None
    """The width and height of the input that upscalers' costs are for."""
    device: str
    of_settings: bool
    """Whether it has rows of seeds, so that each difference must take the seeds in."""
    remarks: list[str]


OpenedSets = Sequence[tuple[str, Validator]]


def compare_models(
    contenders: Sequence[Contender],
    sets: Sequence[EvalSet],
    flags: Mapping[str, Any],
    overrides: Overrides,
    *,
    size: tuple[int, int] | None,
    pictures: Path | None,
    reference: str | None = None,
    check: Callable[[OpenedSets], None] = lambda opened: None,
) -> ModelComparison:
    """The arguments are those of `score`, but a set's folder is still named `images` for every style.

    `reference` is a row's name, or its number within its scale. `check` gets the sets before any model runs.
    """
    models = [model for each in contenders for model in each.models]
    if bursts := [model for model in models if isinstance(model, FolderUpscaler)]:
        raise bursts[0].refusal("enlarge single images, as `raysr compare` needs")
    groups: dict[int | None, tuple[list[Contender], Sequence[EvalSet]]] = {}
    if others := [model for model in models if not isinstance(model, Upscaling)]:
        if size is not None:
            raise InputError(f"{others[0].refusal('take inputs of any size')}. Leave out --size.")
        groups[None] = list(contenders), sets
    else:
        size = size or _DEFAULT_SIZE
        scales = sorted({each.scale for each in contenders if each.scale}) or [
            _bicubic_scale(flags, overrides)
        ]
        for number, pairs in sets_by_scale(sets, scales).items():
            groups[number] = [each for each in contenders if each.scale in (number, None)], pairs
    of_settings = any(each.is_setting for each in contenders)
    references = [_find_reference(rows, reference, of_settings) for rows, _ in groups.values()]
    opened: list[tuple[str, Validator]] = []
    scorings = [_open(rows, given, flags, overrides, pictures, opened) for rows, given in groups.values()]
    check(opened)
    described = {id(each): _describe(each, size) for each in with_progress(contenders, "Measuring models")}
    blocks = []
    for (scale, (rows, _)), scoring, chosen in zip(groups.items(), scorings, references, strict=True):
        block = Block(scale, [described[id(each)] for each in rows], list(scoring), chosen)
        members = _members(rows)
        for scored in block.sets:
            scored.name = _shown_name(scored.name, scored.is_test)
            for metric in scored.directions:
                found = standings(scored, metric, members, chosen, needs_seeds=of_settings)
                block.standings[scored.name, metric] = found
        blocks.append(block)
    remarks = list(dict.fromkeys(remark for each in contenders for remark in each.remarks))
    return ModelComparison(blocks, size, device_name(models[0].device), of_settings, remarks)


def _bicubic_scale(flags: Mapping[str, Any], overrides: Overrides) -> int:
    if (scale := flags.get("scale") or overrides.get("scale")) is None:
        raise InputError("bicubic needs a --scale")
    return int(scale)


def _find_reference(rows: Sequence[Contender], asked: str | None, of_settings: bool) -> int | None:
    names = [each.name for each in rows]
    if asked is None:
        return 0 if of_settings else None
    if asked in names:
        return names.index(asked)
    if asked.isdecimal() and 1 <= int(asked) <= len(rows):
        return int(asked) - 1
    raise InputError(f"--reference {asked} is no row. Give the number or the name of one:\n{numbered(rows)}")


def numbered(rows: Sequence[Contender]) -> str:
    return "\n".join(f"  {number}  {each.name}" for number, each in enumerate(rows, 1))


def _open(
    rows: Sequence[Contender],
    sets: Sequence[EvalSet],
    flags: Mapping[str, Any],
    overrides: Overrides,
    pictures: Path | None,
    opened: list[tuple[str, Validator]],
) -> Iterator[ScoredSet]:
    """Pictures show each row's first seed, so that no one picks the luckiest."""
    models = [each.models[0] for each in rows] + [model for each in rows for model in each.models[1:]]
    return score(
        models,
        sets,
        flags,
        overrides,
        baseline=False,
        pictures=pictures,
        pictured=len(rows),
        on_opened=lambda given, validator: opened.append((_shown_name(given.name, given.is_test), validator)),
    )


def _members(rows: Sequence[Contender]) -> list[Members]:
    """In the order that `_open` gives the models."""
    later = itertools.count(len(rows))
    return [
        Members([index, *itertools.islice(later, len(each.models) - 1)], each.seeds, each.is_fixed)
        for index, each in enumerate(rows)
    ]


def _shown_name(name: str, is_test: bool) -> str:
    """A test set and a validation set can share a name."""
    return f"test/{name}" if is_test else name


def _describe(contender: Contender, size: tuple[int, int] | None) -> ComparedRow:
    models = contender.models
    if isinstance(models[0], Bicubic):
        return ComparedRow(contender.name, [], [], (), None)
    files, steps = [str(model.file) for model in models], [model.card.step for model in models]
    return ComparedRow(contender.name, files, steps, contender.seeds, measure_cost(models[0], size))
